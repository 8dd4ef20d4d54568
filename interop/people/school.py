"""A school whose pupils and staff have different filters."""

import signal
from contextlib import ExitStack

from lab.processes import Workspace, wait_until
from lab.report import Report, require
from manual.pages import blocks, following, fresh

from . import looks
from .campus import SAFE_SITES, SITES, Person, events, invitation, save_files

LISTS = {
    "adult/domains": "adult.example",
    "adult/usage": "black",
    "gambling/domains": "casino.example",
    "games/domains": "play.example\nchess.example",
    "shopping/domains": "example.com",
    "liste_blanche/domains": "homework.example",
    "liste_blanche/usage": "white",
}


def pack(gateway: Workspace, lists: dict[str, str]) -> None:
    for name, text in lists.items():
        (path := gateway.folder / "blacklists" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    gateway.run("tar", "czf", "blacklists.tar.gz", "blacklists")


def check(report: Report, outer: Workspace) -> None:
    gateway = fresh(outer, "school")
    save_files(gateway, "docs/filtering.md")
    pack(gateway, LISTS)
    with ExitStack() as stack:
        middlebox, *_ = stack.enter_context(following(gateway, *blocks("docs/filtering.md")[0]))
        files = [invitation(gateway, "alan"), invitation(gateway, "barbara")]
        pupil, teacher, guest = (
            Person(stack, gateway, file) for file in (*files, gateway.folder / "enrolment.toml")
        )

        with report.check("school: each group has its categories, and pupils their exception"):
            for site, statuses in {
                "adult.example": [403, 403, 403],
                "play.example": [403, 200, 403],
                "chess.example": [200, 200, 403],
                "homework.example": [200, 200, 200],
                "example.com": [200, 200, 200],
            }.items():
                for person, status in zip((pupil, teacher, guest), statuses, strict=True):
                    person.expect(status, "", f"https://{site}")
                    person.expect(status, "", f"http://{site}")
            pupil.expect(403, "rules", "https://chess.example/.git/config")
            pupil.expect(403, '"games"', "https://example.com", "-H", "Host: play.example")
            metadata = [each["alert"]["metadata"] for each in events(gateway) if "alert" in each]
            wanted = {"blindbox_user": ["alan"], "blindbox_category": ["games"]}
            require(any(wanted.items() <= each.items() for each in metadata), metadata)

        with report.check("school: only staff reach a search engine's unfiltered address"):
            for site in ("https://www.google.com", "https://www.youtube.com"):
                teacher.expect(200, SITES, site)
                for person in (pupil, guest):
                    person.expect(200, SAFE_SITES, site)
                    for way in (SITES, "example.com"):
                        person.expect(403, "cannot open", site, "--connect-to", f"::{way}:")

        with report.check("school: the block page has the school's words, on any screen"):
            pages = {
                "blocked-by-list": ("https://play.example/", "Blocked by Hillside School"),
                "blocked-by-policy": (f"http://{SITES}/", "the IT office, room 12"),
            }
            looks.check(pupil, pages)

        with report.check("school: a reload applies a new list and a silence, with no new bundle"):
            pack(gateway, {"games/domains": "example.com"})
            with (gateway.folder / "classifier.conf").open("a") as classifier:
                classifier.write("silence category:adult user=barbara\n")
            with middlebox.expecting_log("reloaded"):
                middlebox.process.send_signal(signal.SIGHUP)
            wait_until(lambda: not pupil.gets("https://example.com"), "the new list")
            pupil.expect(200, "welcome", "https://play.example")
            teacher.expect(200, "welcome", "https://adult.example")
            pupil.expect(403, '"adult"', "https://adult.example")
