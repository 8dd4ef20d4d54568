"""What curl and Chromium make of a response, with as much of its body as they got."""

from dataclasses import dataclass

from .browser import Browser
from .processes import Workspace, wait_until
from .report import require
from .routes import TIMEOUT, Route

FETCH = """(async () => {
    let status = 0, body = "";
    try {
        const response = await fetch(%r, {signal: AbortSignal.timeout(%d)});
        status = response.status;
        for await (const part of response.body)
            for (const byte of part) body += String.fromCharCode(byte);
        return [status, body, ""];
    } catch (error) {
        return [status, body, error.name == "TimeoutError" ? "timed out" : String(error)];
    }
})()"""


@dataclass(frozen=True)
class Reading:
    status: int
    body: bytes
    error: str


class Curl:
    def __init__(self, workspace: Workspace, route: Route, port: int, *options: str) -> None:
        self.workspace = workspace
        self.site = f"{route.scheme}://{route.host}:{port}"
        self.options = ["--proxy", route.proxy, "--cacert", route.authority, *options]

    def read(self, *paths: str) -> list[Reading]:
        """Fetches them in turn, on one connection if it can."""
        files = [self.workspace.folder / f"body-{nth}" for nth in range(len(paths))]
        command = ["curl", "-s", "--max-time", str(TIMEOUT), *self.options]
        command += ["--write-out", "%{http_code} %{errormsg}\n"]
        for path, file in zip(paths, files, strict=True):
            file.write_bytes(b"")
            command += ["--output", str(file), self.site + path]
        lines = (
            line.partition(" ") for line in self.workspace.attempt(*command).stdout.split("\n")
        )
        return [
            Reading(int(status), file.read_bytes(), error)
            for file, (status, _, error) in zip(files, lines, strict=False)
        ]


class Tab:
    """A page of the site, with its own proxy and connections."""

    def __init__(self, browser: Browser, route: Route, port: int) -> None:
        self.browser = browser
        options = {"proxyServer": route.proxy} if route.proxy else {}
        context = browser.call("Target.createBrowserContext", None, **options)
        tab = browser.call("Target.createTarget", url="about:blank", **context)
        self.session = browser.call("Target.attachToTarget", flatten=True, **tab)["sessionId"]
        url = f"{route.scheme}://{route.host}:{port}/"
        reply = browser.call("Page.navigate", self.session, url=url)
        require("errorText" not in reply, reply)
        wait_until(lambda: self.evaluate("location.href") == url, url)

    def evaluate(self, script: str) -> object:
        options = {"expression": script, "awaitPromise": True, "returnByValue": True}
        return self.browser.call("Runtime.evaluate", self.session, **options)["result"].get("value")

    def read(self, *paths: str) -> list[Reading]:
        readings = []
        for path in paths:
            result = self.evaluate(FETCH % (path, TIMEOUT * 1000))
            assert isinstance(result, list)
            status, body, error = result
            readings.append(Reading(status, body.encode("latin-1"), error))
        return readings
