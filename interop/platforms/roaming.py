"""A laptop whose middlebox fails, one behind a captive portal, and one that is managed."""

import signal
import time
from contextlib import ExitStack

from lab import witness
from lab.browser import open_browser
from lab.operating import ATTACK, RULES, SUSPECT, Laptop, Middlebox, User
from lab.processes import Daemon, Workspace, wait_until
from lab.report import Report, require

NAME = "site.test"
SITE = f"https://{NAME}"
FAILOVER_SECONDS = 3


def check(report: Report, host: Workspace, is_short: bool) -> None:
    (host.folder / "lab.rules").write_text(RULES)
    host.run("bb-rules", "keygen")
    host.run("bb-rules", "compile", "--public-rules", "lab.rules")
    with ExitStack() as stack:
        boxes, addresses = [], []
        for name, port in (("one", 8451), ("two", 8452)):
            ports = {"listen": [f"127.0.0.1:{port}"], "admin": f"127.0.0.1:{port + 1000}"}
            boxes.append(stack.enter_context(Middlebox(host, name, **ports)))
            addresses += ["--middlebox", f"127.0.0.1:{port}"]
        enrolment = host.run("bb-mbox", "enrolment", *addresses, "--portal-window", "5min")
        (host.folder / "enrolment.toml").write_text(enrolment)
        host.run("bb-proxy", "enrol", "--yes", "--state", "laptop", "enrolment.toml")
        laptop = stack.enter_context(Laptop(host, "laptop", 8480))
        check_failover(report, laptop, boxes, is_short)
        check_portal(report, laptop, boxes)
        check_absence(report, host, boxes[0])
    check_managed(report, host)


def check_failover(report: Report, laptop: Laptop, boxes: list[Middlebox], is_short: bool) -> None:
    for box, how, word in ((0, signal.SIGSTOP, "silent"), (1, signal.SIGKILL, "gone")):
        with report.check(f"a middlebox that is {word} is left for the other"):
            laptop.user.expect(200, "seen", SITE)
            boxes[box].process.send_signal(how)
            try:
                start = time.monotonic()
                laptop.user.expect(200, "seen", SITE)
                report.figure(f"{(seconds := time.monotonic() - start):.2f} s")
                laptop.user.expect(403, "Blocked", f"{SITE}/{ATTACK}")
            finally:
                boxes[box].process.send_signal(signal.SIGCONT)
            require(boxes[1 - box].alerts(1), "the other has not judged the request")
            require(is_short or seconds <= FAILOVER_SECONDS, seconds)


def check_portal(report: Report, laptop: Laptop, boxes: list[Middlebox]) -> None:
    host, status = laptop.workspace, ["bb-proxy", "status", "--state", laptop.name]
    with report.check("behind a portal, a button lets the user sign in until a middlebox is back"):
        host.run(*status)
        boxes[0].kill()
        laptop.user.expect(502, "Let me sign in", f"http://{NAME}")
        require(host.attempt(*status).returncode == 1, "status has not failed")
        with open_browser(host) as browser, browser.tab(None) as tab:
            browser.navigate(tab, f"http://{laptop.address}/")
            browser.evaluate(tab, "[document.querySelector('button').click()]")
            wait_until(lambda: laptop.state()["state"] == "uninspected", "the window", 10)
        laptop.user.expect(200, "seen", f"http://{NAME}")
        boxes[0].start()
        wait_until(lambda: laptop.state()["state"] == "protected", "the window's end", 20)
        laptop.user.expect(403, "Blocked", f"{SITE}/{ATTACK}")


def check_absence(report: Report, host: Workspace, box: Middlebox) -> None:
    flags = ["--trust", "signing.pub", "--middlebox", "127.0.0.1:8451", "--when-unreachable=direct"]
    with (
        report.check("under `direct`, public rules run, and are reported on return"),
        Laptop(host, "roamer", 8481, *flags) as laptop,
    ):
        laptop.wait_until_prepared()
        time.sleep(1)
        box.kill()
        box.forget_events()
        laptop.stop()
        laptop.start()
        for version in ("--http1.1", "--http2"):
            laptop.user.expect(200, "seen", f"{SITE}/{SUSPECT}", version)
            laptop.user.expect(403, "You are away", f"{SITE}/{ATTACK}", version)
        laptop.user.expect(200, "", f"{SITE}/large.bin", "--output", "away.bin")
        require(witness.is_whole(host, "away.bin"), "the download is damaged")
        require("domain lists are off" in laptop.state()["summary"], laptop.state())
        box.start()
        box.wait_for("bypass.away")
        actions = [event["alert"]["action"] for sid in (1, 2) for event in box.alerts(sid)]
        require(actions == ["blocked", "blocked", "allowed"], box.events())


def check_managed(report: Report, host: Workspace) -> None:
    with report.check("a user cannot override a managed machine's settings"):
        # The suite has a mount namespace of its own.
        for name in ("etc", "etc.work", "etc/blindbox"):
            (host.folder / name).mkdir()
        (host.folder / "etc/blindbox/managed.toml").write_text(
            (host.folder / "enrolment.toml").read_text()
        )
        layers = f"lowerdir=/etc,upperdir={host.folder}/etc,workdir={host.folder}/etc.work"
        host.run("mount", "-t", "overlay", "-o", layers, "none", "/etc")
        try:
            refusal = host.attempt("bb-proxy", "run", "--when-unreachable", "direct").stderr
            require("manages this machine" in refusal, refusal)
            own = host.folder / "laptop/proxy.toml"
            own.write_text(own.read_text().replace('"block"', '"direct"'))
            run = ["bb-proxy", "run", "--state", "laptop"]
            with Daemon(host, "managed", "listening on", *run):
                User(host, "--proxy", "127.0.0.1:8480").expect(502, "reached", "http://10.9.2.2")
        finally:
            host.run("umount", "/etc")
