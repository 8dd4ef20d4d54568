"""One gateway that serves every mode, and its users."""

from dataclasses import dataclass
from typing import Any

from lab import functions, origin
from lab.deployment import chromium_command
from lab.operating import Middlebox, User, variable
from lab.processes import Workspace
from lab.report import require

GATEWAY = "127.0.0.1:8440"
WEB, BARE, BANK, MOVED, SHOP = (f"{name}.test" for name in ("web", "bare", "bank", "moved", "shop"))
NAMES = (WEB, BARE, BANK, MOVED, SHOP)
# The site has a certificate for this name, which the gateway cannot resolve.
OUTSIDE = "outside.test"
HOSTS = origin.HOSTS | dict.fromkeys(NAMES, origin.HOSTS[origin.SOLO])

FUNCTIONS = f"""
function cache proxy 127.0.0.1:{functions.CACHE}
function filter proxy 127.0.0.1:{functions.FILTER}
function shrink proxy 127.0.0.1:{functions.OPTIMISER} changes_content=yes
function scanner icap icap://127.0.0.1:{functions.SCANNER}/avscan
function sensor tap sensor.pcapng
"""

POLICY = f"""
labels labels.conf
chain web cache filter shrink scanner sensor

blind via=link
metadata list=banks.txt tap=sensor
metadata after=label:shop for=1h
split chain=web after=alert:21 for=3s
metadata name={MOVED}
split chain=web name={WEB}
split
"""


@dataclass
class Rig:
    host: Workspace
    box: Middlebox

    @property
    def user(self) -> User:
        """Trusts only the gateway's authority, so it gets only what is split."""
        return User(self.host, "--proxy", GATEWAY, "--cacert", "split-ca.pem")

    @property
    def wary(self) -> User:
        """Trusts only the sites' own."""
        return User(self.host, "--proxy", GATEWAY, "--cacert", "site-ca.pem")

    def steer(self, classifier: str = FUNCTIONS + POLICY) -> None:
        (self.host.folder / "classifier.conf").write_text(classifier)
        require("INFO reloaded" in self.box.reload(), self.box.log())

    def chromium(self, url: str, *options: str) -> str:
        """The page, or else why it did not load."""
        flags = [f"--proxy-server={GATEWAY}", "--dump-dom", *options]
        done = self.host.attempt(*chromium_command(self.host), *flags, url)
        return done.stdout or done.stderr

    def events(self, kind: str, name: str) -> list[dict[str, Any]]:
        of_kind = (each for each in self.box.events() if each["event_type"] == kind)
        return [each for each in of_kind if variable(each, "host") == name]
