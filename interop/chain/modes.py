"""Each mode beside the others, the moves between them, and what `split` carries."""

import socket
import ssl
import time

import grpc
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from lab import echoes, origin
from lab.operating import ATTACK, Laptop, variable
from lab.processes import wait_until
from lab.report import Report, require

from .rig import BANK, BARE, GATEWAY, MOVED, SHOP, WEB, Rig

RULES = f"""
alert tls any any -> any any (tls.sni; content:"{MOVED}"; tls.alpn; content:"http/1.1"; \
    ja4.hash; content:"t12d"; startswith; sid:21;)
alert tls any any -> any any (tls.cert_issuer; content:"CN=site-ca"; sid:22;)
drop websocket any any -> any any (websocket.payload; content:"socket-marker-90c1d2"; sid:23;)
"""
LABELS = f"""
shop name={SHOP} issuer=CN=site-ca
bank list=banks.txt
"""


def check_metadata(report: Report, rig: Rig) -> None:
    with report.check("a destination in `metadata` mode shows the site's own certificate"):
        rig.user.expect_cut(f"https://{BANK}/")
        rig.wary.expect(200, "", f"https://{BANK}/", "--tls-max", "1.2")
        wait_until(lambda: len(rig.events("flow", BANK)) == 2, "the flows")
        tls, flow = rig.events("tls", BANK)[-1]["tls"], rig.events("flow", BANK)[-1]
        shown = rig.host.run("openssl", "x509", "-in", "site.pem", "-noout", "-fingerprint")
        require(tls["fingerprint"].upper() in shown and tls["issuerdn"] == "CN=site-ca", tls)
        require((tls["sni"], tls["version"], tls["server_alpns"]) == (BANK, "TLS 1.2", ["h2"]), tls)
        require(tls["ja4"].startswith("t12d") and len(tls["ja3"]["hash"]) == 32, tls)
        require(variable(flow, "label") == "bank" and flow["flow"]["bytes_toclient"] > 500, flow)
        sizes, times = (str(variable(flow, key)).split(",") for key in ("sizes", "milliseconds"))
        require(sizes[0][0] == "c" and sizes[1][0] == "s" and len(sizes) == len(times), flow)
        require(rig.box.alerts(22)[-1]["flow_id"] == flow["flow_id"], rig.box.alerts(22)[-1:])

    with report.check("Chromium's post-quantum hello, with its decoy of ECH, keeps its name"):
        require("ERR_CERT_AUTHORITY_INVALID" in rig.chromium(f"https://{BANK}/"), "it was split")
        wait_until(lambda: variable(rig.events("tls", BANK)[-1], "ech"), "its event")
        require(rig.events("tls", BANK)[-1]["tls"]["ja4"].startswith("t13d"), "no fingerprint")


def check_reclassification(report: Report, rig: Rig) -> None:
    with report.check("an alert moves a destination to `split` on the retry, for a time"):
        site = f"https://{MOVED}/"
        rig.wary.expect(200, "welcome", site)
        rig.wary.expect_cut(site, "--tls-max", "1.2")
        require(len(rig.box.anomalies("reclassified.split")) == 1, rig.box.events()[-3:])
        rig.user.expect(200, "welcome", site)
        time.sleep(3)
        rig.wary.expect(200, "welcome", site)

    with report.check("a certificate's label moves one to `metadata`; a failed handshake never"):
        for _ in range(3):
            rig.wary.expect_cut(f"https://{BARE}/")
        wait_until(lambda: len(rig.box.anomalies("ended.client_refused")) >= 3, "their events")
        rig.user.expect_cut(f"https://{SHOP}/")
        rig.wary.expect(200, "welcome", f"https://{SHOP}/")

    with report.check("`explain` names the line that the log does"):
        for name, options in ((BANK, []), (WEB, []), (SHOP, ["--after", "label:shop"])):
            rig.user.fetch(f"https://{name}/")
            decisions = (e for e in rig.events("anomaly", name) if ".classified." in str(e))
            reason = variable(list(decisions)[-1], "reason")
            said = rig.host.run("bb-mbox", "explain", "--config", rig.box.file, name, *options)
            require(f"> {reason}\n" in said, (reason, said))


