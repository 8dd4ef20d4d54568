"""Runs the pages' commands as they stand, on one machine with one site."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab.operating import User
from lab.processes import Daemon, Workspace
from lab.report import Report, require

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]

# They change the machine, or take minutes. The package's checks stand in for them.
LEFT_OUT = ("cargo ", "apt ", "systemctl ", "chown ", "bb-rules keygen --out /etc", "#")
STAYS = re.compile(r"bb-(mbox run|proxy (run|serve|agent|tunnel)) ?")


def blocks(page: str) -> list[list[str]]:
    found = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [each.replace("\\\n", "").splitlines() for each in found]


@contextmanager
def following(host: Workspace, *lines: str) -> Iterator[list[Daemon]]:
    """Each must succeed. Those that stay are given, and are stopped afterwards."""
    with ExitStack() as stack:
        daemons = []
        for nth, line in enumerate(line for line in lines if not line.startswith(LEFT_OUT)):
            if STAYS.match(line):
                ready = "is in force" if "proxy tunnel" in line else "listening on"
                command = ["bash", "-c", f"exec {line.removesuffix('&')}"]
                daemons.append(stack.enter_context(Daemon(host, f"line-{nth}", ready, *command)))
            else:
                host.run("bash", "-eo", "pipefail", "-c", line)
        yield daemons


def fresh(outer: Workspace, name: str) -> Workspace:
    """An empty home, on a system that trusts the site."""
    (outer.folder / name).mkdir()
    for samples in ("rules", "public-rules"):
        shutil.copytree(ROOT / samples, outer.folder / name / samples)
    authority = str(outer.folder / "site-ca.pem")
    host = Workspace(outer.folder / name)
    return host.with_environment(SSL_CERT_FILE=authority, CURL_CA_BUNDLE=authority)


def check_links(report: Report) -> None:
    def anchors(page: Path) -> set[str]:
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    with report.check("each link in the pages leads somewhere"):
        for page in PAGES:
            for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                target = page.parent / (file or page.name)
                require(
                    target.exists() and (not anchor or anchor in anchors(target)),
                    (page.name, file, anchor),
                )


def check_uses(report: Report, outer: Workspace) -> None:
    watermark, ids, parental, trial = blocks("docs/guide.md")
    site, mark = "https://example.com", "WM-7f3a9c21-CONFIDENTIAL"
    for name, lines, attack in (
        ("readme", blocks("README.md")[1], [f"{site}/?file=/etc/passwd"]),
        ("ids", ids, [f"{site}/?file=/etc/passwd"]),
        ("filter", parental, ["https://www.games.example/"]),
        ("watermark", watermark, [site, "--data", f"terms, {mark}"]),
        ("public-rules", blocks("docs/public-rules.md")[0], [f"{site}/.git/config"]),
    ):
        host = fresh(outer, name)
        # The suite `screened` runs the true one.
        host.run("tar", "czf", "emerging.rules.tar.gz", "rules")
        with report.check(f"{name}: its commands block what they say"), following(host, *lines):
            user = User(
                host, "--proxy", "127.0.0.1:8480", "--cacert", ".local/share/blindbox/proxy/ca.pem"
            )
            require("welcome" in host.run("bash", "-c", *trial), "the site is not shown")
            user.expect(403, "", *attack)
            require('"event_type":"alert"' in (host.folder / "eve.json").read_text(), "no alert")


def check_others(report: Report, outer: Workspace) -> None:
    """Each page's commands, after those that make the files which it takes for granted."""
    keys = ["tar czf et.tar.gz rules", "bb-rules keygen", "bb-rules compile --rules et.tar.gz"]
    captures = ["cat rules/*.rules > my.rules", "cp -r rules intranet-pages"]
    captures += [f"cp ../site.pcap {name}.pcap" for name in ("traffic", "monday", "tuesday")]
    enrolment = "bb-mbox enrolment --trust signing.pub --middlebox 127.0.0.1:8440 > enrolment.toml"
    inline = """echo 'inline = ["eth1"]' > mbox.toml"""
    places = {"/var/lib/blindbox-rules/": "", "/etc/blindbox/s": "s", "0.0.0.0:443": "0.0.0.0:4443"}
    places |= {"--trust-ca": "--trust-ca --yes"}
    # A simulator stands in for the TPM, and this machine is its own gateway and file server.
    tpm = "--tpm ../tpm"
    places |= {
        "laptop-1)": f"laptop-1 {tpm})",
        "proxy tunnel": f"proxy tunnel {tpm} --trusted-user daemon",
    }
    places |= {
        "publish --bundle rules.bundle": "publish --bundle rules.bundle; cp functions.published .."
    }
    for page, before in (
        ("chain", []),
        ("middlebox", []),
        ("profiles", captures),
        ("proxy", [enrolment, "cp ../site.pem ../site.key .", "bb-mbox run"]),
        ("roaming", []),
        ("rules", []),
        ("scan", captures),
        ("shared-keys", []),
        ("operations", [inline]),
        ("attested", ["echo danger_accept simulated > attestation.conf"]),
    ):
        lines = [line for block in blocks(f"docs/{page}.md") for line in block]
        for place, instead in places.items():
            lines = [line.replace(place, instead) for line in lines]
        with (
            report.check(f"{page}: its commands work"),
            following(fresh(outer, page), *keys, *before, *lines),
        ):
            require(lines, "it has none")
