"""Each mode's speed beside sslsplit, mitmproxy and HAProxy, which inspect nothing."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from checks.lists import watermarks
from lab import line, origin
from lab.browser import open_browser
from lab.deployment import trust_in_chromium
from lab.processes import Workspace
from lab.report import Report
from speed import attested, contestants, growth, keys, modes, plots, public, site
from speed.contestants import Contestant
from speed.races import Effort, Track, megabits
from speed.targets import Scores

TARGET = Path(__file__).resolve().parents[2] / "target"
WHOLE = Effort(rounds=5, passes=10, small_requests=8000, connections=50, video_len=10**9)
SHORT = Effort(rounds=1, passes=1, small_requests=500, connections=10, video_len=2 * 10**8)
RACES = ["loops", "prepare", "text", "media", "requests", "connect", "pages", "growth"]
RACES += ["keywords", "public", "modes", "chain", "keys", "attested"]
NEAR, FAR, PUBLIC = "BlindBox, near", "BlindBox, far and lean", "BlindBox, far and public"


def race_pages(track: Track, workspace: Workspace, proxies: dict[str, Contestant]) -> None:
    for authority in ("site-ca.pem", *(proxy.authority for proxy in proxies.values())):
        trust_in_chromium(workspace, authority)
    with open_browser(workspace) as browser:
        pages = {
            page: track.pages(browser, page, {"direct": None, **proxies}) for page in site.PAGES
        }
    times = pages["bundled"]
    track.scores.add("page_near", times[NEAR], times["direct"], "s")
    track.scores.add("page_far", times[FAR], times["direct"], "s")
    track.scores.add("public_page_far", pages["split"][PUBLIC], pages["split"]["direct"], "s")
    plots.page_load(TARGET / "page-load.svg", pages)


def run(
    scores: Scores, workspace: Workspace, corpus: Path, effort: Effort, races: list[str]
) -> None:
    all_rules, few_rules = site.rules(corpus, is_whole=True), site.rules(corpus, is_whole=False)
    rules, report = all_rules if effort is WHOLE else few_rules, scores.report
    workspace.set_up_network(site.HOSTS)
    origin.make_certificates(workspace, *site.HOSTS)
    workspace.run("bb-rules", "keygen")
    workspace.run("bb-mbox", "make-ca")
    track = Track(scores, effort, site.write(workspace.folder / "www", corpus, effort.video_len))

    with ExitStack() as stack:
        start = stack.enter_context
        enter = start(line.far_network(workspace))
        start(site.nginx(workspace, site.FAR, *enter))
        nginx = start(site.nginx(workspace, site.NEAR))
        as_lean = ["--rules", str(rules), "--preset", "lean"]
        as_public = ["--public-rules", str(rules)]
        ours = start(contestants.blindbox(workspace, nginx, "default", "--rules", rules))
        lean = start(contestants.blindbox(workspace, nginx, "lean", *as_lean))
        mitmproxy = start(contestants.mitmproxy(workspace, nginx))
        sslsplit = start(contestants.sslsplit(workspace, nginx))
        direct = contestants.direct(workspace, nginx)
        peers = [mitmproxy, sslsplit, direct]
        for contestant in (ours, lean, *peers):
            contestant.load("/small.json")

        def prepare() -> None:
            with contestants.blindbox(
                workspace, nginx, "setting-up", "--rules", rules, enter=enter
            ) as far:
                track.prepare(far)

        def pages() -> None:
            shallow = [*as_lean, "--response-depth", "100kB"]
            with (
                contestants.blindbox(workspace, nginx, "behind", *shallow, enter=enter) as far,
                contestants.blindbox(workspace, nginx, "afar", *as_public, enter=enter) as afar,
            ):
                # A browser would be shown the preparation's progress in place of the page.
                for behind in (far, afar):
                    behind.load("/small.json")
                proxies = {"mitmproxy": mitmproxy, NEAR: ours, FAR: far, PUBLIC: afar}
                race_pages(track, workspace, proxies)
                far.require_inspected()
                afar.require_inspected()

        def public_rules() -> None:
            with contestants.blindbox(workspace, nginx, "public", *as_public) as reporting:
                reporting.load("/small.json")
                public.race(track, reporting, mitmproxy, sslsplit)
                reporting.require_inspected()

        def keywords() -> None:
            (workspace.folder / "marks.txt").write_text("\n".join(watermarks(100)))
            as_keywords = ["--keywords", "marks.txt"]
            with contestants.blindbox(workspace, nginx, "keywords", *as_keywords) as marked:
                marked.load("/small.json")
                text, theirs = track.race("text", [marked, mitmproxy], *track.text_options())
                scores.add("keywords_text", megabits(text), megabits(theirs), "Mbit/s")
                marked.require_inspected()

        def rule_counts() -> None:
            counts = [1000, 3000, 10_000, 17_000, sys.maxsize] if effort is WHOLE else [300, 1000]
            costs = growth.measure(track, workspace, nginx, all_rules, counts)
            plots.rule_count(TARGET / "rule-count.svg", costs)

        def chain() -> None:
            trust_in_chromium(workspace, "split-ca.pem")
            with open_browser(workspace) as browser:
                times = modes.chain_latency(track, nginx, browser, 10 if effort is WHOLE else 1)
            plots.chain_latency(TARGET / "chain-latency.svg", times)

        starts: dict[str, Callable[[], None]] = {
            "loops": lambda: track.inner_loops(ours),
            "prepare": prepare,
            "text": lambda: track.text([ours, lean, *peers]),
            "media": lambda: track.media([ours, *peers]),
            "requests": lambda: track.requests([ours, *peers]),
            "connect": lambda: track.connect([ours, *peers]),
            "pages": pages,
            "growth": rule_counts,
            "keywords": keywords,
            "public": public_rules,
            "modes": lambda: modes.race(track, nginx, mitmproxy, sslsplit),
            "chain": chain,
            "keys": lambda: keys.race(track, workspace, rules, mitmproxy),
            "attested": lambda: attested.race(track, workspace, few_rules),
        }
        for name in races:
            with report.check(f"{name}: the race ran, and every response came whole"):
                starts[name]()
        with report.check("BlindBox decided every message"):
            ours.require_inspected()
            lean.require_inspected()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="one small round, with fewer rules")
    parser.add_argument("--only", nargs="+", choices=RACES, default=RACES, help="these races")
    arguments, report = parser.parse_args(), Report()
    if not (corpus := os.environ.get("BB_CORPUS")):
        report.not_run("the races", "BB_CORPUS is not set")
        return report.finish()
    is_whole = not arguments.short and arguments.only == RACES
    scores, effort = Scores(report, is_whole), SHORT if arguments.short else WHOLE
    with tempfile.TemporaryDirectory() as folder:
        run(scores, Workspace(Path(folder)), Path(corpus).resolve(), effort, arguments.only)
    scores.finish(TARGET / ("speed.json" if is_whole else "speed-partial.json"))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
