"""Blind inspection with the real programs: curl and Chromium to caddy, solo and paired."""

import argparse
import base64
import gzip
import hashlib
import os
import random
import re
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from lab import origin
from lab.deployment import PROXY, SITES, Deployment, deploy
from lab.processes import Workspace
from lab.report import Report, require

RULES = Path(__file__).resolve().parents[2] / "rules"
WATERMARK = "WM-7f3a9c21-CONFIDENTIAL"
FEW_ET_FILES = ["emerging-web_server.rules", "emerging-web_client.rules"]

# Sent in every part of a request and a response. No rule names it, so it must stay unseen.
MARKER = "zq81pLainTextMarker47xv"
PAGE = f"""<!doctype html><title>Harmless</title><p>{MARKER}</p><p id=log></p>
{origin.HOLD}<script>
const note = text => document.getElementById("log").append(text + ";");
const upload = body => fetch("/upload", {{method: "POST", body}}).then(reply => reply.status);
(async () => {{
    note("harmless=" + await upload("{MARKER}"));
    note("marked=" + await upload(atob("{base64.b64encode(WATERMARK.encode()).decode()}")));
    note("late=" + await fetch("/late.html").then(r => r.text()).then(t => "whole", e => "error"));
    release();
}})();
</script>"""


def write_site(folder: Path) -> None:
    filler = base64.encodebytes(random.Random(1).randbytes(300_000)).decode()
    folder.mkdir()
    (folder / "index.html").write_text(PAGE)
    (folder / "bad.html").write_text("<p>" + "text " * 200 + "<script>eval(unescape('x'))</script>")
    (folder / "late.html").write_text(f"<pre>{filler}</pre><script>eval(unescape('x'))</script>")


def compile_rules(workspace: Workspace, more: list[Path]) -> dict[int, str]:
    """Returns the status of each rule by its sid."""
    inputs = ["--rules", RULES, *more, "--keywords", RULES / "watermarks.txt"]
    workspace.run("bb-rules", "compile", "--strict", "--response-depth", "all", *map(str, inputs))
    rows = [row.split("\t") for row in workspace.run("bb-rules", "inspect", "--rules").splitlines()]
    return {int(row[0].removeprefix("1:")): row[1] for row in rows if row[0].startswith("1:")}


def check_curl(report: Report, lab: Deployment, mode: str, site: str) -> None:
    with report.check(f"{mode}: curl gets a page, by CONNECT and by SOCKS5"):
        private = ["-H", f"X-Note: {MARKER}", "--cookie", f"id={MARKER}", "--compressed"]
        lab.expect(200, MARKER, f"{site}/?q={MARKER}", *private)
        lab.expect(200, MARKER, site, "--proxy", f"socks5h://{PROXY}")

    with report.check(f"{mode}: an attack gets the block page, which names its alert"):
        page = lab.curl(f"{site}/?file=%2fetc/pass%77d&q={MARKER}").stdout
        alerts = [event for event in lab.events() if str(event["flow_id"]) in page]
        blocked = [e["alert"] for e in alerts if e["alert"]["action"] == "blocked"]
        require(page.endswith("403") and blocked[0]["signature_id"] == 1000001, (page, alerts))
        require(blocked[0]["metadata"]["blindbox_mode"] == [mode], blocked)

    with report.check(f"{mode}: a gzipped response is blocked, and a late match is an error"):
        lab.expect(403, "Blocked", f"{site}/bad.html", "--compressed")
        for options in (["--compressed"], [], ["--http1.0", "--compressed"]):
            done = lab.curl(f"{site}/late.html", *options)
            require(done.returncode != 0 and "unescape(" not in done.stdout, done.stderr)

    with report.check(f"{mode}: a blocked upload's keyword never reaches the origin"):
        text = f"{MARKER} {random.Random(2).randbytes(250_000).hex()} ".encode()
        for encoding in ("identity", "gzip"):
            for framing in ([], ["-H", "Transfer-Encoding: chunked"]):
                body = text + WATERMARK.encode() + text
                (lab.workspace.folder / "body").write_bytes(
                    gzip.compress(body) if encoding == "gzip" else body
                )
                origin.Sink.arrived.clear()
                options = [
                    "--http1.1",
                    "--data-binary",
                    "@body",
                    "-H",
                    f"Content-Encoding: {encoding}",
                ]
                lab.expect(403, "Blocked", f"{site}/upload", *options, *framing)
                arrived = origin.arrived(encoding)
                require(MARKER.encode() in arrived, "the start of the upload did not arrive")
                require(WATERMARK.encode() not in arrived, "the keyword arrived")


