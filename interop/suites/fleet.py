"""Three middleboxes behind HAProxy, which share their state through Redis."""

import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lab import witness
from lab.operating import ATTACK, RULES, SUSPECT, Laptop, Middlebox, wait_for_more
from lab.processes import Daemon, Workspace, wait_until
from lab.report import Report, accept_short, require

NAME = "site.test"
SITE = f"https://{NAME}"
BALANCER, BALANCERS_SOURCE = "127.0.0.1:8440", "127.0.0.7"
PASSWORD = "the-stores-password"
STAGE_ONE, STAGE_TWO, PARDON, GUESS = (f"{word}-marker-77e1c5" for word in ("a", "b", "c", "d"))

SHARED_RULES = f"""
alert http any any -> any any (http.uri; content:"{STAGE_ONE}"; \
    xbits:set,staged,track ip_src,expire 600; sid:11;)
drop http any any -> any any (http.uri; content:"{STAGE_TWO}"; \
    xbits:isset,staged,track ip_src; sid:12;)
alert http any any -> any any (http.uri; content:"{PARDON}"; \
    xbits:unset,staged,track ip_src; sid:13;)
drop http any any -> any any (http.uri; content:"{GUESS}"; \
    detection_filter:track by_src,count 3,seconds 600; sid:14;)
"""

HAPROXY = f"""
defaults
    mode tcp
    timeout connect 2s
    timeout client 1h
    timeout server 1h
    retries 3
    option redispatch 1
listen blindbox
    bind {BALANCER}
    balance roundrobin
    source {BALANCERS_SOURCE}
    option httpchk GET /readyz
    server one 127.0.0.1:8451 send-proxy-v2 check port 9451 inter 500ms
    server two 127.0.0.1:8452 send-proxy-v2 check port 9452 inter 500ms
    server three 127.0.0.1:8453 send-proxy check port 9453 inter 500ms
"""


@dataclass
class Fleet:
    boxes: list[Middlebox]
    redis: Daemon
    laptop: Laptop

    def ask_redis(self, *command: str) -> str:
        return self.redis.workspace.run("redis-cli", "--no-auth-warning", "-a", PASSWORD, *command)

    def total(self, metric: str) -> float:
        return sum(box.metric(metric) for box in self.boxes)

    def on_each(self, status: int, path: str, most: int = 12) -> None:
        """Fetches until every running middlebox has served one of the requests."""
        waiting = [box for box in self.boxes if box.process.poll() is None]
        before = {box: box.metric("connections_total") for box in waiting}
        for _ in range(most):
            self.laptop.user.expect(status, "", f"{SITE}/{path}")
            if all(box.metric("connections_total") > before[box] for box in waiting):
                return
        require(False, "a middlebox was sent no connection")

    def wait_for_store(self, is_up: bool) -> None:
        wanted = len(self.boxes) * is_up
        wait_until(lambda: self.total("store_up") == wanted, "the store's state to be seen")


def check_sharing(report: Report, fleet: Fleet) -> None:
    user = fleet.laptop.user
    with report.check("a client prepares once, and is served by all three"):
        fleet.laptop.wait_until_prepared()
        fleet.on_each(200, "")
        fleet.on_each(403, ATTACK)
        require(fleet.total("preparations_total") == 1, fleet.total("preparations_total"))

    with report.check("alerts name the client, and not the balancer"):
        sources = {alert["src_ip"] for box in fleet.boxes for alert in box.alerts(1)}
        require(sources == {"127.0.0.1"}, sources)

    with report.check("an xbit that one sets or unsets holds on all"):
        fleet.on_each(200, STAGE_TWO)
        user.expect(200, "seen", f"{SITE}/{STAGE_ONE}")
        fleet.on_each(403, STAGE_TWO)
        user.expect(200, "seen", f"{SITE}/{PARDON}")
        fleet.on_each(200, STAGE_TWO)

    with report.check("a threshold counts across the fleet"):
        statuses = [user.fetch(f"{SITE}/{GUESS}")[-3:] for _ in range(5)]
        require(statuses == ["200"] * 3 + ["403"] * 2, statuses)

    with report.check("the store has no preparation, address or name in the clear"):
        folder = fleet.redis.workspace.folder
        fleet.ask_redis("save")
        dump = (folder / "dump.rdb").read_bytes()
        (folder / "dump.rdb").unlink()
        stored = max((file.read_bytes() for file in folder.glob("one/preparations/*")), key=len)
        pieces = [stored[at : at + 16] for at in range(0, len(stored) - 16, 16)]
        require(b"blindbox:1:preparation:" in dump and len(pieces) > 4, "nothing was stored")
        require(not any(secret in dump for secret in (*pieces, b"127.0.0.1", b"staged")), dump)
        names = fleet.ask_redis("keys", "*").split()
        require(all(int(fleet.ask_redis("ttl", name)) > 0 for name in names), "one never expires")
        require(all(PASSWORD not in box.log() for box in fleet.boxes), "the password is logged")

    with report.check("no client reaches the store or an admin port through a middlebox"):
        user.expect(502, "does not relay", "http://127.0.0.1:6379/")
        for box in fleet.boxes:
            box.reload(allow_destinations=[NAME])
        user.expect(502, "does not relay", "http://127.0.0.1:9451/metrics")


