"""Other systems, a laptop away from the office, and the gateway's package under systemd."""

import argparse
import sys
import tempfile
from pathlib import Path

from lab import witness
from lab.processes import Workspace
from lab.report import Report
from platforms import cross, package, roaming, windows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="no systemd, no Wine, and no target")
    is_short, report = parser.parse_args().short, Report()
    with tempfile.TemporaryDirectory() as folder:
        host = Workspace(Path(folder))
        host.set_up_network({roaming.NAME: "10.9.2.2"})
        host.run("ip", "address", "add", "10.9.2.2/32", "dev", "lo")
        with witness.serve(host, roaming.NAME):
            roaming.check(report, host, is_short)
            if not is_short:
                windows.check(report, host)
        cross.check(report, is_short)
        if is_short:
            report.not_run("the programs under Wine", "only a whole run builds them")
            report.not_run("the package under systemd", "only a whole run boots a system")
        else:
            package.check(report, host)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
