"""A case study over HTTPS: a scanner, a filter, a cache and an optimiser, all unmodified."""

import base64
import gzip
import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import functions
from lab.operating import ATTACK
from lab.origin import Sink
from lab.processes import wait_until
from lab.report import Report, require

from .rig import BARE, FUNCTIONS, POLICY, WEB, Rig

SITE = f"https://{WEB}"
CONCURRENT = 200
SCRIPT = "/* " + "A long licence. " * 200 + '*/\ndocument.title  =  "it" + " ran";\n'
HTML = {"Content-Type": "text/html"}


def write_site(www: Path) -> None:
    www.mkdir()
    noise = random.Random(7)
    digest = base64.b64encode(hashlib.sha384(SCRIPT.encode()).digest()).decode()
    story = "<p>\n        A long story, <!-- with a note --> told again.\n</p>\n" * 300
    files = {
        "index.html": "<p>welcome</p>",
        "app.js": SCRIPT,
        "story.html": f'<html><script src="app.js" integrity="sha384-{digest}"></script>{story}',
        "banned.html": f"<html><p>some {functions.PHRASE} here</p></html>",
        "marked.txt": f"some {functions.VIRUS} here",
        **{f"own-{nth}.txt": f"answer {nth} " * 100 for nth in range(CONCURRENT)},
    }
    for name, text in files.items():
        (www / name).write_text(text)
    (www / "large.dat").write_bytes(noise.randbytes(5_000_000))
    (www / "marked.dat").write_bytes(noise.randbytes(3_000_000) + functions.VIRUS.encode())

    zipped = gzip.compress(f"some {functions.VIRUS} here".encode())
    pins = {"Public-Key-Pins": 'pin-sha256="AA=="; max-age=9', "Via": "1.1 the-sites-own"}
    Sink.replies.update(
        cached=({**HTML, "Cache-Control": "max-age=600"}, lambda: [b"<p>worth keeping</p>"]),
        zipped=({"Content-Encoding": "gzip"}, lambda: [zipped]),
        pinned=({**HTML, **pins}, lambda: [b"<p>pinned</p>"]),
    )


def check_blocking(report: Report, rig: Rig) -> None:
    user, folder = rig.user, rig.host.folder
    for version in ("--http1.1", "--http2"):
        with report.check(f"{version}: the marked file and the banned phrase are blocked"):
            user.expect(200, "welcome", SITE, version)
            for path in ("marked.txt", "marked.dat", "sink/zipped"):
                user.expect(403, "VIRUS", f"{SITE}/{path}", version, "--compressed")
            require(rig.box.anomalies("function_blocked.scanner"), rig.box.events()[-1:])
            page = user.fetch(f"{SITE}/banned.html", version)
            require("E2Guardian" in page and f"some {functions.PHRASE}" not in page, page)
            user.expect(200, functions.PHRASE, f"https://{BARE}/banned.html", version)

        with report.check(f"{version}: large bodies pass whole both ways, and a marked upload not"):
            large = (folder / "www/large.dat").read_bytes()
            user.expect(200, "", f"{SITE}/large.dat", version, "-o", "got.dat")
            require((folder / "got.dat").read_bytes() == large, "the download differs")
            upload = [version, "--data-binary"]
            digest = hashlib.sha256(large).hexdigest()
            user.expect(200, digest, f"{SITE}/upload", *upload, "@www/large.dat")
            user.expect(403, "VIRUS", f"{SITE}/upload", *upload, "@www/marked.txt")
            require(functions.VIRUS.encode() not in Sink.arrived, "the marked upload arrived")

    with report.check("Chromium is shown the functions' block pages"):
        require("VIRUS" in rig.chromium(f"{SITE}/marked.txt"), "the marked file")
        require("E2Guardian" in rig.chromium(f"{SITE}/banned.html"), "the banned phrase")


def check_late_virus(report: Report, rig: Rig) -> None:
    """With Debian's settings, the service `virus_scan` sends a part of a large file ahead."""
    infected = (rig.host.folder / "www/marked.dat").read_bytes()
    Sink.replies["unsized"] = ({}, lambda: [infected])
    scanner = f"function stock icap icap://127.0.0.1:{functions.SCANNER}/virus_scan"
    rig.steer(f"{scanner}\nchain one stock\nsplit chain=one")
    for version in ("--http1.1", "--http2"):
        with report.check(f"{version}: a download that the scanner cuts fails, and is logged"):
            rig.user.expect(200, "", f"{SITE}/large.dat", version, "-o", "got.dat")
            require((rig.host.folder / "got.dat").stat().st_size == 5_000_000, "it is not whole")
            for path in ("marked.dat", "sink/unsized"):
                before = len(rig.box.anomalies("function_failed.stock"))
                reply = rig.user.fetch(f"{SITE}/{path}", version, "-o", "got.dat")
                require(reply.startswith("failed") or reply == "\n503", (path, reply))
                logged = rig.box.anomalies("function_failed.stock")
                require(len(logged) == before + 1, rig.box.events()[-2:])
    rig.steer()


