"""The ways in which a file is sent, and what must become of it."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lab.browser import Browser
from lab.deployment import Deployment
from lab.origin import Sink
from lab.processes import wait_until
from lab.report import require
from lab.routes import Route

FORM = """<!DOCTYPE html>
<form method="post" action="/sink/kept" enctype="multipart/form-data" target="reply">
<input name="title" value="Minutes"><input type="file" name="file"></form>
<iframe name="reply"></iframe>
"""
SUBMIT = """new Promise(done => {
    document.querySelector("iframe").onload = () => done();
    document.forms[0].submit();
})"""

# It sends a file, and returns the bytes that the site should then have among its own.
Sender = Callable[[Path], bytes]


def url_of(route: Route, path: str = "/sink/kept") -> str:
    return f"{route.scheme}://{route.host}{path}"


def by_form(browser: Browser, route: Route) -> Sender:
    context = browser.call("Target.createBrowserContext", proxyServer=route.proxy)
    tab = browser.call("Target.createTarget", url=url_of(route, "/form.html"), **context)
    session = browser.call("Target.attachToTarget", flatten=True, **tab)["sessionId"]

    def evaluate(script: str) -> dict[str, Any]:
        reply = browser.call("Runtime.evaluate", session, expression=script, awaitPromise=True)
        return dict(reply["result"])

    def send(file: Path) -> bytes:
        find = "document.querySelector('iframe') && document.querySelector('[type=file]')"
        wait_until(lambda: "objectId" in evaluate(find), "the form")
        chooser = evaluate(find)["objectId"]
        browser.call("DOM.setFileInputFiles", session, files=[str(file)], objectId=chooser)
        evaluate(SUBMIT)
        return file.read_bytes()

    return send


def curl(deployment: Deployment, route: Route, *options: str | Path) -> None:
    proxy = ["--proxy", route.proxy, "--cacert", route.authority, "--max-time", "120"]
    deployment.workspace.attempt("curl", "-s", *proxy, *options, url_of(route))


def by_json(deployment: Deployment, route: Route) -> Sender:
    def send(file: Path) -> bytes:
        body = json.dumps(
            {"name": "minutes", "content": base64.b64encode(file.read_bytes()).decode()}
        )
        (deployment.workspace.folder / "body.json").write_text(body)
        curl(deployment, route, "--json", "@body.json")
        return body.encode()

    return send


def by_put(deployment: Deployment, route: Route) -> Sender:
    def send(file: Path) -> bytes:
        curl(deployment, route, "--http1.1", "-H", "Expect: 100-continue", "--upload-file", file)
        return file.read_bytes()

    return send


def findings(deployment: Deployment, seen: int) -> list[str]:
    """The alerts and anomalies on the lab's sites. Chromium tries to reach others too."""
    events = deployment.events()[seen:]
    own = (str(event) for event in events if event["event_type"] in ("alert", "anomaly"))
    return [event for event in own if ".test'" in event and "blindbox.classified" not in event]


def require_blocked(deployment: Deployment, send: Sender, file: Path) -> None:
    Sink.arrived.clear()
    seen = len(deployment.events())
    send(file)
    require(not Sink.arrived, f"{len(Sink.arrived)} bytes of {file} have arrived")
    found = findings(deployment, seen)
    require(found and all("'held'" in event for event in found), (found, file))


def require_intact(deployment: Deployment, send: Sender, file: Path) -> None:
    Sink.arrived.clear()
    seen = len(deployment.events())
    require(send(file) in Sink.arrived, f"{file} has not arrived whole")
    require(not findings(deployment, seen), (findings(deployment, seen), file))
