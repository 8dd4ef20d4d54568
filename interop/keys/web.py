"""Unmodified HTTPS clients, with their keys shared."""

from lab.deployment import chromium_command, trust_in_chromium
from lab.operating import ATTACK, SUSPECT, variable
from lab.processes import Daemon
from lab.report import Report, require
from lab.router import losing

from .rig import CBC, MASK, NAMES, POLICY, SECRET, SITE, Rig

VERSIONS = [
    ["--tls13-ciphers", "TLS_AES_128_GCM_SHA256"],
    ["--tls13-ciphers", "TLS_CHACHA20_POLY1305_SHA256", "--http1.1"],
    ["--tls-max", "1.2", "--ciphers", "ECDHE-ECDSA-AES256-GCM-SHA384"],
    ["--tls-max", "1.2", "--ciphers", "ECDHE-ECDSA-CHACHA20-POLY1305", "--http1.1"],
    CBC,
]


def require_alerts(rig: Rig, sid: int, count: int) -> None:
    counts = [len(box.alerts(sid)) for box in rig.boxes]
    require(counts == [count, 0, count], (counts, rig.near.events()[-3:]))


def chromium(rig: Rig, url: str) -> str:
    return rig.agent.host.run(*chromium_command(rig.client), "--dump-dom", url)


def check_crossing(report: Report, rig: Rig) -> None:
    user = rig.agent.user
    with report.check("nothing is shared by default"):
        user.expect_cut(SITE)
        require(
            rig.far.anomalies("undecided.keys_refused")
            + rig.near.anomalies("undecided.keys_refused"),
            rig.near.events(),
        )
        require(not rig.agent.shared() and not rig.arrived(), rig.agent.shared())
    require("only the middlebox's promise" in rig.agent.tell("allow", POLICY), "no warning")

    with report.check(
        "curl crosses two NATs and three middleboxes, and the two that may read alert"
    ):
        rig.forget_events()
        for options in VERSIONS:
            for name in NAMES.values():
                user.expect(200, "seen from", f"https://{name}/{SUSPECT}", *options)
        require_alerts(rig, 2, 2 * len(VERSIONS))
        require(len(rig.near.alerts(6)) == 2 * len(VERSIONS), "a certificate was not judged")

    with report.check("the third middlebox gets no key, and the user sees who did"):
        refusals = rig.other.wait_for("undecided.keys_refused", 2 * len(VERSIONS))
        require(variable(refusals[0], "reason") == "no permission covers it", refusals[0])
        require(rig.other.metric('session_keys_total{outcome="opened"}') == 0, "it has had keys")
        shared = {(each["middlebox"], *each["destinations"]) for each in rig.agent.shared()}
        require(
            shared == {(box, name) for box in ("near", "far") for name in NAMES.values()}, shared
        )
        require(f"read for {POLICY}" in rig.agent.tell("shared"), rig.agent.tell("shared"))

    with report.check("Chromium crosses too"):
        rig.forget_events()
        trust_in_chromium(rig.client, "site-ca.pem")
        require("seen from" in chromium(rig, f"{SITE}/{SUSPECT}"), rig.near.events())
        require_alerts(rig, 2, 1)

    with report.check("a match never arrives, in a request or deep in a download"):
        for options in ([], CBC):
            user.expect_cut(f"{SITE}/{ATTACK}", *options)
            user.expect_cut(f"{SITE}/files/late-bad", "-o", "got", *options)
            require(ATTACK.encode() not in (rig.client.folder / "got").read_bytes(), "it came")
        user.expect_cut(f"http://{NAMES[4]}/{ATTACK}")
        require(ATTACK not in rig.arrived(), "it arrived")
        require([len(rig.near.alerts(1)), len(rig.far.alerts(3))] == [3, 2], rig.near.events())

    with report.check("a large download comes whole, with and without loss"):
        for share in (0, 2):
            with losing(rig.nat, f"numgen random mod 100 < {share}"):
                user.expect(200, "", f"{SITE}/files/large", "-o", "got")
            require(rig.is_whole("got", "large"), "it differs")

    with report.check("a permission holds for its destination alone, and ends when it is revoked"):
        rig.agent.allow_only(POLICY, "--destination", NAMES[6], "--protocol", "tls")
        user.expect(200, "seen", f"https://{NAMES[6]}")
        user.expect_cut(SITE)
        rig.agent.allow_only(POLICY, "--no-aead")
        user.expect(200, "seen", SITE, *CBC)
        user.expect_cut(SITE)
        rig.agent.tell("revoke", "1")
        user.expect_cut(SITE, *CBC)
    rig.agent.allow_only(POLICY)


