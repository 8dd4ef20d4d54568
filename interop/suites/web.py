"""The Web as sites really serve it: malformed responses, odd URLs, HTTP/2 and certificates."""

import argparse
import sys
import tempfile
from pathlib import Path

from checks import addressing, certificates, differential, multiplexing, uploads
from lab import pki, routes
from lab.processes import Workspace
from lab.report import Report, require

PARTS = ["responses", "addressing", "uploads", "http2", "certificates"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="generate fewer responses")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="run these parts")
    parser.add_argument("--seed", type=int, default=0, help="generate other responses")
    options = parser.parse_args()
    report = Report()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        workspace = Workspace(Path(folder))
        workspace.set_up_network(routes.HOSTS)
        authority = pki.issue("site-ca", None, is_authority=True)
        credentials = certificates.write_credentials(workspace.folder, authority)
        shared = credentials.shared_settings
        with routes.deploy(workspace, authority, shared, *credentials.proxy_options) as rig:
            if "responses" in options.only:
                differential.check(report, rig, options.seed, options.short)
            if "addressing" in options.only:
                addressing.check_targets(report, rig)
                addressing.check_hosts(report, rig)
            if "uploads" in options.only:
                uploads.check(report, rig)
            if "http2" in options.only:
                multiplexing.check(report, rig, options.short)
            if "certificates" in options.only:
                certificates.check(report, rig, credentials)
            with report.check("neither program panicked"):
                for log in (rig.box.log(), rig.laptop.log()):
                    require("panicked" not in log, log)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
