"""Sites' certificates as a browser treats them, and the pages for TLS that cannot work."""

import ssl
import time
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from lab import pki, scripted
from lab.renegotiation import RenegotiatingSite
from lab.report import Report, require
from lab.routes import BLIND, CHAINED, DIRECT, OTHER, OUTSIDE, SPLIT, WWW, Rig, Route
from lab.scripted import Reply, Site, tidy

# A page that takes longer has waited for some timeout.
AT_ONCE = 4
VERSIONS = {"TLS 1.3": ssl.TLSVersion.TLSv1_3, "TLS 1.2": ssl.TLSVersion.TLSv1_2}


@dataclass
class Credentials:
    """What the programs must be given when they start."""

    self_signed: dict[str, pki.Identity]
    # For each format of a list, its authority and the certificate that it names.
    revoked: dict[str, tuple[pki.Identity, pki.Identity]]
    clients: dict[str, pki.Identity]
    shared_settings: dict[str, list[str]]
    proxy_options: list[str]


def write_credentials(folder: Path, authority: pki.Identity) -> Credentials:
    self_signed = {
        "leaf": pki.issue("leaf", None, WWW),
        # As `openssl req -x509` makes it.
        "authority": pki.issue("authority", None, WWW, is_authority=True),
        "expired leaf": pki.issue("old leaf", None, WWW, is_expired=True),
        "expired authority": pki.issue("old one", None, WWW, is_authority=True, is_expired=True),
    }
    trusted = list(self_signed.values())
    revoked = {}
    for name, encoding in {"PEM": Encoding.PEM, "DER": Encoding.DER}.items():
        issuer = pki.issue(f"{name} authority", None, is_authority=True)
        leaf = pki.issue("revoked", issuer, WWW)
        (folder / f"{name}.crl").write_bytes(issuer.revoke(leaf, encoding))
        revoked[name] = issuer, leaf
        trusted.append(issuer)
    (folder / "trusted.pem").write_bytes(b"".join(each.pem for each in trusted))

    clients = {host: pki.issue(f"user of {host}", authority) for host in (OTHER, CHAINED)}
    (folder / "client.pem").write_bytes(clients[CHAINED].pem)
    (folder / "client.key").write_bytes(clients[CHAINED].key_pem)
    files = {OTHER: clients[OTHER].save(folder), CHAINED: "client.pem,client.key"}
    options = [f"--client-certificate={host}={file}" for host, file in files.items()]
    shared = {"origin_ca": ["trusted.pem"], "origin_crl": [f"{name}.crl" for name in revoked]}
    return Credentials(self_signed, revoked, clients, shared, options)


def expect_accepted(rig: Rig, route: Route, identity: pki.Identity) -> None:
    with Site().serve(rig.site_tls(identity)) as port:
        rig.user(route).expect(200, "welcome", f"https://{WWW}:{port}/")


def expect_refused(rig: Rig, route: Route, identity: pki.Identity, host: str = WWW) -> None:
    site = Site()
    with site.serve(rig.site_tls(identity)) as port:
        reply = rig.user(route).fetch(f"https://{host}:{port}/")
    require("certificate" in reply and not site.requests, (identity.certificate, reply))


def check_issuers(report: Report, rig: Rig, route: Route) -> None:
    store = Site()

    def orphan(url: str, root: pki.Identity | None = rig.authority) -> pki.Identity:
        """A leaf whose issuer is only at this address."""
        issuer = pki.issue(f"issuer {len(store.replies)} for {route.name}", root, is_authority=True)
        content = issuer.certificate.public_bytes(Encoding.DER)
        if url.endswith(".p7c"):
            content = pkcs7.serialize_certificates([issuer.certificate], Encoding.DER)
        store.replies[b"/" + url.rpartition("/")[2].encode()] = tidy(content)
        return pki.issue("orphan", issuer, WWW, issuer_url=url)

    with store.serve(None) as port:
        for form, file in {"DER": "issuer.cer", "PKCS #7": "issuer.p7c"}.items():
            with report.check(f"{route.name}: a missing intermediate is fetched, as {form}"):
                expect_accepted(rig, route, orphan(f"http://{OTHER}:{port}/{file}"))

        with report.check(f"{route.name}: a fetched certificate is not trusted as a root"):
            expect_refused(rig, route, orphan(f"http://{OTHER}:{port}/root.cer", root=None))

        with report.check(f"{route.name}: no issuer is fetched outside `allow_destinations`"):
            for host in (OUTSIDE, scripted.ADDRESS):
                expect_refused(rig, route, orphan(f"http://{host}:{port}/hidden.cer"))
            leaf = orphan(f"http://{OTHER}:{port}/moved.cer")
            store.replies[b"/hidden.cer"] = store.replies[b"/moved.cer"]
            head = f"HTTP/1.1 302 Found\r\nLocation: http://{OUTSIDE}:{port}/hidden.cer\r\n"
            store.replies[b"/moved.cer"] = Reply(f"{head}Content-Length: 0\r\n\r\n".encode())
            expect_refused(rig, route, leaf)
            require(store.bodies("/moved.cer") and not store.bodies("/hidden.cer"), store.requests)


