"""A firm with remote staff, a lost laptop and an analyst."""

import json
import socket
from contextlib import ExitStack

from lab.operating import variable
from lab.processes import Daemon, Workspace, wait_until
from lab.report import Report, require
from manual.pages import blocks, following, fresh

from . import looks
from .campus import OFFICE, PUBLIC, Person, away, events, invitation, save_files

SITE = "https://example.com"
ATTACK = f"{SITE}/app/.git/config?from=lab"
MARK = "WM-7f3a9c21-CONFIDENTIAL"


def check(report: Report, outer: Workspace) -> None:
    gateway = fresh(outer, "firm")
    save_files(gateway, "docs/people.md")
    start, invite, _, daily = blocks("docs/people.md")
    with ExitStack() as stack:
        collector = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        collector.bind(("127.0.0.1", 0))
        collector.settimeout(10)
        with (gateway.folder / "mbox.toml").open("a") as settings:
            settings.write(f'syslog = "udp://127.0.0.1:{collector.getsockname()[1]}"\n')
        running = stack.enter_context(ExitStack())
        running.enter_context(following(gateway, *start, *invite))
        ada, grace = (Person(stack, gateway, invitation(gateway, own)) for own in ("ada", "grace"))

        with report.check("firm: an invitation enrols one laptop, and says what is logged"):
            require("as ada, in the group engineers" in ada.told, ada.told)
            require("not every site" in ada.told, ada.told)
            ada.expect(200, "welcome", SITE)
            copy = invitation(gateway, "ada")
            refusal = gateway.attempt("bb-proxy", "enrol", "--yes", copy).stderr
            require("another device has used" in refusal, refusal)

        with report.check("firm: a roaming laptop is served, and no stranger is"), away(outer):
            # The first may use a spare link, which was made in the office.
            ada.expect(200, "welcome", SITE)
            ada.expect(403, "reference", ATTACK)
            stranger = Person(stack, gateway, gateway.folder / "enrolment.toml")
            require("only enrolled devices" in stranger.fetch(SITE), stranger.fetch(SITE))
            require(
                "welcome" not in ada.fetch("http://example.com", "-x", f"{PUBLIC}:8440"), "open"
            )

        with report.check("firm: an analyst goes from the event to the user's evidence"):
            find, export = (block[0] for block in blocks("docs/triage.md"))
            reference, user, signature = gateway.run("bash", "-c", find).strip().split("\t")
            require(user == "ada" and "Git" in signature, (user, signature))
            alert = next(event for event in events(gateway) if "alert" in event)
            require(alert["src_ip"] == PUBLIC and "from=lab" not in str(events(gateway)), alert)
            ada.host.with_environment(REFERENCE=reference).run("bash", "-c", export)
            records = json.loads((ada.host.folder / "evidence.json").read_text())
            (match,) = (record for record in records if record["kind"] == "report")
            require((match["program"], match["url"]) == ("curl", ATTACK), match)
            require(".git/config" in match["excerpt"], match)
            saved = ada.host.run("curl", f"{ada.address}/evidence.json?reference={reference}")
            require(json.loads(saved) == records, saved)

        with report.check("firm: syslog gets the event"):
            while b'"event_type":"alert"' not in (message := collector.recv(65_536)):
                pass
            require(json.loads(message[message.index(b"{") :]) == alert, message)

        with report.check("firm: the proxy's pages fit a phone and a laptop, light and dark"):
            ada.expect(403, "reference", f"{SITE}/{'a-long-path-' * 20}", "--data", MARK)
            own = f"http://{ada.address}"
            pages = {
                "blocked-by-rule": (ATTACK, "against this network's rules"),
                "unknown-site": ("https://missing.example", "missing.example"),
                "overview": (own, "Protected"),
                "evidence": (f"{own}/evidence", "/.git/config"),
                "reports": (f"{own}/reports", "Git"),
                "rules": (f"{own}/rules", "Shellshock"),
            }
            looks.check(ada, pages)

        with report.check("firm: a revoked laptop loses its download, and is told why"):
            download = grace.begin(f"{SITE}/slow", "-o", "download")
            stack.callback(download.kill)
            wait_until(lambda: listed(gateway)["grace"][5] != "0", "the download to be listed")
            require(listed(gateway)["grace"][7] == OFFICE, listed(gateway))
            with following(gateway, *daily):
                require(download.wait(10) != 0, "the download has ended well")
            ended = [each for each in events(gateway) if "ended.revoked" in str(each)]
            require({variable(each, "user") for each in ended} == {"grace"}, ended)
            looks.check(grace, {"revoked": (SITE, "revoked")})
            ada.expect(200, "welcome", SITE)

        with report.check("firm: the list, /clients and the metrics agree"):
            states = {"ada": "enrolled", "edsger": "invited", "grace": "revoked"}
            require({user: row[4] for user, row in listed(gateway).items()} == states, "the list")
            clients = json.loads(gateway.run("curl", "127.0.0.1:9440/clients"))
            require({each["user"]: each["state"] for each in clients} == states, clients)
            require(clients[0]["release"] and clients[0]["rules_version"], clients)
            metrics = gateway.run("curl", "127.0.0.1:9440/metrics")
            require('devices{state="revoked"} 1' in metrics and 'user="ada"' in metrics, metrics)

        with report.check("firm: with the middlebox down, the pages say so in plain words"):
            running.close()
            pages = {"down": (SITE, "cannot be reached"), "overview-down": (own, "reached")}
            looks.check(ada, pages)


def listed(gateway: Workspace) -> dict[str, list[str]]:
    rows = gateway.run("bb-mbox", "clients", "--config", "mbox.toml").splitlines()[1:]
    return {row.split()[0]: row.split() for row in rows}


def check_fleet(report: Report, outer: Workspace) -> None:
    gateway = fresh(outer, "fleet")
    save_files(gateway, "docs/people.md")
    settings = gateway.folder / "mbox.toml"
    settings.write_text(settings.read_text() + 'store = "redis://127.0.0.1"\n')
    other = ["--config", "mbox.toml", "--state", "other"]
    second = f"bb-mbox run {' '.join(other)} --listen 0.0.0.0:8450 --admin 127.0.0.1:9450"
    with ExitStack() as stack:
        redis = Daemon(gateway, "redis", 6379, "redis-server", "--bind", "127.0.0.1", "--save", "")
        stack.enter_context(redis)
        stack.enter_context(following(gateway, *blocks("docs/people.md")[0], second))

        with report.check("fleet: one middlebox invites, another enrols, and both list the laptop"):
            gateway.run("bb-mbox", "invite", "ada", "--group", "staff", *other)
            ada = Person(stack, gateway, file := invitation(gateway, "ada"))
            ada.expect(200, "welcome", SITE)
            file.write_text(file.read_text().replace(":8440", ":8450"))
            refusal = gateway.attempt("bb-proxy", "enrol", "--yes", file).stderr
            require("another device has used" in refusal, refusal)
            wait_until(lambda: OFFICE in gateway.run("bb-mbox", "clients", *other), "the list")

        with report.check("fleet: a revocation reaches all, though the store has lost its data"):
            redis.kill()
            ada.expect(200, "welcome", SITE)
            refusal = gateway.attempt("bb-mbox", "revoke", "ada", *other).stderr
            require("holds only on this middlebox" in refusal, refusal)
            redis.start()
            wait_until(lambda: "revoked" in ada.fetch(SITE), "the revocation")
