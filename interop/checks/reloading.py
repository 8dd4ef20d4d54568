"""What an operator does to a running middlebox: reloads, new bundles, new keys and a drain."""

import time

from lab import witness
from lab.operating import ATTACK, SUSPECT, Laptop, Middlebox, wait_for_more
from lab.processes import Workspace, wait_until
from lab.report import Report, require

NEWER = "newer-marker-51aa09"


def compile_rules(host: Workspace, *options: str) -> None:
    # A version is the second of its compilation.
    time.sleep(1)
    host.run("bb-rules", "compile", "--rules", "lab.rules", *options)
    (host.folder / "rules.bundle").chmod(0o644)


def check_settings(report: Report, box: Middlebox, laptop: Laptop, site: str) -> None:
    user, folder = laptop.user, box.workspace.folder
    with report.check("a rule is silenced, or switched between alert and drop, by a reload"):
        box.reload(alert_only=[1], drop=[2])
        user.expect(200, "seen", f"{site}/{ATTACK}?allowed")
        user.expect(403, "Blocked", f"{site}/{SUSPECT}")
        require(box.alerts(1)[-1]["alert"]["action"] == "allowed", box.alerts(1))
        require(
            box.metric('drop_rules_not_blocking{reason="overridden"}') == 1, box.admin("/metrics")
        )
        alerts = len(box.alerts(1))
        require("no alert or drop rule 1:99" in box.reload(silence=[1, 99]), box.log())
        user.expect(200, "seen", f"{site}/{ATTACK}?allowed")
        require(len(box.alerts(1)) == alerts, "a silenced rule alerted")

    with report.check("bad settings, a damaged bundle or a missing key leave all as it was"):
        box.reload()
        (folder / "cut.bundle").write_bytes((folder / "rules.bundle").read_bytes()[:-9])
        faults: list[tuple[dict[str, object], str]] = [
            ({"silense": [1]}, "`silence`"),
            ({"silence": [1], "bundle": "cut.bundle"}, "cut.bundle"),
            ({"silence": [1], "key": "none.key"}, "none.key"),
        ]
        for changes, cause in faults:
            logged = box.reload(**changes)
            require("nothing has changed" in logged and cause in logged, logged)
            user.expect(403, "Blocked", f"{site}/{ATTACK}")
        require(box.metric('reloads_total{outcome="failed"}') == len(faults), box.admin("/metrics"))

    with report.check("only listed clients get in, and only to listed destinations"):
        box.reload(allow_clients=["192.0.2.0/24"])
        user.expect(502, "", site)
        box.reload(allow_destinations=["192.0.2.0/24", "*.example"])
        user.expect(502, "", site)
        require(box.anomalies("ended.destination_refused"), box.events()[-1:])
        box.reload(allow_destinations=[site.removeprefix("https://")])
        user.expect(200, "seen", site)

    with report.check("a rotated log is opened again"):
        log = folder / box.settings["eve"]
        log.rename(log.with_suffix(".1"))
        box.reload()
        user.expect(200, "seen", f"{site}/{SUSPECT}")
        require(len(box.events()) == len(box.alerts(2)) == 1, box.events())


def check_under_load(report: Report, box: Middlebox, laptop: Laptop, sites: list[str]) -> None:
    user, host = laptop.user, box.workspace
    with report.check("reloads and a change of bundle under load lose no request"):
        version = laptop.state()["rules"]["version"]
        download = user.begin(f"{sites[0]}/large.bin", "--limit-rate", "1M", "-o", "across.bin")
        with user.repeating(*sites, *sites) as replies:
            for _ in range(3):
                require("INFO reloaded" in box.reload(), box.log())
                wait_for_more(replies)
            with (host.folder / "lab.rules").open("a") as rules:
                rules.write(f'drop http any any -> any any (http.uri; content:"{NEWER}"; sid:3;)\n')
            compile_rules(host, "--grace", "8s")
            require(f"version {version} works too" in box.reload(), box.log())
            require(download.poll() is None, "the download ended before the change")
            user.expect(403, "Blocked", f"{sites[0]}/{ATTACK}")
            wait_until(lambda: laptop.state()["rules"]["version"] > version, "the new rules")
            require(laptop.state()["waiting_rules"] is None, laptop.state())
            user.expect(403, "Blocked", f"{sites[0]}/{NEWER}")
            require(download.wait(60) == 0 and witness.is_whole(host, "across.bin"), "it was cut")
        lost = [reply for reply in replies if not reply.endswith("\n200")]
        report.figure(f"{len(lost)} of {len(replies)} requests were lost")
        require(not lost, lost)


def check_rotation(report: Report, box: Middlebox, laptop: Laptop, site: str) -> None:
    """The laptop must trust the key in the folder `next` too."""
    host = box.workspace
    with report.check("both keys are rotated under load, with warnings before they expire"):
        both = ["--middlebox", "middlebox.pub", "--middlebox", "next/middlebox.pub"]
        with laptop.user.repeating(site) as replies:
            compile_rules(host, "--key", "next/signing.key", *both, "--grace", "0s")
            require("INFO reloaded" in box.reload(), box.log())
            wait_for_more(replies)
            box.settings["key"] = "next/middlebox.key"
            require("INFO reloaded" in box.reload(), box.log())
        require(all(reply.endswith("\n200") for reply in replies), set(replies))
        laptop.user.expect(403, "Blocked", f"{site}/{ATTACK}")
        require("the middlebox key" in box.log() and "expires at" in box.log(), box.log())
        require("signing key" in " ".join(laptop.state()["warnings"]), laptop.state())


def check_drain(report: Report, box: Middlebox, laptop: Laptop, site: str) -> None:
    with report.check("SIGTERM lets a download end, and takes no new connection"):
        require(box.admin("/readyz") == "ready\n", box.admin("/readyz"))
        file = box.workspace.folder / "drained.bin"
        download = laptop.user.begin(f"{site}/large.bin", "--limit-rate", "2M", "-o", file)
        wait_until(file.exists, "the download")
        box.process.terminate()
        wait_until(lambda: "draining" in box.admin("/readyz"), "the drain")
        laptop.user.expect(502, "cannot be reached", site)
        require(download.wait(60) == 0 and witness.is_whole(box.workspace, file.name), "it was cut")
        require(box.process.wait(10) == 0 and "are cut" not in box.log(), box.log())