def check_chromium(report: Report, lab: Deployment, mode: str, site: str) -> None:
    with report.check(f"{mode}: Chromium loads a page, and its script's leak is blocked"):
        origin.Sink.arrived.clear()
        page = lab.chromium(site)
        require("harmless=200;marked=403;late=error;" in page, page)
        require(origin.arrived("identity") == MARKER.encode(), origin.Sink.arrived)

    with report.check(f"{mode}: Chromium shows the block page, over SOCKS5"):
        page = lab.chromium(f"{site}/?file=/etc/passwd", f"--proxy-server=socks5://{PROXY}")
        require("<h1>Blocked by this network</h1>" in page, page)


def check_failures(report: Report, lab: Deployment) -> None:
    with report.check("solo works with a TLS 1.2 server"):
        lab.expect(200, MARKER, f"https://{origin.OLD_TLS}")

    with report.check("a certificate for another name, or from nobody, gives an error page"):
        for host in (origin.WRONG_NAME, origin.UNTRUSTED):
            lab.expect(502, "certificate is not valid", f"https://{host}")

    with report.check("a paired server refuses a client that goes round the middlebox"):
        direct = lab.workspace.attempt("curl", "-sS", "--cacert", "site-ca.pem", SITES["paired"])
        require(direct.returncode != 0 and MARKER not in direct.stdout, direct)

    with report.check("a stopped middlebox gives a page that says what to do"):
        lab.middlebox.stop()
        try:
            lab.expect(502, "bb-mbox run", SITES["solo"])
        finally:
            lab.middlebox.start()


def check_state(report: Report, lab: Deployment) -> None:
    folder = lab.workspace.folder
    with report.check("each mode prepared once, and a restart of all three prepares nothing"):
        for daemon in lab.daemons:
            daemon.stop()
            daemon.start()
        for site in SITES.values():
            lab.expect(200, MARKER, site)
        require(lab.preparations() == len(SITES), lab.middlebox.log())

    with report.check("secret files are private to their owner"):
        secrets = [folder / name for name in ("signing.key", "middlebox.key", "rules.bundle")]
        secrets += [folder / "proxy/ca.key", *folder.glob("*/preparations/*")]
        shared = [path for path in secrets if path.stat().st_mode & 0o077]
        require(len(secrets) >= 9 and not shared, (secrets, shared))

    with report.check("the middlebox's logs, state and decrypted link input hold no marker"):
        stored = list(folder.glob("mbox/preparations/*"))
        held = [folder / "eve.json", lab.middlebox.log_path, folder / "input", *stored]
        record = (folder / "input").read_bytes()
        require(stored and origin.PAIRED.encode() in record, "the record is incomplete")
        report.figure(f"{len(record) / 1e6:.0f} MB of link input searched")
        for path in held:
            content = path.read_bytes().lower()
            for start in range(0, len(MARKER) - 7, 4):
                fragment = MARKER[start : start + 8].lower().encode()
                require(fragment not in content, f"{path.name} holds {fragment!r}")


