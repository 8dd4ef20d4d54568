"""Targets and hosts that browsers and curl send, though the RFCs allow none of them."""

import ssl
from contextlib import suppress
from http.client import HTTPResponse
from itertools import product

from lab import pki
from lab.http2 import Client, Http2Site
from lab.report import Report, require
from lab.routes import BLIND, CLEARTEXT, HYPHENATED, SPLIT, Rig, Route
from lab.scripted import WELCOME, Site

TARGETS = [
    b"/find?name=\"Ada\"&nick='ada'",
    b'/"quoted"/page',
    b"/<b>/x?tag=<i>",
    b"/`id`?run=`date`",
    b"/caf\xe9?town=M\xfcnchen\xff",
    "/naïve?price=5€".encode(),
    # What a proxy might use as its own escapes, or might tidy.
    b'/%22"%3c<%E9\xe9%25%2522?%60`%%zz',
    b"//a/../b/./c\\d?",
]
HANDSHAKES = ["TLS 1.3", "TLS 1.2", "a HelloRetryRequest"]


def get_http1(rig: Rig, route: Route, port: int, target: bytes) -> bytes:
    authority = f"{route.host}:{port}".encode()
    prefix = b"http://" + authority if route.scheme == "http" else b""
    with rig.connect(route, port, "http/1.1") as stream, suppress(ConnectionError):
        stream.sendall(b"GET %b HTTP/1.1\r\nHost: %b\r\n\r\n" % (prefix + target, authority))
        response = HTTPResponse(stream)
        response.begin()
        return response.read()
    return b""


def get_http2(rig: Rig, route: Route, port: int, target: bytes) -> bytes:
    with rig.connect(route, port, "h2") as stream:
        return Client(stream, f"{route.host}:{port}").request(b"GET", target).body


def check_targets(report: Report, rig: Rig) -> None:
    for route, get, site, versions in (
        (BLIND, get_http1, Site(), "HTTP/1.1 to HTTP/1.1"),
        (BLIND, get_http1, Http2Site(), "HTTP/1.1 to a site with both"),
        (BLIND, get_http2, Site(), "HTTP/2 to HTTP/1.1"),
        (BLIND, get_http2, Http2Site(), "HTTP/2 to HTTP/2"),
        (CLEARTEXT, get_http1, Site(), "HTTP/1.1 to HTTP/1.1"),
        (SPLIT, get_http1, Site(), "HTTP/1.1 to HTTP/1.1"),
        (SPLIT, get_http2, Http2Site(), "HTTP/2 to HTTP/2"),
    ):
        name = f"{route.name}: targets arrive byte for byte, from {versions}"
        with report.check(name), rig.serve(site, route) as port:
            failed = [each for each in TARGETS if get(rig, route, port, each) != WELCOME]
            arrived = [request.target for request in site.requests]
            require(not failed and arrived == TARGETS, f"failed: {failed}; arrived: {arrived}")


def restrict(tls: ssl.SSLContext, handshake: str) -> ssl.SSLContext:
    if handshake == "TLS 1.2":
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
    elif handshake == "a HelloRetryRequest":
        # No client's first hello has a share for this group.
        tls.set_ecdh_curve("secp384r1")
    return tls


def check_host(rig: Rig, route: Route, handshake: str, host: str) -> None:
    site, tls = Site(), restrict(rig.site_tls(), handshake)
    names: list[str | None] = []
    tls.sni_callback = lambda _socket, name, _context: names.append(name)
    with site.serve(tls) as port:
        rig.user(route).expect(200, "welcome", f"https://{host}:{port}/")
    require(set(names) == {host}, names)
    require(site.requests[0].headers[b"host"] == f"{host}:{port}".encode(), site.requests)

    # A verifier that is given a stand-in for the name must not accept that stand-in.
    near = [host.replace("-", letter) for letter in ("", "_", "0", "a", "x", "z")]
    for wrong in (
        pki.issue("near", rig.authority, "*.elsewhere.test", "web.test", *near),
        pki.issue("untrusted", None, "*.web.test"),
    ):
        site = Site()
        with site.serve(restrict(rig.site_tls(wrong), handshake)) as port:
            reply = rig.user(route).fetch(f"https://{host}:{port}/")
        require("certificate" in reply and not site.requests, (host, wrong.certificate, reply))


def check_hosts(report: Report, rig: Rig) -> None:
    for route, handshake in product((BLIND, SPLIT), HANDSHAKES):
        name = f"{route.name}: a label's edge can be a hyphen, with {handshake}"
        with report.check(f"{name}; a wrong certificate fails"):
            for host in HYPHENATED:
                check_host(rig, route, handshake, host)
    name = "cleartext: a label's edge can be a hyphen"
    with report.check(name), Site().serve(None) as port:
        for host in HYPHENATED:
            rig.user(CLEARTEXT).expect(200, "welcome", f"http://{host}:{port}/")