def check_handshakes(report: Report, rig: Rig) -> None:
    command = [
        "openssl",
        "s_server",
        "-accept",
        "4433",
        "-4",
        "-cert",
        "site.pem",
        "-key",
        "site.key",
    ]
    # It ends with its input.
    serve = f"exec {' '.join(command)} -early_data -groups P-256 < <(exec sleep 60)"
    connect = f"openssl s_client -connect {NAMES[4]}:4433 -keylogfile $SSLKEYLOGFILE"
    early = "-groups P-256 -sess_in session -early_data early"
    say = f"echo {SUSPECT}; sleep 0.3"
    cases = [
        (
            "a HelloRetryRequest and a key update",
            f"sleep 0.2; echo K; sleep 0.2; {say}",
            "-sess_out session",
            "KEYUPDATE",
        ),
        ("early data", "sleep 0.3", early, "Early data was accepted"),
        ("early data that is turned down", say, early, "Early data was rejected"),
        (
            "TLS 1.2 with CBC",
            say,
            "-tls1_2 -cipher ECDHE-ECDSA-AES256-SHA -sess_out old",
            "New, TLS",
        ),
        (
            "resumed TLS 1.2",
            say,
            "-tls1_2 -cipher ECDHE-ECDSA-AES256-SHA -sess_in old",
            "Reused, TLS",
        ),
    ]
    (rig.client.folder / "early").write_text(SUSPECT)
    with Daemon(rig.server, "openssl", 4433, "bash", "-c", serve) as server:
        for name, script, options, sign in cases:
            with report.check(f"OpenSSL: {name}"):
                rig.forget_events()
                before = server.log().count(SUSPECT)
                said = rig.agent.host.run("sh", "-c", f"({script}) | {connect} {options} 2>&1")
                require(sign in said, said)
                require(server.log().count(SUSPECT) == before + 1, server.log())
                require_alerts(rig, 5, 1)


def check_writing(report: Report, rig: Rig) -> None:
    user, folder = rig.agent.user, rig.client.folder
    rig.far.steer("shared-keys rewrite=masks reply=page")
    with report.check("a middlebox that may only read does not write, and so blocks"):
        user.expect_cut(f"{SITE}/files/plans", *CBC)
        user.expect_cut(f"{SITE}/files/bad", *CBC)
        causes = [
            variable(each, "reason")
            for name in ("rewrite_failed", "reply_not_sent")
            for each in rig.far.anomalies(name)
        ]
        require(causes == ["the user allows only reading"] * 2, causes)
    rig.agent.tell("allow", "middlebox:far", "--access", "read-write")

    with report.check("an AEAD record is not resealed unless the operator says so"):
        user.expect_cut(f"{SITE}/files/plans")
        require("danger_reseal" in str(rig.far.anomalies("rewrite_failed")[-1]), rig.far.events())
        user.expect(403, "Blocked by this network", f"{SITE}/files/bad", *CBC)

    rig.far.steer("shared-keys rewrite=masks reply=page danger_reseal=yes")
    with report.check("curl accepts a rewritten response, with and without loss"):
        expected = (folder / "www/files/plans").read_text().replace(SECRET, MASK)
        for options, share in [*((each, 0) for each in VERSIONS), *[([], 3)] * 10]:
            with losing(rig.nat, f"numgen random mod 100 < {share}"):
                user.expect(200, "", f"{SITE}/files/plans", "-o", "got", *options)
            require((folder / "got").read_text() == expected, options)

    with report.check("curl and Chromium accept a block page in a response's place"):
        for options in VERSIONS:
            user.expect(403, "Blocked by this network", f"{SITE}/files/bad", *options)
        require("Blocked by this network" in chromium(rig, f"{SITE}/files/bad"), rig.far.events())

    # The client then acknowledges bytes that the gateway's kernel has not seen from the server.
    with (
        report.check("a block page whose last segment is lost once still comes whole"),
        losing(rig.nat, "tcp sport 443 tcp flags & fin == fin numgen inc mod 100 == 0"),
    ):
        user.expect(403, "Blocked by this network", f"{SITE}/files/bad")

    with report.check("a blocked request is answered with a redirect"):
        rig.near.steer("pass protocol=tls\nshared-keys")
        rig.far.steer(f"shared-keys reply={SITE}/why danger_reseal=yes")
        for options in VERSIONS:
            user.expect(200, "seen from", f"{SITE}/{ATTACK}", "--location", *options)
        require("/why" in rig.arrived() and ATTACK not in rig.arrived(), rig.arrived())
    for box in (rig.near, rig.far):
        box.steer("shared-keys")
    rig.agent.allow_only(POLICY)
    require((folder / "agent/keylog").is_fifo(), "no pipe")