def check_public_rules(
    report: Report, lab: Deployment, files: list[Path], statuses: dict[int, str]
) -> None:
    with report.check("at least 300 Emerging Threats rules are loaded, and they fire"):
        running = [sid for sid, status in statuses.items() if status != "unsupported"]
        running = [sid for sid in running if sid >= 2_000_000]
        report.figure(f"{len(running)} Emerging Threats rules running")
        require(len(running) >= 300, len(running))
        require(f"enforcing {len(running) + 8} rules" in lab.middlebox.log(), lab.middlebox.log())

        # Rules for any port whose only test is one plain content in the URI.
        simple = re.compile(
            r"^alert http \S+ any -> \S+ (?:any|\$HTTP_PORTS) "
            r'.*?; flow:[\w,]*to_server[\w,]*; http\.uri; content:"([\w./=?&-]+)";'
            r"(?: nocase;| fast_pattern;)* (?:reference|classtype).* sid:(\d+);",
            re.MULTILINE,
        )
        found = [match for file in files for match in simple.findall(file.read_text())]
        aimed = [(text, int(sid)) for text, sid in found if statuses[int(sid)] == "exact"][:40]
        require(len(aimed) >= 5, aimed)
        for site in SITES.values():
            before = len(lab.events())
            for text, _ in aimed:
                lab.curl(f"{site}/?{text}")
            raised = {event["alert"]["signature_id"] for event in lab.events()[before:]}
            require(raised >= {sid for _, sid in aimed}, (aimed, raised))


def check_bulk(report: Report, lab: Deployment, megabytes: int) -> None:
    folder = lab.workspace.folder
    content = random.Random(3).randbytes(megabytes * 1_000_000)
    (folder / "www/large.bin").write_bytes(content)
    digest = hashlib.sha256(content).hexdigest()
    for mode, site in SITES.items():
        with report.check(f"{mode}: {megabytes} MB arrive intact, down and up"):
            times = [time.monotonic()]
            lab.expect(200, MARKER, site)
            times.append(time.monotonic())
            lab.expect(200, "", f"{site}/large.bin", "--output", "downloaded")
            times.append(time.monotonic())
            lab.expect(200, digest, f"{site}/upload", "--data-binary", "@www/large.bin")
            times.append(time.monotonic())
            require((folder / "downloaded").read_bytes() == content, "the download differs")
            origin.Sink.arrived.clear()
            first, down, up = (end - start for start, end in pairwise(times))
            report.figure(
                f"{mode}: first request {first:.1f} s, "
                f"down {8 * megabytes / down:.0f} Mbit/s, up {8 * megabytes / up:.0f} Mbit/s"
            )
    peaks = (f"{daemon.log_path.stem} {daemon.peak_megabytes():.0f} MB" for daemon in lab.daemons)
    report.figure("peak memory: " + ", ".join(peaks))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="move 10 MB, under fewer rules")
    is_short = parser.parse_args().short
    corpus = os.environ.get("BB_CORPUS")
    public = Path(corpus).resolve() / "rules/et-suricata-2025" if corpus else None
    few = [public / name for name in FEW_ET_FILES] if public else []
    many = sorted(public.glob("*.rules")) if public and not is_short else few

    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.set_up_network(origin.HOSTS)
        write_site(workspace.folder / "www")
        workspace.run("bb-rules", "keygen")
        with origin.serve(workspace):
            compile_rules(workspace, few)
            with deploy(workspace, "--danger-record-input", "input") as lab:
                for mode, site in SITES.items():
                    check_curl(report, lab, mode, site)
                    check_chromium(report, lab, mode, site)
                check_failures(report, lab)
                check_state(report, lab)

            # Without the recording, which would take gigabytes here.
            statuses = compile_rules(workspace, many)
            with deploy(workspace) as lab:
                check_bulk(report, lab, 10 if is_short else 100)
                if many:
                    check_public_rules(report, lab, many, statuses)
                else:
                    report.not_run("the Emerging Threats rules", "BB_CORPUS is not set")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
