"""An inline gateway on a router between real clients and a real site, over both IP versions."""

import os
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path

from checks import callers, reloading, restarting, routing
from lab import router, witness
from lab.deployment import chromium_command
from lab.operating import ATTACK, RULES, Laptop, Middlebox, User, variable
from lab.processes import Workspace
from lab.report import Report, accept_short, require

NAMES = {4: "four.test", 6: "six.test"}
PINNED = "pinned.test"
HOSTS = {PINNED: router.SERVER[4], **{NAMES[each]: router.SERVER[each] for each in NAMES}}
SITES = [f"https://{name}" for name in NAMES.values()]
NET_RAW = 1 << 13


def require_ends(event: dict[str, str], version: int, port: int) -> None:
    ends = [ip_address(event["src_ip"]), ip_address(event["dest_ip"]), event["dest_port"]]
    true = [ip_address(router.CLIENT[version]), ip_address(router.SERVER[version]), port]
    require(ends == true, event)


def check_crossing(report: Report, box: Middlebox, laptop: Laptop, version: int) -> None:
    name, seen = NAMES[version], f"seen from {router.CLIENT[version]}<"
    bare = User(laptop.workspace, "--cacert", "site-ca.pem")
    with report.check(f"IPv{version}: the site and the alerts see the true addresses"):
        for scheme, port in (("https", 443), ("https", 8443), ("http", 80)):
            laptop.user.expect(200, seen, f"{scheme}://{name}:{port}/")
            laptop.user.expect(403, "Blocked", f"{scheme}://{name}:{port}/{ATTACK}")
            require_ends(box.alerts(1)[-1], version, port)

    with report.check(f"IPv{version}: Chromium crosses, by the PAC file and the enrolled trust"):
        pac = f"--proxy-pac-url=http://{laptop.address}/proxy.pac"
        for path, text in (("", seen), (ATTACK, "Blocked by this network")):
            browser = [*chromium_command(laptop.workspace), pac, "--dump-dom"]
            page = laptop.workspace.run(*browser, f"https://{name}/{path}")
            require(text in page, page)

    with report.check(f"IPv{version}: plain HTTP with no proxy is inspected"):
        alerts = len(box.alerts(1))
        bare.expect(200, seen, f"http://{name}/")
        bare.expect(403, "Blocked", f"http://{name}/{ATTACK}")
        require(len(box.alerts(1)) == alerts + 1, box.events()[-1:])
        require_ends(box.alerts(1)[-1], version, 80)

    with report.check(f"IPv{version}: HTTPS that avoids BlindBox is blocked, or else logged"):
        bare.expect_cut(f"https://{name}/")
        bare.expect_cut(f"https://{name}:80/")
        box.reload(bypass="log")
        bare.expect(200, seen, f"https://{name}/")
        box.reload()
        logged = [each for each in box.anomalies("bypass") if variable(each, "host") == name]
        require([each["verdict"]["action"] for each in logged] == ["drop", "drop", "alert"], logged)
        require_ends(logged[-1], version, 443)


def check_pass_through(report: Report, box: Middlebox, laptop: Laptop) -> None:
    # It trusts only the site's own authority, as a program that pins does.
    pinning = User(laptop.workspace, "--proxy", laptop.address, "--cacert", "site-ca.pem")
    bare = User(laptop.workspace, "--cacert", "site-ca.pem")
    with report.check("a pinned host passes only if both sides list it, and under its own name"):
        pinning.expect_cut(f"https://{PINNED}/")
        require(box.anomalies("ended.pass_through_refused"), box.events()[-1:])
        box.reload(pass_through=[PINNED, NAMES[4]])
        pinning.expect_cut(SITES[0])
        box.reload(pass_through=[PINNED])
        pinning.expect(200, "seen", f"https://{PINNED}/")
        bare.expect(200, "seen", f"https://{PINNED}/")
        require(len(box.anomalies("pass_through")) == 2, box.events()[-3:])
        pinning.expect_cut(SITES[0], "--connect-to", f"::{PINNED}:443")
        bare.expect_cut(f"https://{PINNED}/", "--connect-to", f"::[{router.SERVER[6]}]:443")
        box.reload()


def check_classifier(report: Report, box: Middlebox, laptop: Laptop) -> None:
    host, seen = laptop.workspace, f"seen from {router.CLIENT[6]}<"
    lines = ["blind via=link", f"metadata name={NAMES[4]}", "block interface=spare"]
    lines.append(f"split interface={router.CLIENTS_INTERFACE} client={router.CLIENT[6]}")
    (host.folder / "classifier.conf").write_text("\n".join(lines))
    trusting, wary = (User(host, "--cacert", f"{name}-ca.pem") for name in ("split", "site"))
    with report.check("inline, a classifier goes by interface, client and name"):
        box.reload(classifier="classifier.conf", origin_ca="site-ca.pem")
        laptop.user.expect(200, seen, SITES[1])
        trusting.expect(200, seen, SITES[1])
        trusting.expect(200, seen, f"http://{NAMES[6]}")
        trusting.expect(403, "Blocked", f"{SITES[1]}/{ATTACK}")
        require_ends(box.alerts(1)[-1], 6, 443)
        wary.expect(200, "seen", SITES[0])
    with report.check("what a name is granted does not hold at another address"):
        wary.expect_cut(SITES[0], "--connect-to", f"::[{router.SERVER[6]}]:443")
    box.reload()


