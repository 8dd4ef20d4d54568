"""The screened profile: its targets on captures, and then Chromium under whole rule sets."""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from checks import browsing, conformance, lists, open_flows, price, unseen
from lab import origin
from lab.deployment import PROXY, SITES, Deployment, deploy
from lab.processes import Workspace
from lab.report import Report, require

SCREENSHOT = Path(__file__).resolve().parents[2] / "target/transparency.png"

# A rule of Emerging Threats that needs the URI's text, and a path that it matches.
SQL_SID, SQL_PATH = 2009816, "/plain.txt?id=1;EXEC%20xp_servicecontrol%20stop"

# A page on any site that tries to read the proxy's.
SNOOP = f"""<p id=log></p>{origin.HOLD}<script>
fetch("http://{PROXY}/").then(reply => reply.text()).catch(() => "unreadable")
    .then(text => {{ document.getElementById("log").append("got " + text); release(); }});
</script>"""


def check_captures(bench: price.Bench, is_short: bool) -> None:
    price.check_rules(bench)
    price.check_harmless(bench)
    unseen.check(bench, is_short)
    lists.check_keywords(bench, is_short)
    if not is_short:
        price.check_other_traffic(bench)
        price.check_aimed(bench)
        price.check_rule_files(bench)
        conformance.check_blind(bench.report, bench.workspace, bench.corpus, "screened")


def check_whole_set(report: Report, lab: Deployment, rules: Path, mode: str, site: str) -> None:
    with report.check(f"{mode}: a regex of Emerging Threats decides Chromium's request"):
        before = len(lab.events())
        lab.chromium(site + SQL_PATH)
        events = lab.events()[before:]
        require(any(e.get("alert", {}).get("signature_id") == SQL_SID for e in events), events)

    with report.check(f"{mode}: a download of a rule file ends in a logged verdict"):
        before, source = len(lab.events()), rules / "emerging-web_client.rules"
        shutil.copy(source, lab.workspace.folder / "www/rules.txt")
        done = lab.curl(f"{site}/rules.txt", "--output", "downloaded")
        events = lab.events()[before:]
        was_blocked = any(event.get("verdict", {}).get("action") == "drop" for event in events)
        is_whole = (lab.workspace.folder / "downloaded").read_bytes() == source.read_bytes()
        require(events and is_whole != was_blocked, (done, events))
        require("blindbox.ended" not in str(events), events)


def check_transparency(report: Report, lab: Deployment) -> None:
    with report.check("the transparency page names sites and fields, and no text"):
        SCREENSHOT.unlink(missing_ok=True)
        page = lab.chromium(
            f"http://{PROXY}/", f"--screenshot={SCREENSHOT}", "--window-size=1200,900"
        )
        require(origin.SOLO in page and origin.PAIRED in page, page)
        require(SCREENSHOT.stat().st_size > 10_000, "no screenshot")
        logs = [lab.workspace.folder / name / "transparency.jsonl" for name in ("proxy", "front")]
        for text in [page, *(log.read_text() for log in logs)]:
            require(text and browsing.MARKER not in text and "xp_service" not in text, text)
        require(not any(log.stat().st_mode & 0o077 for log in logs), "a log is not private")
        report.figure(f"its screenshot is {SCREENSHOT}")

    with report.check("another site cannot read it"):
        (lab.workspace.folder / "www/snoop.html").write_text(SNOOP)
        page = lab.chromium(f"{SITES['solo']}/snoop.html")
        require("got unreadable</p>" in page, page)


