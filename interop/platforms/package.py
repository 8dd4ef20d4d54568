"""The Debian package under a real systemd, by the manual's steps."""

import shutil
from pathlib import Path

from lab.processes import Workspace, wait_until
from lab.report import Report, require
from lab.tunnels import program
from manual.pages import ROOT, blocks

from .machine import Machine, boot

RULES = "/var/lib/suricata/rules/suricata.rules"
# As suricata-update leaves its folder.
UPDATE = (
    f"install -d -m 750 /var/lib/suricata/rules; cp /usr/share/doc/blindbox/rules/*.rules {RULES}"
)
HOPELESS = 'drop dns any any -> any any (dns.query; content:"a"; sid:77;)'
INLINE = """
    cd /etc/systemd/network
    printf '[NetDev]\\nName=lan\\nKind=veth\\n[Peer]\\nName=far\\n' > lan.netdev
    printf '[Match]\\nName=lan far\\n[Network]\\nAddress=10.9.1.1/24\\n' > lan.network
    sed -i 's/^# inline = .*/inline = ["lan"]/' /etc/blindbox/mbox.toml
    systemctl enable systemd-networkd bb-mbox-inline
"""
PROBE = "curl -fsS 127.0.0.1:9440/healthz"


def metric(machine: Machine, name: str) -> int:
    lines = machine.sh("curl -fsS 127.0.0.1:9440/metrics").splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"blindbox_{name}"))


def install(machine: Machine, package: Path) -> None:
    shutil.copy(package, machine.root / "root/blindbox.deb")
    machine.sh("dpkg --force-confold --install /root/blindbox.deb")


def steps() -> str:
    return "\n".join(blocks("docs/operations.md")[0][1:])


def check(report: Report, host: Workspace) -> None:
    builder = host.with_environment(BB_PROGRAMS=str(Path(program("bb-mbox")).parent))
    package = Path(builder.run(ROOT / "deploy/debian/build", host.folder).strip())
    with boot(host, "new") as machine:
        check_life(report, machine, package)
    with (
        boot(host, "old") as machine,
        report.check("systemd: the first release's package is upgraded while it runs"),
    ):
        install(machine, next((ROOT / "target/first-release").glob("*.deb")))
        machine.sh(f"{UPDATE}; chmod 755 /var/lib/suricata/rules\n{steps()}")
        install(machine, package)
        machine.sh("systemctl start bb-rules; systemctl restart bb-mbox")
        machine.sh("cmp /proc/$(systemctl show -P MainPID bb-mbox)/exe /usr/bin/bb-mbox")
        require("ready" in machine.sh("curl -fsS 127.0.0.1:9440/readyz"), "it is not ready")


def check_install(machine: Machine) -> None:
    def run(script: str) -> str:
        session = "export XDG_RUNTIME_DIR=/run/user/$UID; cd"
        return machine.shell().run("runuser", "-l", "user", "-c", f"set -e; {session}; {script}")

    machine.sh("""
        useradd -m -s /bin/bash user; loginctl enable-linger user
        systemctl start user@$(id -u user)
        bb-mbox enrolment --bundle /var/lib/blindbox-rules/rules.bundle \\
            --middlebox 127.0.0.1:8440 --pac-except '*.local' > /home/user/enrolment.toml
    """)
    show = "gsettings list-recursively org.gnome.system.proxy"
    before = run(f"gsettings set org.gnome.system.proxy mode auto; {show}")
    state = "--state '50% $odd'"
    run(f"bb-proxy enrol --yes {state} enrolment.toml")
    changed = run(f"bb-proxy install {state}; bb-proxy install {state}; {show}")
    require(all(text in changed for text in ("'manual'", "port 8480", "*.local")), changed)
    machine.sh("systemctl restart user@$(id -u user)")
    wait_until(lambda: "running on" in run(f"bb-proxy status {state} || true"), "the proxy")
    run(f"bb-proxy uninstall {state}; ! systemctl --user cat bb-proxy | grep odd")
    require(run(show) == before, run(show))
    require("running on" not in run(f"bb-proxy status {state} || true"), "it still runs")


def check_life(report: Report, machine: Machine, package: Path) -> None:
    with report.check("systemd: the manual's steps install and start it"):
        install(machine, package)
        machine.sh(f"{UPDATE}\n{steps()}")
        require(metric(machine, "ready") == 1, machine.sh("journalctl -u bb-mbox"))

    with report.check("systemd: a `drop` rule that will not block fails the unit, after a reload"):
        before = metric(machine, "bundle_version")
        machine.sh(f"""
            sleep 1; echo '{HOPELESS}' >> {RULES}
            mkdir /etc/suricata; touch /etc/suricata/{{drop,enable,disable}}.conf
            sed -i 's/^# \\(.*_conf\\)/\\1/' /etc/blindbox/rules.toml
            ! systemctl start bb-rules
        """)
        wait_until(lambda: metric(machine, "bundle_version") > before, "the reload", 10)
        wait_until(lambda: "1:77 will not" in machine.sh("journalctl -u bb-rules"), "its name", 10)

    with report.check("systemd: a restart refuses no connection, and logs are rotated"):
        machine.sh(f"""
            systemctl restart bb-mbox & restart=$!
            while kill -0 $restart 2>/dev/null; do {PROBE}; done
            wait $restart
            while systemctl -q is-active bb-mbox-standby; do {PROBE}; done
        """)
        machine.sh("logrotate -f /etc/logrotate.d/blindbox")
        wait_until(lambda: metric(machine, "reloads_total") == 1, "the log to be opened", 10)

    with report.check("systemd: `bb-proxy install` starts it at login, and sets GNOME's proxy"):
        check_install(machine)

    with report.check("systemd: an inline gateway boots beside cloud-init and systemd-networkd"):
        machine.sh(INLINE)
        machine.reboot()
        order = machine.sh("systemd-analyze verify --generators --man=no default.target 2>&1")
        require("ordering cycle" not in order, order)
        machine.sh("systemctl is-active bb-mbox-inline bb-mbox cloud-init systemd-networkd")
        # A running gateway would restore its rule.
        machine.sh("systemctl stop bb-mbox; ip rule add fwmark 7 lookup 777")
        machine.sh("networkctl reconfigure lan")
        wait_until(lambda: "777" not in machine.sh("ip rule"), "networkd to remove a rule", 10)
        require("lookup 8441" in machine.sh("ip rule"), "networkd has removed the rule")
        machine.sh("systemctl start bb-mbox")

    with report.check(
        "systemd: removal leaves no service and no firewall rule, and keeps the keys"
    ):
        machine.sh("dpkg --remove blindbox; test -e /etc/blindbox/signing.key")
        left = machine.sh("nft list tables; ip rule; ip -6 rule; ls -R /etc/systemd/system")
        require(not any(word in left for word in ("blindbox", "8441", "bb-")), left)
        require(machine.shell().attempt("bash", "-c", PROBE).returncode != 0, "it still runs")
