"""The classifier's modes, and a chain of squid, e2guardian, ziproxy and ClamAV.

Squid also serves as an upstream proxy.
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from chain import case_study, failures, icap, modes, restarting, rig, upstream
from lab import echoes, functions, origin
from lab.deployment import trust_in_chromium
from lab.operating import RULES, Middlebox
from lab.processes import Workspace
from lab.report import Report, accept_short, require


def write_files(host: Workspace) -> None:
    files = {
        "lab.rules": RULES + modes.RULES,
        "labels.conf": modes.LABELS,
        "banks.txt": f"{rig.BANK}\n",
        "classifier.conf": rig.FUNCTIONS + rig.POLICY,
    }
    for name, text in files.items():
        (host.folder / name).write_text(text)
    case_study.write_site(host.folder / "www")
    host.run("bb-rules", "keygen")
    host.run("bb-rules", "compile", "--rules", "lab.rules")
    host.run("bb-mbox", "make-ca")
    trust_in_chromium(host, "split-ca.pem")


def main() -> int:
    accept_short(__doc__)
    report = Report()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        host, start = Workspace(Path(folder)), stack.enter_context
        host.set_up_network(rig.HOSTS)
        write_files(host)
        start(origin.serve(host, *rig.NAMES, rig.OUTSIDE))
        start(echoes.serve_both())
        for function in (functions.clamd, functions.e2guardian, functions.ziproxy):
            start(function(host))
        scanner = start(functions.c_icap(host))
        settings = {"classifier": "classifier.conf", "chain_return": functions.RETURN}
        settings |= {"admin": "127.0.0.1:9440", "origin_ca": "site-ca.pem"}
        lab = rig.Rig(host, start(Middlebox(host, "mbox", **settings)))
        cache = start(functions.squid(host))
        lab.steer()

        case_study.check_blocking(report, lab)
        case_study.check_late_virus(report, lab)
        case_study.check_cache(report, lab)
        case_study.check_optimiser(report, lab)
        case_study.check_concurrency(report, lab)
        case_study.check_tap(report, lab)
        modes.check_metadata(report, lab)
        modes.check_reclassification(report, lab)
        modes.check_together(report, lab)
        modes.check_protocols(report, lab)
        modes.check_purposes(report, lab)
        modes.check_own_authority(report, lab)
        icap.check_e2guardian(report, lab)
        upstream.check_squid(report, lab)
        restarting.check_restart(report, lab)
        failures.check_origins(report, lab)
        failures.check_functions(report, lab, cache, scanner)
        with report.check("the gateway never panicked"):
            require("panicked" not in lab.box.log(), lab.box.log())
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