def set_up_files(host: Workspace) -> None:
    """Keys, rules and an enrolment, which the gateway's own user can read."""
    (host.folder / "lab.rules").write_text(RULES)
    host.run("bb-rules", "keygen")
    host.run("bb-rules", "keygen", "--out", "next", "--valid-for", "10days")
    host.run("bb-rules", "compile", "--rules", "lab.rules")
    host.run("bb-mbox", "make-ca")
    options = ["--inline", "--prepare-via", NAMES[4], "--pass-through", PINNED]
    enrolment = host.run("bb-mbox", "enrolment", *options, "--trust", "next/signing.pub")
    (host.folder / "enrolment.toml").write_text(enrolment)
    host.run("chmod", "-R", "a+rwX", ".")


def run(report: Report, server: Workspace, client: Workspace, gateway: Workspace) -> None:
    # In a user namespace there is no other user to become.
    can_change_user = Path("/proc/self/uid_map").read_text().split()[2] != "1"
    settings = {"inline": ["spare", router.CLIENTS_INTERFACE], "admin": "127.0.0.1:9440"}
    settings |= {"listen": ["10.9.1.1:8440"], "allow_destinations": router.DESTINATIONS}
    settings |= {"user": "nobody"} if can_change_user else {}
    client.run("bb-proxy", "enrol", "enrolment.toml", "--yes", "--trust-ca", "--state", "laptop")
    with Middlebox(routing.with_breakable_nft(gateway), "mbox", **settings) as box:
        box.load_firewall()
        with Laptop(client, "laptop", 8480) as laptop:
            with report.check("an enrolled client prepares at its start, with no address"):
                laptop.wait_until_prepared()
                require(box.metric("preparations_total") == 1, box.admin("/metrics"))
            with report.check("the gateway keeps one capability"):
                require(int(box.status("CapPrm"), 16) == NET_RAW, box.status("CapPrm"))
                require(box.status("NoNewPrivs") == "1", "it can gain privileges")
                require(box.status("Uid") != "0" or not can_change_user, "it is still root")
            if can_change_user:
                callers.check_other_users(report, laptop, f"http://{NAMES[4]}/")
            else:
                report.not_run("the checks with another user", "the suite is not run by root")
            callers.check_localhost(report, laptop)
            for version in NAMES:
                check_crossing(report, box, laptop, version)
            check_pass_through(report, box, laptop)
            check_classifier(report, box, laptop)
            routing.check_destinations(report, box, laptop, list(NAMES.values()))
            routing.check_ports(report, box, server, client)
            routing.check_firewall(report, box, client)
            reloading.check_settings(report, box, laptop, SITES[0])
            reloading.check_under_load(report, box, laptop, SITES)
            reloading.check_rotation(report, box, laptop, SITES[0])
            restarting.check_mistakes(report, box, laptop, SITES[0])
            restarting.check_restart(report, box, laptop, SITES)
            reloading.check_drain(report, box, laptop, SITES[1])

    bare = User(client, "--cacert", "site-ca.pem")
    with report.check("nothing crosses while the gateway is down"):
        for site in (*SITES, f"http://{NAMES[4]}"):
            bare.expect_cut(site)
    with report.check("off the network, a client blocks or goes directly, as it is set"):
        gateway.run("nft", "delete", "table", "inet", "blindbox")
        for choice, status in (("block", 502), ("direct", 200)):
            with Laptop(client, "laptop", 8480, "--when-unreachable", choice) as laptop:
                laptop.user.expect(status, "", SITES[0])
    with report.check("one command undoes the enrolment"):
        listing = ["certutil", "-L", "-d", "sql:.pki/nssdb"]
        require("BlindBox" in client.run(*listing), "the authority was never trusted")
        client.run("bb-proxy", "unenrol", "--state", "laptop")
        require("BlindBox" not in client.run(*listing), "the authority is still trusted")
        require(not (client.folder / "laptop").exists(), os.listdir(client.folder))


def main() -> int:
    accept_short(__doc__)
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        server = Workspace(Path(folder))
        server.set_up_network(HOSTS | {callers.FALSE_LOCALHOST: router.SERVER[4]})
        set_up_files(server)
        with witness.serve(server, *HOSTS) as site, router.row(server, 1) as hosts:
            run(report, server, *hosts)
            with report.check("no blocked request reached the site"):
                require(f"{ATTACK}?allowed" in site.log(), "the site logs no requests")
                require(f'{ATTACK}"' not in site.log(), "an attack arrived")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
