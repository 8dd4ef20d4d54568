"""Suricata's verdicts on captures, and then real HTTP from real clients through the proxy."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from checks import conformance, evaluating, hiding, open_flows, scaling, traps
from lab import echoes, origin
from lab.deployment import SITES, Deployment, deploy
from lab.processes import Workspace
from lab.report import Report, require

RULES = r"""
drop http any any -> any any (http.uri; content:"/account/"; pcre:"/id=\d{4}$/"; sid:1;)
drop http any any -> any any (http.request_body; content:"card-number="; lua:luhn.lua; sid:2;)
"""
CARDS = {"4111111111111111": 403, "4111111111111112": 200}
SAMPLES = Path(__file__).resolve().parents[2] / "rules"


def check_captures(report: Report, workspace: Workspace, corpus: Path, is_short: bool) -> None:
    conformance.check_loading(report, workspace, corpus)
    conformance.check_oracle(report, workspace, corpus)
    conformance.check_cases(report, workspace, corpus)
    conformance.check_handshakes(report, workspace, corpus)
    scaling.check_memory(report, workspace, corpus)
    open_flows.check(report, workspace, corpus, "plain", is_short)
    evaluating.check(report, workspace, corpus, is_short)
    if not is_short:
        conformance.check_blind(report, workspace, corpus, "classic")
        scaling.check_growth(report, workspace, corpus)
        scaling.check_lists(report, workspace)


def check_probable_cause(report: Report, lab: Deployment, mode: str, site: str) -> None:
    with report.check(f"{mode}: a regex and a script decide, and only after their keyword"):
        before = len(lab.events())
        lab.expect(200, "harmless", f"{site}/sink/clean-0", "-H", "X-Note: id=1234")
        require(len(lab.events()) == before, lab.events()[before:])
        lab.expect(404, "", f"{site}/account/?id=123")
        lab.expect(403, "may have read", f"{site}/account/?id=1234")
        for number, status in CARDS.items():
            lab.expect(status, "", f"{site}/upload", "--data", f"card-number={number}")
        opened = [e for e in lab.events()[before:] if "probable_cause" in str(e.get("anomaly"))]
        require(len(opened) == 4, lab.events()[before:])


def check_live(report: Report, workspace: Workspace, is_short: bool) -> None:
    folder = workspace.folder
    (folder / "keywords").write_text(hiding.KEYWORD)
    (folder / "domains").write_text(origin.WRONG_NAME)
    (folder / "text.rules").write_text(RULES)
    (folder / "luhn.lua").write_text((SAMPLES / "luhn.lua").read_text())
    compile_rules = ["bb-rules", "compile", "--keywords", "keywords", "--rules", "domains"]
    compile_rules.append("text.rules")

    workspace.run(*compile_rules)
    with deploy(workspace) as lab:
        for mode, site in {**SITES, "cleartext": "http://127.0.0.1:8000"}.items():
            hiding.check_curl(report, lab, mode, site)
            hiding.check_websocket(report, lab, mode, site)
            hiding.check_grpc(report, lab, mode, site)
        for mode, site in SITES.items():
            hiding.check_chromium(report, lab, mode, site)
            traps.check_streams(report, lab, mode, site)
        traps.check_connections(report, lab)
        if not is_short:
            traps.check_server_first(report, lab)
        with report.check("a listed domain is blocked, with TLS and without"):
            for site in (f"https://{origin.WRONG_NAME}", f"http://{origin.WRONG_NAME}:443"):
                lab.expect(403, "Blocked", site)

    workspace.run(*compile_rules, "--profile", "classic", "--privacy", "probable-cause")
    with deploy(workspace) as lab, report.check("probable cause needs the user's consent"):
        lab.expect(502, "--privacy probable-cause", SITES["solo"])
    with deploy(workspace, privacy="probable-cause") as lab:
        for mode, site in {**SITES, "TLS 1.2": f"https://{origin.OLD_TLS}"}.items():
            check_probable_cause(report, lab, mode, site)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="leave out the slow checks")
    is_short = parser.parse_args().short
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        if corpus := os.environ.get("BB_CORPUS"):
            check_captures(report, workspace, Path(corpus).resolve(), is_short)
        else:
            report.not_run("the checks on captures", "BB_CORPUS is not set")
        workspace.set_up_network(origin.HOSTS)
        workspace.run("bb-rules", "keygen")
        hiding.write_site(workspace)
        with origin.serve(workspace), echoes.serve_both():
            check_live(report, workspace, is_short)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
