"""curl and Chromium as users, under the sample rules."""

import base64
import gzip
import hashlib
import random
import time
from itertools import pairwise
from pathlib import Path

from lab import origin
from lab.deployment import PROXY, SITES, Deployment
from lab.report import Report, require

RULES = Path(__file__).resolve().parents[2] / "rules"
SAMPLES: list[str | Path] = ["--keywords", RULES / "watermarks.txt", "--rules", RULES]
WATERMARK = "WM-7f3a9c21-CONFIDENTIAL"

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


def check_curl(
    report: Report, lab: Deployment, mode: str, site: str, is_classic: bool = False
) -> None:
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
                # Only `classic` does not hold uploads.
                require((MARKER.encode() in arrived) == is_classic, f"{len(arrived)} bytes arrived")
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
