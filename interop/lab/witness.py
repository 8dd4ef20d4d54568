"""A site that says who connected, and logs every request that reaches it."""

import random

from . import origin
from .processes import Daemon, Workspace

LARGE_LEN = 12_000_000

CADDYFILE = """{
admin off
auto_https off
ocsp_stapling off
servers {
protocols h1 h2
}
}
(site) {
    log
    root * www
    file_server /large.bin
    @other not path /large.bin
    header @other Content-Type text/html
    respond @other "<p>seen from {remote_host}</p>"
}
https://:443, https://:8443 {
    tls site.pem site.key
    import site
}
http://:80, http://:8080 {
    import site
}
"""


def serve(workspace: Workspace, *names: str) -> Daemon:
    origin.make_certificates(workspace, *names)
    (workspace.folder / "www").mkdir()
    (workspace.folder / "www/large.bin").write_bytes(random.Random(1).randbytes(LARGE_LEN))
    (workspace.folder / "Caddyfile").write_text(CADDYFILE)
    command = ["caddy", "run", "--adapter", "caddyfile", "--config", "Caddyfile"]
    return Daemon(workspace, "site", "serving initial configuration", *command)


def is_whole(workspace: Workspace, download: str) -> bool:
    folder = workspace.folder
    return (folder / download).read_bytes() == (folder / "www/large.bin").read_bytes()
