"""What a new connection costs with many devices enrolled, against one with none."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from lab.operating import Middlebox
from lab.processes import Workspace
from lab.report import Report, require
from manual.pages import blocks, following, fresh
from speed.contestants import Contestant

from .campus import GATEWAY, Person

TARGET = 1.1


def enrol_all(gateway: Workspace, files: list[Path]) -> None:
    def enrol(file: Path) -> None:
        state = file.with_suffix(".state")
        told = gateway.run("bb-proxy", "enrol", "--yes", "--state", state, file)
        require("in the group staff" in told, told)
        shutil.rmtree(state)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(enrol, files))


def check(report: Report, outer: Workspace, is_short: bool) -> None:
    devices, rounds, connections = (20, 1, 20) if is_short else (10_000, 15, 1000)
    gateway = fresh(outer, "cost")
    with ExitStack() as stack, report.check(f"a new connection, with {devices} devices enrolled"):
        stack.enter_context(following(gateway, *blocks("docs/people.md")[0][:2]))
        contestants = []
        for name, port in (("none", 8440), ("many", 8450)):
            ports = {"listen": [f"0.0.0.0:{port}"], "admin": f"127.0.0.1:{port + 1000}"}
            middlebox = stack.enter_context(Middlebox(gateway, name, **ports))
            enrolment = ["enrolment", "--trust", "signing.pub", "--middlebox", f"{GATEWAY}:{port}"]
            file = gateway.folder / "enrolment.toml"
            file.write_text(gateway.run("bb-mbox", *enrolment))
            if name == "many":
                roster = "user\n" + "".join(f"person{nth}\n" for nth in range(devices))
                (gateway.folder / "people.csv").write_text(roster)
                invite = ["invite", "--csv", "people.csv", "--group", "staff"]
                gateway.run("bb-mbox", *invite, "--config", middlebox.file)
                file, *others = (gateway.folder / "invitations").iterdir()
                enrol_all(gateway, others)
            own = Person(stack, gateway, file)
            own.expect(200, "welcome", "https://example.com")
            daemons = {"middlebox": middlebox, "proxy": own.proxy}
            contestants.append(
                Contestant(name, own.host, own.address, own.authority, True, daemons, "example.com")
            )
        require(middlebox.metric('devices{state="enrolled"}') == devices, "not all have enrolled")

        load = ["--requests", str(connections), "--reconnect", "0", "/"]
        runs = [[each.load(*load) for each in contestants] for _ in range(rounds)]
        ratios = {}
        for what in ("time", "middlebox", "proxy"):
            costs = [[run.cpu.get(what, run.seconds) for run in pair] for pair in runs]
            ratios[what] = median(many / none for none, many in costs)
            usual = median(none for none, _ in costs) / connections * 1e3
            report.figure(f"{what}: {ratios[what]:.3f} times {usual:.2f} ms")
        require(is_short or max(ratios["time"], ratios["middlebox"]) <= TARGET, ratios)
