"""Lost messages, clients that do not play along, and middleboxes that come and go."""

import subprocess
import sys

from lab.operating import ATTACK, SUSPECT, User, variable
from lab.processes import Workspace, wait_until
from lab.report import Report, require
from lab.router import losing
from lab.sharing import Agent

from .rig import CBC, NAMES, POLICY, SITE, Rig

SIGNAL = "tcp option 253 exists"

# Asks for two pages on one connection, the second when it is told to.
PATIENT = f"""
import socket, ssl, sys
context = ssl.create_default_context(cafile="site-ca.pem")
plain = socket.create_connection(("{NAMES[4]}", 443), 9)
with context.wrap_socket(plain, server_hostname="{NAMES[4]}") as tls:
    for path in sys.stdin:
        tls.sendall(f"GET /{{path.strip()}} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
        print(tls.recv(9999).split()[1].decode(), flush=True)
"""


def check_lost_messages(report: Report, rig: Rig) -> None:
    for name, side in (("ask", "wan"), ("key message", "lan")):
        first_three = f"iifname {side} {SIGNAL} numgen inc mod 9999 < 3"
        with report.check(f"a lost {name} is sent again"), losing(rig.nat, first_three):
            rig.agent.user.expect(200, "seen", SITE)
            require("packets 3 " in rig.nat.run("nft", "list table inet loss"), "none was lost")
    with report.check("one key message serves both middleboxes"):
        keys = f"iifname lan {SIGNAL} ip length > 400"
        # On a busy machine a receipt can be late, and the agent then rightly repeats its message.
        for _ in range(3):
            with losing(rig.nat, f"{keys} counter ip length 0"):
                rig.agent.user.expect(200, "seen", SITE)
                counters = rig.nat.run("nft", "list table inet loss")
            if "counter packets 1 " in counters:
                break
        require("counter packets 1 " in counters, counters)


def check_signals(report: Report, rig: Rig) -> None:
    with report.check("signals go no further than the last middlebox"):
        chain = f"chain in {{ type filter hook input priority 0; {SIGNAL} counter; }}"
        rig.server.run("nft", f"table inet count {{ {chain}; }}")
        rig.agent.user.expect(200, "seen", SITE)
        counted = rig.server.run("nft", "list table inet count")
        require("packets 0 " in counted, counted)


def check_flush(report: Report, rig: Rig) -> None:
    host, box = rig.near.workspace, rig.near
    for flush in (["nft", "flush ruleset"], ["iptables", "-t", "mangle", "-F"]):
        with report.check(f"the queues come back after `{' '.join(flush)}`"):
            with box.expecting_log("routes were removed"):
                host.run(*flush)
            rig.forget_events()
            rig.agent.user.expect(200, "seen", f"{SITE}/{SUSPECT}")
            require(box.alerts(2), box.events())


def check_wrong_keys(report: Report, rig: Rig) -> None:
    seen = rig.arrived()
    with report.check("a client that gives no keys gets nothing through"):
        rig.forget_events()
        for options in ([], CBC):
            User(rig.client, "--cacert", "site-ca.pem").expect_cut(f"{SITE}/keyless", *options)
        logged = rig.near.anomalies("undecided.no_keys") + rig.far.anomalies("undecided.no_keys")
        require(len(logged) >= 2 and logged[0]["verdict"]["action"] == "drop", rig.near.events())

    with report.check("nor does one that gives wrong keys"):
        # Its handshake verifies, and its own data is under another secret than the one it logs.
        forge = r"sed -uE 's/^(CLIENT_TRAFFIC_SECRET_0 \w+ ).{8}/\1deadbeef/' > agent/keylog"
        fetch = f"fetch() {{ SSLKEYLOGFILE=$1 curl -sS --cacert site-ca.pem {SITE}/forged; }}"
        done = rig.client.attempt("bash", "-c", f"{fetch}; fetch >({forge})")
        require(done.returncode != 0, "it passed")
        require(rig.near.anomalies("undecided.wrong_keys"), rig.near.events())
        require(rig.arrived() == seen, rig.arrived())

    with report.check("a cipher that is not supported is refused by name"):
        old = ["--tls-max", "1.2", "--ciphers", "ECDHE-ECDSA-AES128-CCM"]
        rig.agent.user.expect_cut(SITE, *old)
        cause = variable(rig.far.wait_for("undecided.unsupported")[0], "reason")
        require("CCM" in str(cause), cause)


