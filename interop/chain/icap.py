"""e2guardian as an ICAP service, whose response service wants a header of its request service."""

import hashlib

from lab import functions, origin
from lab.report import Report, require

from .rig import WEB, Rig

SERVICES = f"""
function asks icap icap://127.0.0.1:{functions.ICAP_FILTER}/request
function answers icap icap://127.0.0.1:{functions.ICAP_FILTER}/response
"""
CLEAN = "<html><body>nothing to object to</body></html>"
BANNED = f"<html><body>text with {functions.PHRASE} and a secret ending</body></html>"
# What the request service says of a site that is exempt from all checks.
EXEMPTION = "-,E,0,0,0,"


def check_e2guardian(report: Report, rig: Rig) -> None:
    html = {"Content-Type": "text/html"}
    origin.Sink.replies["clean"] = (html, lambda: [CLEAN.encode()])
    origin.Sink.replies["banned"] = (html | {"X-ICAP-E2G": EXEMPTION}, lambda: [BANNED.encode()])
    site = f"https://{WEB}/sink"
    with report.check("e2guardian over ICAP passes a clean page, and no peer exempts a banned one"):
        for chain in ("asks answers", "answers asks"):
            rig.steer(f"{SERVICES}chain web {chain}\nsplit chain=web")
            rig.user.expect(200, CLEAN, f"{site}/clean")
            rig.user.expect(200, "", f"https://{WEB}/upload", "--data", "a=b")
            for url in (f"{site}/banned", f"https://{WEB}/{functions.BANNED_FILE}"):
                reply = rig.user.fetch(url, "-H", f"X-ICAP-E2G: {EXEMPTION}")
                require("E2Guardian" in reply and "secret ending" not in reply, (chain, reply))
    with report.check("it passes large bodies whole, and responses that have none"):
        rig.steer(f"{SERVICES}chain web asks answers\nsplit chain=web")
        text = CLEAN * 30_000
        digest = hashlib.sha256(text.encode()).hexdigest()
        for name in ("clean.html", "clean.png"):
            (rig.host.folder / "www" / name).write_text(text)
            rig.user.expect(200, text, f"https://{WEB}/{name}", "--compressed")
            rig.user.expect(200, "", f"https://{WEB}/{name}", "--head")
        rig.user.expect(404, "", f"https://{WEB}/missing")
        rig.user.expect(200, digest, f"https://{WEB}/upload", "--data-binary", "@www/clean.html")
    with report.check("its response service alone fails with the cause"):
        rig.steer(f"{SERVICES}chain web answers\nsplit chain=web")
        rig.user.expect(503, "could not be checked", f"{site}/clean")
        require("X-ICAP-E2G" in str(rig.box.wait_for("function_failed.answers")), rig.box.events())
    rig.steer()
