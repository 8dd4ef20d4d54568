"""HTTP/2 at both ends: windows, refused streams, and what an HTTP/1.1 site gets from it."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from h2.errors import ErrorCodes

from lab.http2 import Client, Http2Site, Response
from lab.report import Report, require
from lab.routes import BLIND, CHAIN, SPLIT, Rig, Route
from lab.scripted import Site

BODIES = {"small": b"order=17", "1 MB": random.Random(1).randbytes(1_000_000)}
# With no progress for this many seconds, every window on the way is taken to be full.
QUIET = 0.7


@contextmanager
def connect(rig: Rig, route: Route, port: int) -> Iterator[Client]:
    with rig.connect(route, port, "h2") as stream:
        yield Client(stream, f"{route.host}:{port}")


def post(rig: Rig, route: Route, port: int, target: str, body: bytes) -> Response:
    """Posts on a connection that has been used before."""
    with connect(rig, route, port) as client:
        require(client.request(b"GET", b"/").is_welcome, "the first request failed")
        return client.request(b"POST", target.encode(), body)


def require_others_work(client: Client) -> None:
    require(client.request(b"GET", b"/").is_welcome, "a download failed")
    require(client.request(b"POST", b"/", bytes(100_000)).is_welcome, "an upload failed")


def check_windows(report: Report, rig: Rig, route: Route, downloads: int) -> None:
    site = Http2Site()
    with (
        report.check(f"{route.name}: {downloads} paused downloads hang no other request"),
        rig.serve(site, route) as port,
        connect(rig, route, port) as client,
    ):
        streams = [client.begin(b"GET", b"/endless", is_whole=True) for _ in range(downloads)]
        paused = [client.responses[stream] for stream in streams]
        for response in paused:
            response.is_paused = True
        client.wait(lambda: all(each.body for each in paused), "each download to start", 60)
        client.wait(
            lambda: all(time.monotonic() > each.last_filled + QUIET for each in site.peers),
            "the site to be held back",
            60,
        )
        require_others_work(client)
        require(not any(each.is_over for each in paused), "a paused download was ended")

    with (
        report.check(f"{route.name}: a stalled upload hangs no other request"),
        rig.serve(Http2Site(), route) as port,
        connect(rig, route, port) as client,
    ):
        require_others_work(client)
        stream = client.begin(b"POST", b"/stalled", is_whole=False)
        client.endless.add(stream)
        client.flush()
        client.wait(lambda: time.monotonic() > client.last_filled + QUIET, "the stall", 60)
        require_others_work(client)
        require(not client.responses[stream].is_over, client.responses[stream])


def check_repeats(report: Report, rig: Rig, route: Route, refusals: list[str]) -> None:
    for refusal, (size, body) in product(refusals, BODIES.items()):
        site, target = Http2Site(), f"/{refusal}"
        with (
            report.check(f"{route.name}: a {size} POST that meets `{refusal}` arrives whole, once"),
            rig.serve(site, route) as port,
        ):
            response = post(rig, route, port, target, body)
            # With no chain, `split` passes frames on, so it is the program that repeats.
            if route == SPLIT and response.error == ErrorCodes.REFUSED_STREAM:
                response = post(rig, route, port, target, body)
            require(response.is_welcome and site.turned_away, response)
            require(site.bodies(target) == [body], [len(each) for each in site.bodies(target)])


def check_no_repeat(report: Report, rig: Rig, route: Route) -> None:
    with report.check(f"{route.name}: a POST that the site may have processed is not repeated"):
        for target in ("/reset", "/vanish", "/leave"):
            site = Http2Site()
            with rig.serve(site, route) as port:
                try:
                    response = post(rig, route, port, target, BODIES["small"])
                except (EOFError, ConnectionError):
                    response = Response()
                # This code would tell the program that it is safe to repeat.
                require(response.error != ErrorCodes.REFUSED_STREAM, (target, response))
                require(response.status != 200, (target, response))
                require(site.bodies(target) == [BODIES["small"]], (target, site.requests))


def check_split_passes_on(report: Report, rig: Rig) -> None:
    with (
        report.check("split: HTTP_1_1_REQUIRED reaches the program, which can then use HTTP/1.1"),
        rig.serve(Http2Site(), SPLIT) as port,
    ):
        response = post(rig, SPLIT, port, "/http1", BODIES["small"])
        require(response.error == ErrorCodes.HTTP_1_1_REQUIRED, response)
        rig.user(SPLIT).expect(200, "welcome", f"https://{SPLIT.host}:{port}/http1", "--http1.1")


def check_translation(report: Report, rig: Rig, route: Route) -> None:
    site = Site()
    with rig.serve(site, route) as port:
        for frame, body in {"HEADERS": None, "an empty DATA frame": b""}.items():
            name = f"{route.name}: an empty POST ended by {frame} has a length in HTTP/1.1"
            with report.check(name), connect(rig, route, port) as client:
                require(client.request(b"POST", b"/", body, has_length=False).is_welcome, frame)
                headers = site.requests[-1].headers
                require(headers.get(b"content-length") == b"0", headers)
                require(b"transfer-encoding" not in headers, headers)

        name = f"{route.name}: a GET's body reaches an HTTP/1.1 site, with a length or none"
        with report.check(name), connect(rig, route, port) as client:
            for has_length in (True, False):
                require(client.request(b"GET", b"/", b"query", has_length).is_welcome, has_length)
                require(site.requests[-1].body == b"query", (has_length, site.requests[-1]))


def check(report: Report, rig: Rig, is_short: bool) -> None:
    refusals = ["refuse", "goaway"] + ([] if is_short else ["refuse-late", "goaway-late"])
    for route in (BLIND, SPLIT, CHAIN):
        check_windows(report, rig, route, 4 if is_short else 12)
        check_no_repeat(report, rig, route)
    check_repeats(report, rig, BLIND, [*refusals, "http1"])
    check_repeats(report, rig, SPLIT, refusals)
    check_repeats(report, rig, CHAIN, [*refusals, "http1"])
    check_split_passes_on(report, rig)
    check_translation(report, rig, BLIND)
