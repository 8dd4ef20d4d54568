"""A gateway behind a firm's Squid, which has Debian's rule on ports and wants a password."""

import base64
import threading
from pathlib import Path

from lab import functions, origin
from lab.operating import ATTACK, Laptop
from lab.processes import Daemon, Workspace, wait_until
from lab.report import Report, require

from .rig import BANK, GATEWAY, OUTSIDE, WEB, Rig

PORT = 3130
ADDRESS = origin.HOSTS[origin.SOLO]
USER, PASSWORD = "gateway", "lab:password-61c2"
PORT_80 = "acl SSL_ports port 80"
CLASSIFIER = f"blind via=link\nmetadata name={BANK}\nsplit"

SQUID = """
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/users
acl known proxy_auth REQUIRED
acl SSL_ports port 443
{more}
http_access deny CONNECT !SSL_ports
http_access deny !known
hosts_file {folder}/hosts
access_log stdio:{folder}/access.log
"""


def firm_squid(host: Workspace, more: str = "") -> Daemon:
    """It alone can resolve `OUTSIDE`."""
    folder = functions.own_folder(host, "firm")
    (folder / "hosts").write_text(f"{ADDRESS} {OUTSIDE} {WEB}\n")
    (folder / "users").write_text(f"{USER}:{host.run('openssl', 'passwd', '-apr1', PASSWORD)}")
    settings = functions.SQUID.format(port=PORT, parent="", cache="deny")
    settings = SQUID.format(folder=folder, more=more) + settings.replace("access_log none", "")
    (folder / "squid.conf").write_text(settings)
    return Daemon(host, "firm", PORT, "squid", "-N", "-n", "firm", "-f", folder / "squid.conf")


def expect_tunnel(rig: Rig, server: str) -> None:
    log = rig.host.folder / "firm/access.log"
    wait_until(lambda: f"CONNECT {server} {USER}" in log.read_text(), f"a tunnel to {server}", 10)


def check_squid(report: Report, rig: Rig) -> None:
    host, box = rig.host, rig.box
    (host.folder / "right").write_text(f"{USER}:{PASSWORD}\n")
    (host.folder / "wrong").write_text(f"{USER}:other\n")
    origin.Sink.replies["behind"] = ({}, lambda: [b"arrived"])
    proxy = {"upstream_proxy": f"http://127.0.0.1:{PORT}", "upstream_credentials": "right"}
    page = "/sink/behind"
    rig.steer(CLASSIFIER)
    box.reload(**proxy)
    options = ["--trust", "signing.pub", "--middlebox", GATEWAY, "--inspect-loopback"]
    with (
        Laptop(host, "behind", 8490, *options, "--prepare-on-demand") as laptop,
        origin.SinkServer((ADDRESS, 80), origin.Sink) as plain,
    ):
        threading.Thread(target=plain.serve_forever, daemon=True).start()
        users = (rig.user, laptop.user)
        with firm_squid(host):
            with report.check("each mode crosses Squid, by name if only Squid can resolve that"):
                rig.wary.expect(200, "arrived", f"https://{BANK}{page}")
                expect_tunnel(rig, f"{ADDRESS}:443")
                for user in users:
                    user.expect(200, "arrived", f"https://{OUTSIDE}{page}")
                expect_tunnel(rig, f"{OUTSIDE}:443")
                laptop.user.expect(403, "Blocked", f"https://{OUTSIDE}/{ATTACK}")
            with report.check("Squid's refusals of port 80 and of a password name their causes"):
                for user in users:
                    user.expect(502, "all tunnels to port 80", f"http://{WEB}{page}")
                box.reload(**proxy | {"upstream_credentials": "wrong"})
                for user in users:
                    user.expect(502, "(407)", f"https://{WEB}{page}")
                require(PORT_80 in box.log() and "answered 407" in box.log(), box.log())
            with report.check("a name is not left to Squid where the policy needs its address"):
                box.reload(**proxy, allow_destinations=["127.0.0.0/8"])
                rig.user.expect_cut(f"https://{OUTSIDE}{page}")
                box.reload(**proxy, upstream_resolver="middlebox")
                rig.user.expect_cut(f"https://{OUTSIDE}{page}")
                box.reload(**proxy, upstream_resolver="proxy")
                rig.user.expect_cut(f"http://127.0.0.1:{PORT}/")
        with firm_squid(host, PORT_80), report.check("with the named line, HTTP crosses Squid"):
            for user in users:
                user.expect(200, "arrived", f"http://{WEB}{page}")
            rig.user.expect(200, "arrived", f"https://{WEB}{page}")
            expect_tunnel(rig, f"{WEB}:443")
        with report.check("with Squid down only exceptions are reached, and no password shows"):
            box.reload(**proxy, upstream_except=[BANK])
            rig.wary.expect(200, "arrived", f"https://{BANK}{page}")
            for user in users:
                user.expect(502, "no answer from its upstream proxy", f"https://{WEB}{page}")
            logged = box.reload(upstream_proxy=f"http://{USER}:{PASSWORD}@127.0.0.1:{PORT}")
            require("takes no password" in logged, logged)
            command = Path(f"/proc/{box.process.pid}/cmdline").read_text()
            shown = f"{box.log()}{box.events()}{laptop.log()}{command}"
            encoded = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
            require(PASSWORD not in shown and encoded not in shown, "the password shows")
        plain.shutdown()
    rig.steer()
