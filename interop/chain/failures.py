"""Sites that must not be vouched for, and functions that fail."""

import signal
import time
from collections.abc import Iterator

from lab import functions, origin
from lab.operating import variable
from lab.processes import Daemon, wait_until
from lab.report import Report, require

from .rig import WEB, Rig

EXPIRED_PORT = 4001
SITE = f"https://{WEB}"


def check_origins(report: Report, rig: Rig) -> None:
    request = f"openssl req -new -key site.key -subj /CN=old -addext subjectAltName=DNS:{WEB}"
    signer = "openssl x509 -req -CA site-ca.pem -CAkey site-ca.key -copy_extensions copy"
    rig.host.run("sh", "-c", f"{request} | {signer} -days 0 -out old.pem")
    time.sleep(2)
    address = f"{origin.HOSTS[origin.SOLO]}:{EXPIRED_PORT}"
    server = ["openssl", "s_server", "-www", "-cert", "old.pem", "-key", "site.key"]
    cases = [
        ("an expired", f"{WEB}:{EXPIRED_PORT}", "has expired", "ERR_CERT_DATE_INVALID"),
        ("a wrong-name", origin.WRONG_NAME, "subject name", "ERR_CERT_COMMON_NAME_INVALID"),
        ("an untrusted", origin.UNTRUSTED, "local issuer", "ERR_CERT_AUTHORITY_INVALID"),
    ]
    with Daemon(rig.host, "expired", EXPIRED_PORT, *server, "-accept", address):
        for kind, site, curls, chromiums in cases:
            with report.check(f"{kind} site looks so to curl and Chromium, and is never reached"):
                reply = rig.user.fetch(f"https://{site}/")
                require(reply.startswith("failed") and curls in reply, reply)
                require(chromiums in rig.chromium(f"https://{site}/"), "Chromium did not warn")
                rig.user.expect(502, "certificate is not valid", f"https://{site}/", "--insecure")
                reason = variable(rig.box.anomalies("ended.server_refused")[-1], "reason")
                require("certificate" in str(reason), reason)


def slowly() -> Iterator[bytes]:
    for _ in range(2):
        time.sleep(1.2)
        yield b"late"


def only(rig: Rig, function: str) -> None:
    rig.steer(f"function lone {function}\nchain one lone\nsplit chain=one")


def check_functions(report: Report, rig: Rig, cache: Daemon, scanner: Daemon) -> None:
    user = rig.user
    with (
        report.check("a proxy that would go to sites by itself gets no traffic"),
        functions.squid(rig.host, 3129, parent=""),
    ):
        only(rig, "proxy 127.0.0.1:3129 timeout=2s")
        user.expect(503, "could not be checked", SITE)
        require(rig.box.metric("function_up") == 0, rig.box.admin("/metrics"))

    with report.check("a function that hangs is given up at its time limit, and no other is"):
        origin.Sink.replies["slow"] = ({}, slowly)
        for choice, status in (("block", 503), ("skip", 200)):
            only(rig, f"proxy 127.0.0.1:{functions.CACHE} timeout=1s on_failure={choice}")
            user.expect(200, "latelate", f"{SITE}/sink/slow")
            cache.process.send_signal(signal.SIGSTOP)
            try:
                user.expect(status, "", SITE, "--max-time", "3")
            finally:
                cache.process.send_signal(signal.SIGCONT)

    declarations = [
        (cache, f"proxy 127.0.0.1:{functions.CACHE}"),
        (scanner, f"icap icap://127.0.0.1:{functions.SCANNER}/avscan"),
    ]
    for daemon, declaration in declarations:
        with report.check(f"a dead {daemon.log_path.stem} follows its policy, and is used again"):
            only(rig, declaration)
            user.expect(200, "welcome", SITE)
            daemon.stop()
            user.expect(503, "could not be checked", SITE)
            wait_until(lambda: rig.box.metric("function_up") == 0, "the health check")
            only(rig, f"{declaration} on_failure=skip")
            skipped = len(rig.box.anomalies("function_skipped.lone"))
            user.expect(200, functions.VIRUS, f"{SITE}/marked.txt")
            require(len(rig.box.anomalies("function_skipped.lone")) == skipped + 1, "not logged")
            daemon.start()
            wait_until(lambda: rig.box.metric("function_up") == 1, "its return")
    with report.check("the scanner blocks again"):
        user.expect(403, "VIRUS", f"{SITE}/marked.txt")
