"""A middlebox with the whole rule set, on a bad day."""

import argparse
import os
import resource
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from lab import origin
from lab.operating import ATTACK, RULES, SUSPECT, Laptop, Middlebox
from lab.processes import Workspace, wait_until
from lab.report import Report, require
from speed import site
from stress import crowds, failures
from stress.rig import TRUST, Rig

DESCRIPTORS = 2 * crowds.IDLE + 1000
# Of the middlebox's memory before the load.
RETURN_FACTOR = 1.25


def set_up(stack: ExitStack, host: Workspace, corpus: Path, is_whole: bool) -> Rig:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(most, DESCRIPTORS),) * 2)
    host.set_up_network(site.HOSTS)
    origin.make_certificates(host, site.NEAR)
    www = host.folder / "www"
    documents = site.write(www, corpus, 200_000_000)
    text = b"".join((www / path[1:]).read_bytes() for path in documents if path.endswith(".txt"))
    (www / "large.txt").write_bytes(text * (150_000_000 // len(text)))
    for name in (ATTACK, SUSPECT):
        (www / name).write_text("it has passed")
    (host.folder / "lab.rules").write_text(RULES)
    host.run("bb-rules", "keygen")
    rules = ["--rules", "lab.rules", "--rules", str(site.rules(corpus, is_whole))]
    host.run("bb-rules", "compile", "--privacy", "probable-cause", *rules)
    (host.folder / "logs").mkdir()
    host.run("mount", "-t", "tmpfs", "-o", "size=32m", "logs", "logs")
    stack.callback(host.run, "umount", "logs")

    start = stack.enter_context
    nginx = start(site.nginx(host, site.NEAR))
    settings = {
        "listen": ["127.0.0.1:8440", "[::1]:8440"],
        "admin": "127.0.0.1:9440",
        "eve": "logs/eve.json",
        "paired": [f"{site.NEAR}:8444"],
        "max_connections_per_client": 2 * crowds.IDLE,
    }
    box = start(Middlebox(host, "mbox", **settings))
    return Rig(host, box, start(Laptop(host, "laptop", 8480, *TRUST)), nginx, documents, is_whole)


def run(report: Report, rig: Rig) -> None:
    rig.require_working()
    box = rig.box
    with rig.connected(4, 2 * len(rig.documents), *rig.documents):
        pass
    level, descriptors = box.megabytes(), box.descriptors()
    # Before the crowds, whose memory would hide any growth as it goes back.
    crowds.check_slow_reader(report, rig)
    if rig.is_whole:
        crowds.measure_clients(report, rig)
    crowds.check_idle(report, rig)
    crowds.check_busy(report, rig)
    crowds.check_least_memory(report, rig)
    crowds.check_floods(report, rig)
    crowds.check_no_descriptors(report, rig)
    crowds.check_oversize(report, rig)
    failures.check_full_disk(report, rig)
    with report.check("descriptors and memory return to their level"):
        try:
            wait_until(lambda: box.descriptors() <= descriptors, "the descriptors", 60)
            wait_until(lambda: box.megabytes() <= RETURN_FACTOR * level, "the memory", 60)
        finally:
            report.figure(f"bb-mbox held {level:.0f} MB before, and {box.megabytes():.0f} MB after")
    failures.check_kills_in_transfer(report, rig)
    failures.check_kills_in_writing(report, rig)
    with report.check("no program panicked"):
        require(all("panicked" not in each.log() for each in (box, rig.laptop)), "one did")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="fewer rules, connections and kills")
    is_whole, report = not parser.parse_args().short, Report()
    if not (corpus := os.environ.get("BB_CORPUS")):
        report.not_run("the stress checks", "BB_CORPUS is not set")
        return report.finish()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        run(report, set_up(stack, Workspace(Path(folder)), Path(corpus).resolve(), is_whole))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