def check_together(report: Report, rig: Rig) -> None:
    with (
        report.check("one gateway serves blind, split and metadata at once, into one log"),
        Laptop(rig.host, "laptop", 8480, "--trust", "signing.pub") as laptop,
    ):
        laptop.wait_until_prepared()
        seen = len(rig.box.events())
        with (
            laptop.user.repeating(f"https://{WEB}/") as blind,
            rig.user.repeating(f"https://{WEB}/") as split,
            rig.wary.repeating(f"https://{BANK}/") as metadata,
        ):
            laptop.user.expect(403, "Blocked", f"https://{WEB}/{ATTACK}")
            rig.user.expect(403, "Blocked", f"https://{WEB}/{ATTACK}")
            rig.wary.expect(200, "", f"https://{BANK}/", "--tls-max", "1.2")
            # Nothing of a bank's is looked at, even by its tags.
            rig.wary.expect(404, "", f"https://{BANK}/{ATTACK}")
        require(all(each.endswith("\n200") for each in blind + split + metadata), "some failed")
        alerts = [event["alert"] for event in rig.box.events()[seen:] if "alert" in event]
        found = {(each["metadata"]["blindbox_mode"][0], each["signature_id"]) for each in alerts}
        require({("solo", 1), ("split", 1), ("metadata", 22), ("split", 22)} <= found, found)


def check_purposes(report: Report, rig: Rig) -> None:
    with report.check("what a new authority signs is valid for TLS servers only"):
        signer = ["-CA", "split-ca.pem", "-CAkey", "split-ca.key"]
        origin.make_certificate(rig.host, "any", *signer, "-addext", "basicConstraints=CA:FALSE")
        for purpose in ("sslserver", "sslclient", "smimesign"):
            verify = ["openssl", "verify", "-CAfile", "split-ca.pem", "-purpose", purpose]
            done = rig.host.attempt(*verify, "any.pem")
            require((done.returncode == 0) == (purpose == "sslserver"), (purpose, done.stderr))


def check_own_authority(report: Report, rig: Rig) -> None:
    with report.check("a company's intermediate authority, with RSA and a repeated name part"):
        origin.make_certificate(rig.host, "root")
        rig.host.run("openssl", "genrsa", "-traditional", "-out", "issuing.key")
        files = [
            "-key",
            "issuing.key",
            "-out",
            "issuing.pem",
            "-CA",
            "root.pem",
            "-CAkey",
            "root.key",
        ]
        rig.host.run("openssl", "req", "-x509", *files, "-subj", "/DC=com/DC=example/CN=Issuing")
        rig.box.reload(split_ca="issuing.pem", split_key="issuing.key")
        rig.user.expect(200, "welcome", f"https://{BARE}/", "--cacert", "root.pem")
    rig.box.reload()


def tunnel(name: str) -> socket.socket:
    address, port = GATEWAY.split(":")
    stream = socket.create_connection((address, int(port)), 10)
    stream.sendall(f"CONNECT {name}:443 HTTP/1.1\r\n\r\n".encode())
    require(b" 200 " in stream.recv(999), "the gateway refused the tunnel")
    return stream


def check_protocols(report: Report, rig: Rig) -> None:
    authority = rig.host.folder / "split-ca.pem"
    strict = ssl.create_default_context(cafile=authority)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    for name in (BARE, WEB):
        with (
            report.check(f"{name}: a strict client's WebSocket passes, under the rules"),
            connect(f"wss://{name}/socket", sock=tunnel(name), ssl=strict) as websocket,
        ):
            websocket.send("hello")
            require(websocket.recv(10) == echoes.scrambled("hello"), "no echo")
            try:
                websocket.send("socket-marker-90c1d2")
                require(False, websocket.recv(10))
            except ConnectionClosed:
                require(rig.box.alerts(23), rig.box.events()[-2:])

    with report.check("gRPC streams both ways, and keeps its trailers"):
        credentials = grpc.ssl_channel_credentials(authority.read_bytes())
        options = [("grpc.http_proxy", f"http://{GATEWAY}")]
        with grpc.secure_channel(f"{BARE}:443", credentials, options) as channel:
            replies = channel.stream_stream("/lab.Echo/Stream", bytes, bytes)(
                iter([b"one", b"two"]), timeout=10
            )
            require(list(replies) == [b"bar", b"gjb"], "the replies differ")
            try:
                require(
                    False, channel.unary_unary("/lab.Echo/Refuse", bytes, bytes)(b"", timeout=10)
                )
            except grpc.RpcError as error:
                require(error.code() == grpc.StatusCode.NOT_FOUND, error)

    with report.check("each side negotiates its own TLS"):
        rig.user.expect(200, "welcome", f"https://{BARE}/", "--tls-max", "1.2")
        require(rig.events("tls", BARE)[-1]["tls"]["version"] == "TLS 1.3", "TLS 1.2 went outward")
        rig.user.expect(200, "welcome", f"https://{origin.OLD_TLS}/", "--tlsv1.3")
