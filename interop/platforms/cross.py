"""Lints for Windows, macOS and ARM Linux, and runs the tests for ARM under QEMU."""

import os
import re
import subprocess
from pathlib import Path

from lab.report import Report, require
from manual.pages import ROOT

WINDOWS, MACOS, ARM = "x86_64-pc-windows-gnu", "aarch64-apple-darwin", "aarch64-unknown-linux-gnu"
PORTABLE = ["-p", "blindbox", "-p", "bb-proxy", "-p", "bb-rules"]
SETTINGS = {
    "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER": "aarch64-linux-gnu-gcc",
    "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER": "qemu-aarch64 -L /usr/aarch64-linux-gnu",
    "CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER": "wine",
    "CARGO_INCREMENTAL": "0",
    "CARGO_PROFILE_DEV_DEBUG": "0",
}


def cargo(command: str, target: str, *arguments: str, **variables: str) -> str:
    done = subprocess.run(
        ["cargo", command, "--frozen", "--target", target, *arguments],
        cwd=ROOT,
        env=os.environ | SETTINGS | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    require(done.returncode == 0, done.stderr[-1000:] + done.stdout[-1000:])
    return done.stdout


def test(report: Report, target: str, *arguments: str, **variables: str) -> str:
    output = cargo("test", target, *arguments, **variables)
    passed = sum(int(count) for count in re.findall(r"ok\. (\d+) passed", output))
    require(passed, "no test has run")
    report.figure(f"{passed} tests")
    return output


def programs(target: str) -> Path:
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / target / "debug"


def check(report: Report, is_short: bool) -> None:
    for target in (MACOS, WINDOWS, ARM):
        empty = str(Path(__file__).with_name("empty-cc"))
        tools = {f"{tool}_{target}": empty for tool in ("CC", "AR")}
        tools["AWS_LC_SYS_PREBUILT_NASM"] = "1"
        # A whole run builds the others, and so has their C libraries.
        tools = tools if is_short or target == MACOS else {}
        with report.check(f"clippy passes for {target}"):
            cargo("clippy", target, *PORTABLE, "--", "-D", "warnings", **tools)

    with report.check("ARM: the kernels' tests pass, with the AES instructions"):
        output = test(report, ARM, "-p", "bb-dpienc", "--lib", "--", "--nocapture")
        require("checking the armv8 kernel" in output, output)
    if is_short:
        report.not_run("ARM: the protocol and the proxy", "only a whole run builds them")
        return
    with report.check("ARM: the tests of the prefilter, the protocol and the proxy pass"):
        packages = ["-p", "blindbox", "-p", "bb-harness", "-p", "bb-engine"]
        tests = ["--test", "protocol", "--test", "proxy", "--test", "plaintext"]
        # Emulated, these two take longer than all the others together.
        slow = ["--skip", "properties::", "--skip", "fuzzed::"]
        test(report, ARM, *packages, *tests, "--no-fail-fast", "--", *slow)
