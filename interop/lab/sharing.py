"""The parties of the shared-keys mode: middleboxes with credentials, and a user's agent."""

import json
from typing import Any

from . import router
from .operating import Middlebox, User
from .processes import Argument, Daemon, Workspace


class Forwarder(Middlebox):
    """An inline `bb-mbox` with a key and a credential of its own."""

    def __init__(
        self, host: Workspace, name: str, attributes: str, classifier: str, **settings: object
    ) -> None:
        self.classifier = host.folder / f"{name}.classifier"
        self.classifier.write_text(classifier)
        issue = ["issue", name, "--attributes", attributes, "--out", f"{name}.credential"]
        host.run("bb-rules", *issue, "--middlebox", f"{name}-keys/middlebox.pub")
        own = {"key": f"{name}-keys/middlebox.key", "credential": f"{name}.credential"}
        own |= {"inline": router.CLIENTS_INTERFACE, "classifier": self.classifier.name}
        common = {"admin": "127.0.0.1:9440", "allow_destinations": router.DESTINATIONS}
        super().__init__(host, name, **own | common | settings)

    def steer(self, classifier: str, **changes: object) -> None:
        self.classifier.write_text(classifier)
        logged = self.reload(**changes)
        assert "INFO reloaded" in logged, logged


def ngtcp2_server(host: Workspace, port: int, *options: str) -> Daemon:
    files = [router.SERVER[4], str(port), "site.key", "site.pem"]
    return Daemon(
        host, f"ngtcp2-{port}", port, "gtlsserver", "--htdocs=www", *options, *files, is_udp=True
    )


def make_keys(host: Workspace, names: list[str], *compiling: Argument) -> None:
    """An authority, and one bundle for all these middleboxes."""
    host.run("bb-rules", "make-authority")
    host.run("bb-rules", "keygen", "--only", "signing", "--out", "sharing")
    for name in names:
        host.run("bb-rules", "keygen", "--only", "middlebox", "--out", f"{name}-keys")
    keys = [f"--middlebox={name}-keys/middlebox.pub" for name in names]
    host.run("bb-rules", "compile", "--key", "sharing/signing.key", *keys, *compiling)


class Agent(Daemon):
    """A `bb-proxy agent`. Programs that are run on `host` log their keys to its pipe."""

    def __init__(self, host: Workspace, name: str, *options: Argument) -> None:
        self.name = name
        self.host = host.with_environment(SSLKEYLOGFILE=str(host.folder / name / "keylog"))
        self.user = User(self.host, "--cacert", "site-ca.pem", "--max-time", "20")
        command = ["bb-proxy", "agent", "--state", name, *options]
        super().__init__(host, name, "agent listening on", *command)

    def tell(self, *words: str) -> str:
        return self.workspace.run("bb-proxy", *words, "--state", self.name)

    def allow_only(self, *permission: str) -> None:
        self.tell("revoke", "--all")
        self.tell("allow", *permission)

    def shared(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.tell("shared", "--json").splitlines()]