def check_channel(report: Report, rig: Rig) -> None:
    unprivileged = ["setpriv", "--bounding-set=-net_raw"]
    client = Workspace(rig.client.folder, *rig.client.enter, *unprivileged)
    with report.check("an agent with no raw sockets says so, and works by direct channels"):
        refusal = client.attempt("bb-proxy", "agent", "--state", "direct").stderr
        require("CAP_NET_RAW" in refusal and "--gateway" in refusal, refusal)
        (client.folder / "file.keys").write_text("")
        gateways = [f"--gateway=10.9.{subnet}.1:8442" for subnet in (3, 4, 5)]
        for box in rig.boxes:
            box.steer(f"pass port=8442\n{box.classifier.read_text()}")
        with Agent(client, "direct", "--keylog", "file.keys", *gateways) as agent:
            agent.tell("allow", POLICY)
            wait_until(lambda: agent.log().count("is open") == 3, "the channels")
            rig.forget_events()
            user = User(
                client.with_environment(SSLKEYLOGFILE="file.keys"), "--cacert", "site-ca.pem"
            )
            for options in ([], CBC):
                user.expect(200, "seen", f"{SITE}/{SUSPECT}", *options)
            require([len(box.alerts(2)) for box in rig.boxes] == [2, 0, 2], rig.near.events())


def check_restart(report: Report, rig: Rig) -> None:
    host = rig.agent.host

    def after_restart(*paths: str) -> list[str]:
        command = [*host.enter, sys.executable, "-c", PATIENT]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command,
            cwd=host.folder,
            env=host.environment,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
        ) as client:
            assert client.stdin and client.stdout
            print("first", file=client.stdin, flush=True)
            require(client.stdout.readline() == "200\n", "the first request failed")
            rig.near.stop()
            User(host, "--connect-timeout", "0.3").expect_cut(f"http://{NAMES[4]}")
            rig.near.start()
            return client.communicate("\n".join(paths), 30)[0].split()

    with report.check("nothing passes a middlebox that is down, and it refuses what it has missed"):
        require(after_restart("second") == [], "it passed")
        require(rig.near.anomalies("undecided.missed_start"), rig.near.events())
    with report.check("or it takes up a running connection"):
        rig.near.steer("shared-keys running=yes")
        rig.forget_events()
        require(after_restart(SUSPECT, ATTACK) == ["200"], rig.near.events())
        require(rig.near.alerts(2) and rig.near.alerts(1), rig.near.events())
    rig.near.steer("shared-keys")


def check_classifier(report: Report, rig: Rig) -> None:
    keyless, box = User(rig.client, "--cacert", "site-ca.pem"), rig.near
    rig.far.steer("shared-keys unkeyed=log", key_timeout="1ms")
    rig.other.steer("shared-keys unkeyed=log", key_timeout="1ms")
    with report.check("names choose within the packet path, and only at their own addresses"):
        box.steer(f"pass name={NAMES[4]}\nblock protocol=http\nshared-keys")
        keyless.expect(200, "", f"{SITE}/files/large", "-o", "got")
        keyless.expect_cut(SITE, "--connect-to", f"::{NAMES[6]}:443")
        keyless.expect_cut(f"http://{NAMES[6]}")
        flows = [
            each["flow"] for each in box.events() if each.get("flow", {}).get("state") == "bypassed"
        ]
        require(rig.is_whole("got", "large") and flows[-1]["bytes_toclient"] < 10_000, flows)
    with report.check("addresses choose the path, and a policy that needs more is refused"):
        box.steer("shared-keys server=fd09:2::/64,192.0.2.1 port!=80\nblind")
        rig.agent.user.expect(200, "seen", f"https://{NAMES[6]}")
        rig.agent.user.expect_cut(SITE)
        require(box.anomalies("bypass"), box.events()[-2:])
        box.steer("pass client!=10.9.3.2 server!=192.0.2.1\nshared-keys")
        box.forget_events()
        rig.agent.user.expect(200, "seen", f"{SITE}/{SUSPECT}")
        require(box.alerts(2), box.events()[-1])
        box.classifier.write_text(f"shared-keys name={NAMES[4]}\nblind")
        refusal = box.workspace.attempt("bb-mbox", "check", "--config", box.file).stderr
        require("Only client, server, port and interface" in refusal, refusal)