def check_refused_writes(report: Report, fleet: Fleet) -> None:
    user = fleet.laptop.user
    # No server listens at the primary's address.
    refusals = {
        "full": (["config", "set", "maxmemory", "1"], ["config", "set", "maxmemory", "0"]),
        "read-only": (["replicaof", "127.0.0.1", "6380"], ["replicaof", "no", "one"]),
    }
    for state, (begin, end) in refusals.items():
        with report.check(f"a {state} store counts as down, even while it is read"):
            fleet.ask_redis("config", "resetstat")
            fleet.ask_redis(*begin)
            try:
                fleet.wait_for_store(False)
                for _ in range(4):
                    user.expect(200, "seen", f"{SITE}/{STAGE_TWO}")
                    require(fleet.total("store_up") == 0, "a read has hidden it")
                require("cmdstat_get" in fleet.ask_redis("info", "commandstats"), "it is not read")
                require(all("takes no writes" in box.log() for box in fleet.boxes), "not logged")
            finally:
                fleet.ask_redis(*end)
            fleet.wait_for_store(True)


def check_failures(report: Report, fleet: Fleet) -> None:
    user, host = fleet.laptop.user, fleet.redis.workspace
    with report.check("killing a middlebox lets no attack through, and new connections work"):
        with user.repeating(f"{SITE}/{ATTACK}", f"{SITE}/{ATTACK}") as replies:
            fleet.boxes[0].kill()
        require(not any(reply.endswith("\n200") for reply in replies), "an attack passed")
        fleet.on_each(200, "")
        fleet.boxes[0].start()
        time.sleep(1.5)
        fleet.on_each(200, "")

    user.expect(200, "seen", f"{SITE}/{STAGE_ONE}")
    fleet.on_each(403, STAGE_TWO)
    with report.check("a store that hangs holds no request up for long"):
        fleet.redis.process.send_signal(signal.SIGSTOP)
        try:
            user.expect(403, "Blocked", f"{SITE}/{STAGE_TWO}", "--max-time", "3")
            fleet.wait_for_store(False)
        finally:
            fleet.redis.process.send_signal(signal.SIGCONT)
        fleet.wait_for_store(True)

    with report.check("killing Redis lets no attack through, and clients prepare again"):
        with user.repeating(f"{SITE}/{ATTACK}", f"{SITE}/{STAGE_TWO}") as replies:
            fleet.redis.kill()
            wait_for_more(replies)
        require(all(reply.endswith("\n403") for reply in replies), set(replies))
        fleet.wait_for_store(False)
        before = fleet.total("preparations_total")
        with Laptop(host, "newcomer", 8481, "--trust", "signing.pub") as newcomer:
            newcomers = Fleet(fleet.boxes, fleet.redis, newcomer)
            for _ in range(3):
                newcomers.on_each(200, SUSPECT)
            newcomers.on_each(403, ATTACK)
        made = fleet.total("preparations_total") - before
        require(made == len(fleet.boxes), f"{made} preparations, and not one for each middlebox")

    with report.check("a store that comes back empty is used again, and no known bit is lost"):
        fleet.redis.start()
        fleet.wait_for_store(True)
        fleet.on_each(403, STAGE_TWO)
        before = fleet.total("preparations_total")
        with Laptop(host, "latecomer", 8481, "--trust", "signing.pub") as latecomer:
            Fleet(fleet.boxes, fleet.redis, latecomer).on_each(200, "")
        require(fleet.total("preparations_total") == before + 1, "it was not shared")


def main() -> int:
    accept_short(__doc__)
    report = Report()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        host, start = Workspace(Path(folder)), stack.enter_context
        host.set_up_network({NAME: "10.9.2.2"})
        host.run("ip", "address", "add", "10.9.2.2/32", "dev", "lo")
        (host.folder / "lab.rules").write_text(RULES + SHARED_RULES)
        (host.folder / "haproxy.cfg").write_text(HAPROXY)
        host.run("bb-rules", "keygen")
        host.run("bb-rules", "compile", "--rules", "lab.rules")
        site = start(witness.serve(host, NAME))
        options = ["--bind", "127.0.0.1", "--save", "", "--rdbcompression", "no"]
        redis = Daemon(host, "redis", 6379, "redis-server", *options, "--requirepass", PASSWORD)
        start(redis)
        shared = {"store": f"redis://:{PASSWORD}@127.0.0.1", "balancers": [BALANCERS_SOURCE]}
        # A rule that tests a host's bit, set in its own direction, is weakened.
        shared["policy"] = "enforce-weakened"
        boxes = []
        for nth, name in enumerate(["one", "two", "three"], 1):
            own = {"listen": [f"127.0.0.1:845{nth}"], "admin": f"127.0.0.1:945{nth}"}
            boxes.append(start(Middlebox(host, name, **shared, **own)))
        start(Daemon(host, "haproxy", 8440, "haproxy", "-db", "-f", "haproxy.cfg"))
        laptop = start(Laptop(host, "laptop", 8480, "--trust", "signing.pub", "--inspect-loopback"))
        fleet = Fleet(boxes, redis, laptop)
        check_sharing(report, fleet)
        check_refused_writes(report, fleet)
        check_failures(report, fleet)
        with report.check("no attack reached the site"):
            require(SUSPECT in site.log() and ATTACK not in site.log(), "an attack arrived")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