def check_cache(report: Report, rig: Rig) -> None:
    with report.check("the second fetch doesn't reach the site, and http:// is not given it"):
        for _ in range(3):
            rig.user.expect(200, "worth keeping", f"{SITE}/sink/cached")
        reached = [path for path, _ in Sink.asked if path == "/sink/cached"]
        require(len(reached) == 1, reached)
        rig.user.expect(400, "HTTPS server", f"http://{WEB}:443/sink/cached")
        rig.user.expect(421, "another host", f"{SITE}/sink/cached", "-H", f"Host: {BARE}")

    with report.check("no token, pin or mark of a function leaves the chain"):
        reply = rig.user.fetch(f"{SITE}/sink/pinned", "-i", "-H", "BlindBox-Token: 00").lower()
        require("pinned" in reply and "via: 1.1 the-sites-own" in reply, reply)
        for mark in ("blindbox", "squid", "icap", "x-cache", "public-key-pins", "alt-svc"):
            require(mark not in reply, reply)
        # What caddy adds on the way to the sink is its own.
        headers = Sink.asked[-1][1]
        require(not {"blindbox-token", "via", "x-client-ip"} & headers.keys(), headers)
        require(headers["host"] == WEB, headers)

    with report.check("the return port serves nothing else, and no client reaches a function"):
        for token in ([], ["-H", f"BlindBox-Token: {'0' * 32}"]):
            options = ["--proxy", functions.RETURN, *token]
            rig.user.expect(403, "not a proxy", f"http://{WEB}:443/", *options)
        ports = (functions.RETURN_PORT, functions.CACHE, functions.SCANNER)
        expected = len(rig.box.anomalies("ended.destination_refused")) + len(ports)
        for port in ports:
            rig.user.expect_cut(f"http://127.0.0.1:{port}/")
        # The gateway closes a connection before it logs why.
        wait_until(
            lambda: len(rig.box.anomalies("ended.destination_refused")) >= expected,
            "a refusal of each port in the log",
        )


def check_optimiser(report: Report, rig: Rig) -> None:
    with report.check("the optimiser shrinks a page that still renders, with its script"):
        for path in ("story.html", "app.js"):
            before = (rig.host.folder / "www" / path).stat().st_size
            rig.user.expect(200, "", f"{SITE}/{path}", "-o", "shrunk")
            after = (rig.host.folder / "shrunk").stat().st_size
            report.figure(f"{path}: {before} bytes became {after}")
            require(0 < after < 0.8 * before, after)
        page = rig.chromium(f"{SITE}/story.html")
        require("<title>it ran" in page and page.count("told again") == 300, page[:500])

    with report.check("`integrity` stays on other chains, and would break that page"):
        rig.user.expect(200, "integrity=", f"https://{BARE}/story.html")
        rig.steer(FUNCTIONS.replace("=yes", "=no") + "chain web shrink\nsplit chain=web")
        page = rig.chromium(f"{SITE}/story.html")
        require("integrity=" in page and "it ran" not in page, page[:500])
    rig.steer(FUNCTIONS + POLICY)


def check_concurrency(report: Report, rig: Rig) -> None:
    def wrong_reply(nth: int) -> str | None:
        if nth % 2:
            reply = rig.user.fetch(f"{SITE}/upload", "--data", str(nth))
            own = hashlib.sha256(str(nth).encode()).hexdigest()
        else:
            reply, own = rig.user.fetch(f"{SITE}/own-{nth}.txt"), f"answer {nth} " * 100
        return None if reply == f"{own}\n200" else reply

    with report.check(
        f"{CONCURRENT} concurrent requests through a chain each get their own answer"
    ):
        # The site closes a connection after a second's quiet, as some of these will find.
        with ThreadPoolExecutor(CONCURRENT) as pool:
            wrong = [reply for reply in pool.map(wrong_reply, range(CONCURRENT)) if reply]
        require(not wrong, wrong)
        options = ["--parallel", "--parallel-max", str(CONCURRENT), "-o", "got-#1"]
        command = [word for word in rig.user.command("") if word != "--globoff"][:-1]
        rig.host.run(*command, *options, f"{SITE}/own-[0-{CONCURRENT - 1}].txt")
        for nth in range(CONCURRENT):
            require((rig.host.folder / f"got-{nth}").read_text() == f"answer {nth} " * 100, nth)


def check_tap(report: Report, rig: Rig) -> None:
    with report.check("the tap holds the plaintext as TCP that tcpdump and the rules can read"):
        rig.user.expect(403, "Blocked", f"{SITE}/{ATTACK}", "--http1.1")
        rig.user.expect(200, "welcome", SITE)
        rig.host.run("cp", "sensor.pcapng", "copy.pcapng")
        dump = rig.host.run("sh", "-c", "tcpdump -Z root -nvvAr - < copy.pcapng 'len < 900'")
        require(f"GET /{ATTACK}" in dump and "(correct)" in dump, dump[-500:])
        require("incorrect" not in dump and "127.0.0.2.443" in dump, dump[-500:])
        scanned = rig.host.run("bb-mbox", "scan", "--rules", "lab.rules", "--pcap", "copy.pcapng")
        require('"signature_id":1,' in scanned, scanned[-500:])
