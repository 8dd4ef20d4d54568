"""One Chromium that stays open, so that its own start is no part of a page's load time."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from websockets.sync.client import ClientConnection, connect

from .deployment import chromium_command
from .processes import Daemon, Workspace
from .report import require

TIMEOUT = 120

# When the page had loaded, in seconds, and the bytes of it and of all that it fetched.
TIMING = """new Promise(done => setTimeout(() => {
    const [page] = performance.getEntriesByType("navigation");
    const parts = [page, ...performance.getEntriesByType("resource")];
    const whole = parts.filter(part => part.responseStatus == 200);
    done([page.loadEventStart / 1000, whole.reduce((sum, part) => sum + part.decodedBodySize, 0)]);
}))"""


class Browser:
    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.calls = 0

    def load(self, url: str, proxy: str | None) -> tuple[float, int]:
        """Loads a page with no cache and no open connection. Gives its time and its bytes."""
        with self.tab(proxy) as session:
            # The tab's processes are still starting.
            time.sleep(1)
            self.navigate(session, url)
            seconds, size = self.evaluate(session, TIMING)
        return seconds, size

    @contextmanager
    def tab(self, proxy: str | None) -> Iterator[str]:
        """The session of a tab that shares nothing with any other."""
        options = {"proxyServer": proxy} if proxy else {}
        context = self.call("Target.createBrowserContext", **options)
        tab = self.call("Target.createTarget", url="about:blank", **context)
        session = self.call("Target.attachToTarget", flatten=True, **tab)["sessionId"]
        self.call("Page.enable", session)
        yield session
        self.call("Target.disposeBrowserContext", **context)

    def navigate(self, session: str, url: str) -> None:
        reply = self.call("Page.navigate", session, url=url)
        require("errorText" not in reply, reply)
        while self.receive().get("method") != "Page.loadEventFired":
            pass

    def evaluate(self, session: str, script: str) -> list[Any]:
        """The value of a script that gives a list."""
        reply = self.call(
            "Runtime.evaluate", session, expression=script, awaitPromise=True, returnByValue=True
        )
        return list(reply["result"]["value"])

    def call(self, method: str, session: str | None = None, **parameters: object) -> dict[str, Any]:
        self.calls += 1
        call = {"id": self.calls, "method": method, "params": parameters}
        self.socket.send(json.dumps(call | ({"sessionId": session} if session else {})))
        while (reply := self.receive()).get("id") != self.calls:
            pass
        require("result" in reply, reply)
        return dict(reply["result"])

    def receive(self) -> dict[str, Any]:
        return dict(json.loads(self.socket.recv(TIMEOUT)))


@contextmanager
def open_browser(workspace: Workspace) -> Iterator[Browser]:
    command = [*chromium_command(workspace), "--remote-debugging-port=0", "about:blank"]
    with Daemon(workspace, "chromium", "DevTools listening on", *command) as chromium:
        address = chromium.log().split("DevTools listening on ")[1].split()[0]
        with connect(address, proxy=None, ping_interval=None) as socket:
            yield Browser(socket)
