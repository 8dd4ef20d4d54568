"""A Debian system that boots under systemd, in namespaces of its own. What it writes is dropped."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab.processes import Daemon, Workspace, wait_until
from manual.pages import ROOT

IMAGE = ROOT / "target/debian-root"


class Machine(Daemon):
    def __init__(self, host: Workspace, root: Path, groups: list[Path]) -> None:
        self.root = root
        # Its control groups stay under ours, which are removed afterwards.
        enter = "".join(f"echo $$ > {group}/cgroup.procs; " for group in groups)
        nspawn = "systemd-nspawn --boot --register=no --keep-unit --private-network --console=pipe"
        super().__init__(host, root.name, "", "sh", "-ec", f"{enter}exec {nspawn} -D {root}")
        self.wait_for_boot()

    def shell(self) -> Workspace:
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        init = children.read_text().split() or ["0"]
        shell = Workspace(self.workspace.folder, "nsenter", "--all", "--target", init[-1])
        return shell.with_environment(PATH="/usr/sbin:/usr/bin", HOME="/root")

    def wait_for_boot(self) -> None:
        def state() -> str:
            return self.shell().attempt("systemctl", "is-system-running").stdout.strip()

        wait_until(lambda: state() in ("running", "degraded"), f"the boot: {self.log()}", 90)

    def sh(self, script: str) -> str:
        return self.shell().run("bash", "-eo", "pipefail", "-c", script)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(120)

    def reboot(self) -> None:
        self.stop()
        self.start()
        self.wait_for_boot()


def remove_group(group: Path) -> None:
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


@contextmanager
def boot(host: Workspace, name: str) -> Iterator[Machine]:
    root, upper, work = (host.folder / f"{name}{end}" for end in ("", ".upper", ".work"))
    with ExitStack() as stack:
        for folder in (root, upper, work):
            folder.mkdir()
        layers = f"lowerdir={IMAGE},upperdir={upper},workdir={work}"
        host.run("mount", "-t", "overlay", "-o", layers, "none", root)
        stack.callback(host.run, "umount", root)
        tops = [Path("/sys/fs/cgroup") / own for own in ("", "systemd", "unified")]
        groups = [
            top / f"blindbox-{os.getpid()}" for top in tops if (top / "cgroup.procs").exists()
        ]
        for group in groups:
            group.mkdir()
            stack.callback(remove_group, group)
        # Its units keep their order, and it looks for no cloud.
        settings = root / "etc/cloud/cloud.cfg.d/99-none.cfg"
        settings.write_text("datasource_list: [None]\nnetwork: {config: disabled}\n")
        (root / "etc/cloud/ds-identify.cfg").write_text("policy: enabled\n")
        yield stack.enter_context(Machine(host, root, groups))
