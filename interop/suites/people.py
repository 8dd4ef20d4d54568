"""A firm and a school, as the manual sets them up, and the cost of an identity."""

import argparse
import sys
import tempfile
from pathlib import Path

from lab.processes import Workspace
from lab.report import Report
from people import campus, cost, firm, school


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="few devices, and no target")
    is_short, report = parser.parse_args().short, Report()
    with tempfile.TemporaryDirectory() as folder, campus.start(host := Workspace(Path(folder))):
        firm.check(report, host)
        firm.check_fleet(report, host)
        school.check(report, host)
        cost.check(report, host, is_short)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
