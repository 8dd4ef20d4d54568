"""Firefox and Chromium, which trust the proxy only through `bb-proxy enrol --trust-ca`."""

import re
from pathlib import Path

from lab.deployment import chromium_command
from lab.processes import Daemon, Workspace, wait_until
from lab.report import require

from .packages import TEXT, write
from .sites import MODERN, Application

PAGE = """<!DOCTYPE html>
<html lang="en">
<title>Greetings</title>
<link rel="stylesheet" href="page.css">
<h1>Greetings</h1>
<script src="page.js"></script>
</html>
"""
# It sends back what it has downloaded, which shows that the page ran and was whole.
SCRIPT = """addEventListener("load", async () => {
    const text = await (await fetch("greetings.txt", {cache: "no-store"})).text();
    const color = getComputedStyle(document.querySelector("h1")).color;
    await fetch("upload/page", {method: "POST", body: color + text});
});
"""
URL = f"https://{MODERN}/page.html"
PROFILE = "lab"
# A profile is made in each, though only Debian's Firefox is run.
OTHER_PLACES = ["snap/firefox/common/.mozilla", ".var/app/org.mozilla.firefox/.mozilla"]


def set_up(workspace: Workspace) -> None:
    """Writes the page, and makes the Firefox profiles that a user would have."""
    write(workspace.folder / "www/page.html", PAGE)
    write(workspace.folder / "www/page.js", SCRIPT)
    write(workspace.folder / "www/page.css", "h1 { color: rgb(1, 2, 3) }\n")
    workspace.run("firefox-esr", "--headless", "-CreateProfile", PROFILE)
    for place in OTHER_PLACES:
        folder = workspace.folder / place / "firefox"
        write(folder / "profiles.ini", "[Profile0]\nName=default\nIsRelative=1\nPath=a.default\n")
        (folder / "a.default").mkdir()


def stores_with_authority(workspace: Workspace) -> list[Path]:
    def has_authority(store: Path) -> bool:
        listed = workspace.run("certutil", "-d", f"sql:{store}", "-L")
        return bool(re.search(r"^BlindBox \w+ +C,,", listed, re.M))

    stores = (database.parent for database in workspace.folder.rglob("cert9.db"))
    return list(filter(has_authority, stores))


def load_page(shell: Workspace, name: str, *command: str) -> None:
    Application.uploads.clear()
    with Daemon(shell, name, "", *command, URL):
        wait_until(lambda: "/upload/page" in Application.uploads, f"the page in {name}", 120)
    require(Application.uploads["/upload/page"].decode() == f"rgb(1, 2, 3){TEXT}", "other text")


def firefox(shell: Workspace) -> None:
    load_page(shell, "firefox", "firefox-esr", "--headless", "--no-remote", "-P", PROFILE)


def chromium(shell: Workspace) -> None:
    load_page(shell, "chromium", *chromium_command(shell), "--remote-debugging-port=0")
