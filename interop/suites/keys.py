"""Real clients and servers through middleboxes that are given their session keys."""

import os
import sys
import tempfile
from pathlib import Path

from keys import failures, rig, tunnels, web
from lab import recorded
from lab.processes import Workspace
from lab.report import Report, accept_short


def main() -> int:
    accept_short(__doc__)
    report = Report()
    with tempfile.TemporaryDirectory() as folder, rig.start(Workspace(Path(folder))) as lab:
        if corpus := os.environ.get("BB_CORPUS"):
            recorded.check_others(report, lab.server, Path(corpus).resolve())
        else:
            report.not_run("the recorded captures", "BB_CORPUS is not set")
        web.check_crossing(report, lab)
        web.check_handshakes(report, lab)
        web.check_writing(report, lab)
        tunnels.check_ssh(report, lab)
        tunnels.check_esp(report, lab)
        failures.check_lost_messages(report, lab)
        failures.check_signals(report, lab)
        failures.check_flush(report, lab)
        failures.check_wrong_keys(report, lab)
        failures.check_channel(report, lab)
        failures.check_restart(report, lab)
        failures.check_classifier(report, lab)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