def check_trust(report: Report, rig: Rig, route: Route, credentials: Credentials) -> None:
    for kind in ("leaf", "authority"):
        name = f"{route.name}: a trusted self-signed {kind} works"
        with report.check(f"{name}, but not expired, for another name or with another key"):
            expect_accepted(rig, route, credentials.self_signed[kind])
            expect_refused(rig, route, credentials.self_signed[f"expired {kind}"])
            expect_refused(rig, route, credentials.self_signed[kind], host=OTHER)
            expect_refused(rig, route, pki.issue(kind, None, WWW))

    for form, (issuer, leaf) in credentials.revoked.items():
        with report.check(f"{route.name}: a {form} revocation list refuses only what it names"):
            expect_refused(rig, route, leaf)
            expect_accepted(rig, route, pki.issue("in good standing", issuer, WWW))


def asking_tls(rig: Rig, version: ssl.TLSVersion, mode: ssl.VerifyMode) -> ssl.SSLContext:
    tls = rig.site_tls()
    tls.maximum_version = version
    tls.verify_mode = mode
    tls.load_verify_locations(cadata=rig.authority.pem.decode())
    return tls


def check_client_certificates(report: Report, rig: Rig, credentials: Credentials) -> None:
    for name, version in VERSIONS.items():
        site = Site()
        with (
            report.check(f"blind: a client certificate is shown to its host only, in {name}"),
            site.serve(asking_tls(rig, version, ssl.CERT_OPTIONAL)) as port,
        ):
            for host in (OTHER, WWW, CHAINED, WWW):
                site.client_certificates.clear()
                rig.user(BLIND).expect(200, "welcome", f"https://{host}:{port}/")
                own = credentials.clients.get(host)
                expected = {own.certificate.public_bytes(Encoding.DER)} if own else set()
                require(set(site.client_certificates) == expected, host)


def expect_advice(rig: Rig, route: Route, url: str, cause: str) -> None:
    for version in ("--http1.1", "--http2"):
        start = time.monotonic()
        reply = rig.user(route).fetch(url, version)
        # Every such page of the proxy has this sentence, so it names no cause.
        text = reply.replace("A client certificate is given with", "")
        require(cause in text and "pass_through" in text, (version, reply))
        require(time.monotonic() - start < AT_ONCE, f"{version} waited for the page")


def check_unsupported(report: Report, rig: Rig, route: Route) -> None:
    advice = "gets a page with the cause and `pass_through`"
    tls = rig.site_tls()
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("ECDHE-ECDSA-AES128-SHA:ECDHE-ECDSA-AES256-SHA384")
    with report.check(f"{route.name}: a site with only CBC {advice}"), Site().serve(tls) as port:
        expect_advice(rig, route, f"https://{WWW}:{port}/", "CBC")

    for name, version in VERSIONS.items():
        with (
            report.check(f"{route.name}: a {name} site that needs a client certificate {advice}"),
            Site().serve(asking_tls(rig, version, ssl.CERT_REQUIRED)) as port,
        ):
            expect_advice(rig, route, f"https://{WWW}:{port}/", "client certificate")

    file = pki.issue("site", rig.authority, WWW).save(rig.workspace.folder)
    with (
        report.check(f"{route.name}: a site that insists on renegotiation {advice}"),
        RenegotiatingSite(file).serve(None) as port,
    ):
        rig.user(DIRECT).expect(200, "welcome", f"https://{WWW}:{port}/")
        expect_advice(rig, route, f"https://{WWW}:{port}/", "renegotiat")


def check(report: Report, rig: Rig, credentials: Credentials) -> None:
    for route in (BLIND, SPLIT):
        check_issuers(report, rig, route)
        check_trust(report, rig, route, credentials)
        check_unsupported(report, rig, route)
    check_client_certificates(report, rig, credentials)
