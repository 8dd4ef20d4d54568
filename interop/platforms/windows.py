"""The programs for Windows under Wine, against a middlebox on Linux."""

import hashlib
import shutil
import ssl
import struct
import subprocess
from pathlib import Path

from lab.operating import Middlebox, User
from lab.processes import Daemon, Workspace, wait_until
from lab.report import Report, require

from . import cross
from .roaming import SITE

WATERMARK = "WM-7f3a9c21-CONFIDENTIAL"
SETTINGS = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Internet Settings"
ROOTS = r"HKCU\Software\Microsoft\SystemCertificates\Root\Certificates"
PROXY, RULES = ("wine", "bb-proxy.exe"), ("wine", "bb-rules.exe")


def check(report: Report, linux: Workspace) -> None:
    folder = linux.folder / "windows"
    folder.mkdir()
    # Wine cannot be told to pass a certificate that names no revocation list, so its check is off.
    # Wine cannot be told to pass a certificate that names no revocation list, so its check is off.
    off = "cryptnet,winemenubuilder.exe=d"
    host = Workspace(folder).with_environment(
        WINEDEBUG="-all", WINEPREFIX=str(folder / "wine"), WINEDLLOVERRIDES=off
    )
    build(host)
    # Wine's services, such as its scheduler, end with its last program. They are started here, as
    # they would keep the pipe of a later one open.
    script = "schtasks /Delete /TN none /F & echo ready & ping -n 300 127.0.0.1"
    with Daemon(host, "wine", "ready", "wine", "cmd", "/c", script):
        trust(host, linux.folder / "site-ca.pem")
        with report.check("Windows: bb-rules signs a bundle"):
            (folder / "marks.txt").write_text(f"{WATERMARK}\r\n")
            host.run(*RULES, "keygen")
            host.run(*RULES, "compile", "--keywords", "marks.txt")
        with Middlebox(host, "box", listen=["127.0.0.1:8453"], admin="127.0.0.1:9453") as box:
            check_proxy(report, host, box)
            check_install(report, host)
    host.attempt("wineserver", "--kill")


def build(host: Workspace) -> None:
    cross.cargo("build", cross.WINDOWS, *cross.PORTABLE)
    for name in ("bb-proxy.exe", "bb-rules.exe"):
        shutil.copy(cross.programs(cross.WINDOWS) / name, host.folder)
    source = Path(__file__).with_name("bcryptprimitives.c")
    host.run("x86_64-w64-mingw32-gcc", "-shared", "-o", "bcryptprimitives.dll", source)
    # Its services would keep a pipe open.
    quiet = subprocess.DEVNULL
    for command in (["wine", "wineboot", "--init"], ["wineserver", "--wait"]):
        subprocess.run(command, env=host.environment, stdout=quiet, stderr=quiet, check=True)


def trust(host: Workspace, authority: Path) -> None:
    """Adds a root to the system's store. Under Wine, `certutil` and `--origin-ca` both fail."""
    der = ssl.PEM_cert_to_DER_cert(authority.read_text())
    key = rf"{ROOTS}\{hashlib.sha1(der).hexdigest().upper()}"
    blob = struct.pack("<III", 0x20, 1, len(der)) + der
    host.run("wine", "reg", "add", key, "/v", "Blob", "/t", "REG_BINARY", "/d", blob.hex(), "/f")


def start(host: Workspace, *flags: str) -> Daemon:
    return Daemon(host, "proxy", "listening on", *PROXY, "run", *flags)


def check_proxy(report: Report, host: Workspace, box: Middlebox) -> None:
    with report.check("Windows: the proxy enrols, passes a page and blocks a watermark"):
        enrolment = host.run("bb-mbox", "enrolment", "--middlebox", "127.0.0.1:8453")
        (host.folder / "enrolment.toml").write_text(enrolment)
        host.run(*PROXY, "enrol", "--yes", "enrolment.toml")
        authority = next(host.folder.glob("wine/drive_c/users/*/AppData/Local/blindbox/*/ca.pem"))
        # The proxy takes a program that Wine does not know for another user's.
        with start(host, "--allow-user=*"):
            user = User(host, "--proxy", "127.0.0.1:8480", "--cacert", str(authority))
            user.expect(200, "seen", SITE)
            user.expect(403, "Blocked", SITE, "--data", f"Terms: {WATERMARK}.")
            require(any("alert" in event for event in box.events()), "there is no alert")

    with (
        report.check("Windows: the proxy serves its own user's programs, and no others"),
        start(host),
    ):
        require("Protected" in wait_for_status(host), "it does not reach the middlebox")
        User(host).expect(403, "another user", "http://127.0.0.1:8480/")
        second = host.attempt(*PROXY, "run", "--listen", "127.0.0.1:8481")
        require("another copy" in second.stderr, second.stderr)


def wait_for_status(host: Workspace) -> str:
    wait_until(lambda: "Waiting" not in host.run(*PROXY, "status"), "the first link")
    return host.run(*PROXY, "status")


def check_install(report: Report, host: Workspace) -> None:
    def settings() -> set[str]:
        return set(host.run("wine", "reg", "query", SETTINGS).splitlines())

    with report.check(
        "Windows: `install` makes a task and sets the proxy, and `uninstall` undoes it"
    ):
        host.run("wine", "reg", "add", SETTINGS, "/v", "AutoConfigURL", "/d", "http://a/b c", "/f")
        before, tasks = settings(), host.folder / "wine/drive_c/windows/system32/tasks"
        with Daemon(host, "install", "", *PROXY, "install") as install:
            wait_until(lambda: list(tasks.glob("BlindBox*")), f"the task: {install.log()}")
            # Wine's scheduler starts no task.
            with start(host):
                require(install.process.wait(30) == 0, install.log())
        changed = str(settings())
        require("127.0.0.1:8480" in changed and "AutoConfigURL" not in changed, changed)
        host.run(*PROXY, "unenrol")
        require(settings() == before and not list(tasks.glob("BlindBox*")), settings())