def check_rules_live(
    report: Report, workspace: Workspace, rules: Path | None, is_short: bool
) -> None:
    inputs = [*browsing.SAMPLES, *([rules] if rules else [])]
    summary = workspace.run("bb-rules", "compile", "--privacy", "probable-cause", *inputs)
    with report.check("the manifest commits to the rules, and to nothing else"):
        workspace.run("bb-rules", "disclose")
        manifest = re.findall(r"Manifest .*", summary)[0]
        require(manifest in workspace.run("bb-rules", "verify", *inputs), manifest)

    with deploy(workspace, privacy="probable-cause") as lab:
        for mode, site in SITES.items():
            browsing.check_curl(report, lab, mode, site)
            browsing.check_chromium(report, lab, mode, site)
            if rules:
                check_whole_set(report, lab, rules, mode, site)
        check_transparency(report, lab)
        if not is_short:
            browsing.check_bulk(report, lab, 100)


def listed_urls(folder: Path) -> list[str]:
    """Two URLs on different hosts, whose domains are not listed."""
    domains = {name for path in folder.glob("*/domains") for name in path.read_text().split()}
    urls = sorted(url for path in folder.glob("*/urls") for url in path.read_text().split())
    simple = (url for url in urls if re.fullmatch(r"[a-z]+\.com/[a-z]+/?", url))
    by_host = {url.split("/")[0]: url for url in simple}
    return [url for host, url in by_host.items() if host not in domains][:2]


def check_lists_live(report: Report, workspace: Workspace, folder: Path) -> None:
    summary = workspace.run("bb-rules", "compile", "--rules", folder)
    with report.check("the UT1 lists take at most 2 MB of set-up, for their URLs"):
        megabytes = float(re.findall(r"([\d.]+) MB for each", summary)[0])
        report.figure(f"{megabytes} MB")
        require(megabytes <= 2 and " 0 weakened" in summary, summary)

    urls = listed_urls(folder)
    domain = next(folder.glob("*/domains")).read_text().split()[-1]
    with deploy(workspace, "--paired", urls[1].split("/")[0]) as lab:
        for (mode, site), url in zip(SITES.items(), urls, strict=True):
            with report.check(f"{mode}: Chromium gets a host's front page, and not its listed URL"):
                front_page = f"https://{url.split('/')[0]}/plain.txt"
                # curl waits for the preparation, where a browser would be shown its progress.
                lab.expect(200, "Not listed", front_page)
                page = lab.chromium(front_page)
                require("Not listed" in page, (url, page))
                page = lab.chromium(f"https://{url}")
                require("Blocked by this network" in page, (url, page))
                alert = lab.events()[-1]["alert"]
                require(alert["metadata"]["blindbox_mode"] == [mode], alert)

            with report.check(f"{mode}: a listed domain is blocked behind another server name"):
                lab.expect(403, "Blocked", site, "--header", f"Host: www.{domain}")
        with report.check("lists need no ask"):
            require("Nothing has been asked" in lab.chromium(f"http://{PROXY}/"), "it asked")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="leave out most replays, and bulk")
    is_short, report = parser.parse_args().short, Report()
    corpus = Path(path).resolve() if (path := os.environ.get("BB_CORPUS")) else None
    names = [url.split("/")[0] for url in listed_urls(corpus / "rules/ut1")] if corpus else []
    addresses = origin.HOSTS[origin.SOLO], origin.HOSTS[origin.PAIRED]

    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        bench = price.Bench(report, workspace, corpus) if corpus else None
        if bench:
            check_captures(bench, is_short)
            if corpus and not is_short:
                open_flows.check(report, workspace, corpus, "screened", is_short)
        else:
            report.not_run(
                "the targets, Emerging Threats and the UT1 lists", "BB_CORPUS is not set"
            )

        workspace.set_up_network(origin.HOSTS | dict(zip(names, addresses, strict=False)))
        browsing.write_site(workspace.folder / "www")
        (workspace.folder / "www/plain.txt").write_text("Not listed")
        workspace.run("bb-rules", "keygen")
        with origin.serve(workspace, *names):
            check_rules_live(report, workspace, bench.rules if bench else None, is_short)
            lists.check_domains(report, workspace, 10_000 if is_short else 5_000_000)
            if corpus:
                (workspace.folder / "proxy/transparency.jsonl").unlink()
                check_lists_live(report, workspace, corpus / "rules/ut1")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
