"""Browsers and tools with only `bb-proxy env`, under Emerging Threats with every rule at `drop`."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from checks import browsing, conformance
from clients import browsers, packages, sites, tools, user
from lab.processes import Argument, Daemon, Workspace
from lab.report import Report, require

from .screened import SQL_PATH

KINDS = {"public": "--public-rules", "secret": "--rules"}

# The rules that truly match this traffic, and what they match.
SILENCED = {
    2002825: "the tenth request in a minute with curl's user agent",
    2013031: "urllib's user agent",
    2013926: "any POST to port 443, as the rule expects only ciphertext there",
    2017515: "the user agent of Python's requests",
    2024897: "Go's user agent",
    2034635: "the Server header of Python's http.server",
}


def compile_rules(workspace: Workspace, kind: str, rules: Path) -> None:
    (workspace.folder / "drop.conf").write_text("re:.\n")
    options = ["--privacy", "probable-cause", "--drop-conf", "drop.conf"]
    workspace.run("bb-rules", "compile", *options, KINDS[kind], rules)


def enrol(report: Report, workspace: Workspace) -> None:
    enrolment = workspace.run("bb-mbox", "enrolment", "--middlebox", "127.0.0.1:8440")
    (workspace.folder / "enrolment.toml").write_text(enrolment)
    with report.check("enrol --trust-ca reaches Chromium's store and each Firefox profile"):
        workspace.run(
            "bb-proxy", "enrol", "enrolment.toml", "--yes", "--trust-ca", "--state", user.STATE
        )
        stores = browsers.stores_with_authority(workspace)
        require(len(stores) == 2 + len(browsers.OTHER_PLACES), stores)


@contextmanager
def deploy(workspace: Workspace, name: str, *options: str) -> Iterator[None]:
    """The middlebox logs to NAME.json. The proxy is on a port that only `env` tells the clients."""
    middlebox = ["bb-mbox", "run", "--state", name, "--eve", f"{name}.json", *options]
    proxy: list[Argument] = ["bb-proxy", "run", "--state", user.STATE, "--listen", "127.0.0.1:0"]
    proxy += ["--origin-ca", "site-ca.pem", "--inspect-loopback", "--prepare-on-demand"]
    with (
        Daemon(workspace, f"{name}-mbox", "listening on", *middlebox),
        Daemon(workspace, f"{name}-proxy", "listening on", *proxy),
    ):
        yield


def events(workspace: Workspace, name: str) -> list[dict[str, Any]]:
    lines = (workspace.folder / f"{name}.json").read_text().splitlines()
    return [json.loads(line) for line in lines]


def matches(logged: list[dict[str, Any]]) -> dict[int, str]:
    alerts = [event["alert"] for event in logged if "alert" in event]
    return {alert["signature_id"]: alert["signature"] for alert in alerts}


def run_clients(report: Report, shell: Workspace, name: str) -> None:
    for action, tool in tools.TOOLS.items():
        with report.check(f"{name}: {action}"):
            tool(user.in_new_home(shell))
    for title, browser in (("Firefox", browsers.firefox), ("Chromium", browsers.chromium)):
        with report.check(f"{name}: {title} runs a page that downloads and uploads"):
            browser(shell)


def check_enforced(report: Report, workspace: Workspace, kind: str, has_corpus: bool) -> None:
    shell = user.shell_of(workspace)
    silenced = [f"--silence={sid}" for sid in SILENCED if has_corpus]
    with deploy(workspace, kind, *silenced):
        with report.check(f"{kind}: an attack is blocked, with and without TLS"):
            path = SQL_PATH if has_corpus else "/?file=/etc/passwd"
            for scheme in ("https", "http"):
                url = f"{scheme}://{sites.MODERN}{path}"
                page = shell.run("curl", "-sS", "--globoff", "--write-out", "%{http_code}", url)
                require(page.endswith("403"), page)
        before = len(events(workspace, kind))
        run_clients(report, shell, kind)
    with report.check(f"{kind}: nothing is undecided, and no other rule matches"):
        logged = events(workspace, kind)
        undecided = [event for event in logged if "undecided" in str(event)]
        require(not undecided, undecided)
        require(not matches(logged[before:]), matches(logged[before:]))


def check_silenced(report: Report, workspace: Workspace, kind: str) -> None:
    name = f"{kind}, unsilenced"
    with deploy(workspace, name, "--policy", "alert"):
        run_clients(report, user.shell_of(workspace), name)
    with report.check(f"{name}: only the listed rules match, and nothing is undecided"):
        logged = events(workspace, name)
        for sid, message in sorted(matches(logged).items()):
            report.figure(f"{sid} matches: {message}")
        require(matches(logged).keys() <= SILENCED.keys(), matches(logged))
        undecided = [event for event in logged if "undecided" in str(event)]
        require(not undecided, undecided)


def check_fish(report: Report, workspace: Workspace) -> None:
    with report.check("fish gets the variables that sh does, and undoes them"):

        def variables(shell: str, script: str) -> set[str]:
            lines = workspace.run(shell, "-c", f"{script}; env", *arguments[shell]).splitlines()
            return {
                line
                for line in lines
                if not line.startswith(("_=", "PWD=", "SHLVL=", "USER=", "LC_CTYPE="))
            }

        arguments = {"sh": ["sh", user.STATE], "fish": [user.STATE]}
        apply = "bb-proxy env --shell fish --state $argv | source"
        undo = "bb-proxy env --shell fish --undo | source"
        expected = variables("sh", 'eval "$(bb-proxy env --state "$1")"')
        require(variables("fish", apply) == expected, variables("fish", apply) ^ expected)
        require(variables("fish", f"{apply}; {undo}") == variables("fish", "true"), "not undone")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--short", action="store_true", help="leave out the runs with no rule silenced"
    )
    is_short, report = parser.parse_args().short, Report()
    if corpus := os.environ.get("BB_CORPUS"):
        rules = Path(corpus).resolve() / "rules" / conformance.RULE_SETS[0]
        for sid, cause in SILENCED.items():
            print(f"silenced {sid}: {cause}")
    else:
        rules = browsing.RULES
        report.not_run("Emerging Threats", "BB_CORPUS is not set, so the sample rules are used")
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        workspace.set_up_network(sites.HOSTS)
        packages.publish(workspace, tools.SITE)
        browsers.set_up(workspace)
        workspace.run("bb-rules", "keygen")
        with sites.serve(workspace):
            for kind in KINDS:
                compile_rules(workspace, kind, rules)
                if not (workspace.folder / user.STATE).exists():
                    enrol(report, workspace)
                check_enforced(report, workspace, kind, bool(corpus))
                if corpus and not is_short:
                    check_silenced(report, workspace, kind)
        check_fish(report, workspace)
        with report.check("unenrol takes the authority out of every store"):
            workspace.run("bb-proxy", "unenrol", "--state", user.STATE)
            stores = browsers.stores_with_authority(workspace)
            require(not stores, stores)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
