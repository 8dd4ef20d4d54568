"""A new middlebox takes over from a busy one."""

import subprocess
import sys

from lab import router, witness
from lab.operating import Laptop, Middlebox, User, write_settings
from lab.processes import Daemon, wait_until
from lab.report import Report, require

# Opens connections one after another, far faster than curl starts, and prints how each has fared.
KNOCKER = """
import socket, sys
while True:
    try:
        with socket.create_connection((sys.argv[1], 80), 20) as connection:
            connection.sendall(b"GET / HTTP/1.0\\r\\nHost: knock.test\\r\\n\\r\\n")
            print("served" if b" 200 " in connection.recv(99) else "lost", flush=True)
    except OSError as error:
        print("lost", error, flush=True)
"""


def check_mistakes(report: Report, box: Middlebox, laptop: Laptop, site: str) -> None:
    host = box.workspace
    with report.check("a second middlebox is refused, and a failed successor changes nothing"):
        write_settings(host, box.file, box.settings)
        for options, cause in (
            ([], "--take-over"),
            (["--take-over", "--state", "other"], "in use"),
            (["--take-over", "--bundle", "none.bundle"], "none.bundle"),
            (["--take-over", "--queues", "1"], "cannot be taken over"),
        ):
            done = host.attempt("bb-mbox", "run", "--config", box.file, *options)
            require(done.returncode != 0 and cause in done.stderr, done.stderr)
        box.wait_for_log("a successor has failed to start")
        laptop.user.expect(200, "seen", site)
        require(box.admin("/readyz") == "ready\n", box.admin("/readyz"))


def check_restart(report: Report, box: Middlebox, laptop: Laptop, sites: list[str]) -> None:
    client = laptop.workspace
    bare = User(client, "--cacert", "site-ca.pem")
    with report.check("two restarts in a row refuse no connection, and a download ends whole"):
        file = client.folder / "restarted.bin"
        download = laptop.user.begin(f"{sites[0]}/large.bin", "--limit-rate", "2M", "-o", file)
        wait_until(file.exists, "the download")
        seen, capabilities = len(box.log()), box.status("CapPrm")
        predecessors: list[subprocess.Popen[bytes]] = []
        knocking = [sys.executable, "-c", KNOCKER, router.SERVER[4]]
        with (
            Daemon(client, "knocker", "served", *knocking) as knocker,
            laptop.user.repeating(*sites) as linked,
            bare.repeating(sites[1].replace("https", "http")) as plain,
        ):
            predecessors.append(box.take_over())
            require(download.poll() is None, "the download ended before the restart")
            # As systemd does, which stops a unit whose process is draining already.
            predecessors[0].terminate()
            predecessors.append(box.take_over())
            require(box.admin("/readyz") == "ready\n", box.admin("/readyz"))
            require(download.wait(60) == 0 and witness.is_whole(client, file.name), "it was cut")
            require([each.wait(20) for each in predecessors] == [0, 0], box.log())
        knocks = knocker.log().splitlines()
        lost = [reply for reply in linked + plain if not reply.endswith("\n200")]
        lost += [line for line in knocks if line.startswith("lost")]
        report.figure(f"{len(lost)} of {len(linked + plain + knocks)} requests were lost")
        require(not lost, lost)
        logged = box.log()[seen:]
        require("are cut" not in logged and "are restored" not in logged, logged)
        require(box.status("CapPrm") == capabilities, box.status("CapPrm"))
