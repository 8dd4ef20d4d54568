"""BlindBox's programs, run as the README says, with curl and Chromium as their users."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import origin
from .processes import Argument, Daemon, Workspace
from .report import require

PROXY = "127.0.0.1:8480"
PROXY_CA = "proxy/ca.pem"
SITES = {"solo": f"https://{origin.SOLO}", "paired": f"https://{origin.PAIRED}"}


@dataclass
class Deployment:
    workspace: Workspace
    middlebox: Daemon
    proxy: Daemon
    front: Daemon

    @property
    def daemons(self) -> list[Daemon]:
        return [self.middlebox, self.proxy, self.front]

    def events(self) -> list[dict[str, Any]]:
        lines = (self.workspace.folder / "eve.json").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def preparations(self) -> int:
        return self.middlebox.log().count("INFO prepared")

    def curl(self, url: str, *options: Argument) -> subprocess.CompletedProcess[str]:
        """The body, then the status on a line of its own."""
        common = ["-sS", "--globoff", "--max-time", "500", "--write-out", "\n%{http_code}"]
        proxy = ["--proxy", f"http://{PROXY}", "--cacert", PROXY_CA]
        return self.workspace.attempt("curl", *common, *proxy, *options, url)

    def expect(self, status: int, text: str, url: str, *options: Argument) -> None:
        done = self.curl(url, *options)
        is_right = done.stdout.endswith(f"\n{status}") and text in done.stdout
        require(done.returncode == 0 and is_right, (url, options, done.stdout + done.stderr))

    def chromium(self, url: str, *options: str) -> str:
        """The page's DOM once it has loaded; see `origin.HOLD`."""
        origin.page_is_done.clear()
        flags = [f"--proxy-server={PROXY}", "--dump-dom", *options]
        return self.workspace.run(*chromium_command(self.workspace), *flags, url)


def chromium_command(workspace: Workspace) -> list[str]:
    """A headless Chromium with a new profile."""
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    return ["chromium", *flags, f"--user-data-dir={tempfile.mkdtemp(dir=workspace.folder)}"]


@contextmanager
def deploy(
    workspace: Workspace, *middlebox_options: Argument, privacy: str = "exact-match"
) -> Iterator[Deployment]:
    """Runs the three programs on `rules.bundle`, and has Chromium trust the proxy."""
    commands: dict[str, list[Argument]] = {
        "mbox": ["bb-mbox", "run", "--eve", "eve.json", "--paired", origin.PAIRED],
        "proxy": ["bb-proxy", "run", "--trust", "signing.pub", "--origin-ca", "site-ca.pem"],
        "front": ["bb-proxy", "serve", "--trust", "signing.pub"],
    }
    commands["mbox"] += middlebox_options
    commands["proxy"] += ["--pin-paired", origin.PAIRED, "--privacy", privacy]
    commands["proxy"] += ["--inspect-loopback", "--prepare-on-demand"]
    commands["front"] += ["--listen", f"{origin.HOSTS[origin.PAIRED]}:443"]
    commands["front"] += ["--cert", "site.pem", "--key", "site.key"]
    commands["front"] += ["--backend", f"{origin.SOLO}:443"]
    commands["front"] += ["--backend-tls", "--backend-ca", "site-ca.pem", "--backend-http2"]
    commands["front"] += ["--privacy", privacy]
    # Or the last deployment's bundle would have its grace period.
    (workspace.folder / "mbox/current.bundle").unlink(missing_ok=True)
    with ExitStack() as stack:
        daemons = [
            stack.enter_context(Daemon(workspace, name, "listening on", *command, "--state", name))
            for name, command in commands.items()
        ]
        trust_in_chromium(workspace, PROXY_CA)
        yield Deployment(workspace, *daemons)


def trust_in_chromium(workspace: Workspace, authority: str) -> None:
    database = Path(".pki/nssdb")
    certutil = ["certutil", "-d", f"sql:{database}"]
    if not (workspace.folder / database).exists():
        (workspace.folder / database).mkdir(parents=True)
        workspace.run(*certutil, "-N", "--empty-password")
    workspace.run(*certutil, "-A", "-t", "C,,", "-n", authority, "-i", authority)
