"""A restart during which two processes share the return port."""

import http.client
import ssl

from lab import origin
from lab.report import Report, require

from .rig import GATEWAY, WEB, Rig


def check_restart(report: Report, rig: Rig) -> None:
    origin.Sink.replies["fresh"] = ({"Cache-Control": "no-store"}, lambda: [b"fresh"])
    trust = ssl.create_default_context(cafile=rig.host.folder / "split-ca.pem")
    earlier = http.client.HTTPSConnection(GATEWAY, timeout=20, context=trust)
    earlier.set_tunnel(WEB, 443)

    def ask_on_earlier_connection() -> None:
        earlier.request("GET", "/sink/fresh")
        body = earlier.getresponse().read()
        require(body == b"fresh", body)

    with report.check("over a restart, proxies hand each request back to the process that sent it"):
        rig.steer()
        ask_on_earlier_connection()
        with rig.user.repeating(*[f"https://{WEB}/sink/fresh"] * 2) as replies:
            with rig.box.expecting_log("draining"):
                predecessor = rig.box.take_over()
                ask_on_earlier_connection()
            for _ in range(3):
                ask_on_earlier_connection()
            earlier.close()
            require(predecessor.wait(20) == 0, rig.box.log())
        require(set(replies) == {"fresh\n200"}, set(replies))
