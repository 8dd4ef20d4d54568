"""The package, the examples, and what a release has promised."""

import re
import shutil
import tempfile
from pathlib import Path

from lab.processes import Daemon, Workspace
from lab.report import Report, require
from lab.tunnels import program
from second import notation, vectors

from .pages import PAGES, ROOT, following, fresh

SAMPLES = ROOT / "tests/compatibility/v1"
PROGRAMS = ["bb-launch", "bb-mbox", "bb-proxy", "bb-rules"]

# A log shipper reads the logs: new ones, rotated ones, and those that an upgrade finds private.
LOG_CHECKS = """
    eve=/var/log/blindbox/eve.json
    shipper_reads() { runuser -u daemon -g adm -- cat "$@"; }
    install -d -o blindbox -g blindbox /var/lib/blindbox
    setpriv --reuid blindbox --regid blindbox --clear-groups \
        bb-mbox run --config /etc/blindbox/mbox.toml &
    timeout 20 sh -c "until [ -e $eve ]; do sleep 0.1; done"
    kill $!
    wait $! || true
    shipper_reads $eve
    runuser -u daemon -- cat $eve && exit 1
    shipper_reads /var/lib/blindbox-rules/rules.bundle && exit 1
    for _ in 1 2; do
        echo event >>$eve
        logrotate --force --state /var/lib/rotated /etc/logrotate.d/blindbox
    done
    shipper_reads $eve $eve.1 $eve.2.gz >/dev/null
    chown -R blindbox: /var/log/blindbox
    chmod 00750 /var/log/blindbox
    chmod 600 $eve
    /var/lib/dpkg/info/blindbox.postinst configure 0.1.0
    shipper_reads $eve
"""


def flags(host: Workspace) -> dict[str, set[str]]:
    """Those of each command."""
    found = {}
    for name in PROGRAMS:
        for command in re.findall(r"^  (?!help)(\w\S*)", host.run(name, "--help"), re.M):
            text = host.run(name, command, "--help")
            found[f"{name} {command}"] = set(re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", text, re.M))
    return found


def check_vectors(report: Report) -> None:
    with report.check("a second implementation gives the wire reference's vectors"):
        require(notation.PAGE.read_text().endswith(table := vectors.table()), table)
        for suite in vectors.INPUTS:
            stored = (ROOT / f"tests/compatibility/v2/{suite}.messages").read_bytes()
            require(stored == vectors.middlebox_messages(suite), suite)


def check_promises(report: Report, outer: Workspace) -> None:
    known = flags(outer)
    with report.check("each released command and flag is still there"):
        for words in map(str.split, (SAMPLES / "flags.txt").read_text().splitlines()):
            require(known[" ".join(words[:2])] >= set(words[2:]), words)
    with report.check("so is each that the pages name"):
        named = r"(?:`|^)(bb-(?:launch|mbox|proxy|rules) [a-z][a-z-]*)((?:(?!bb-)[^`|;\n])*)"
        for page in PAGES:
            for command, rest in re.findall(named, page.read_text(), re.M):
                require(
                    known[command] >= set(re.findall(r" (--[\w-]+)", rest)),
                    (page.name, command, rest),
                )
    host = fresh(outer, "samples")
    shutil.copytree(SAMPLES, host.folder, dirs_exist_ok=True)
    with report.check("released settings, enrolments and logs are read"):
        host.run("bb-rules", "check", "--config", "rules.toml")
        host.run("bb-rules", "upgrade", "rules.bundle")
        host.run("bb-rules", "upgrade", "functions.published")
        host.run("bb-rules", "disclose")
        host.run("bb-rules", "verify", "--rules", "sample.rules", "--trust", "signing.pub")
        require("example.com" in host.run("bb-proxy", "shared", "--state", "agent"), "no record")
        enrol = "bb-proxy enrol enrolment.toml --yes --state proxy"
        with following(host, "bb-mbox run --config mbox.toml", enrol, "bb-proxy run --state proxy"):
            require(
                "asked.example" in host.run("curl", "-sL", "http://127.0.0.1:8480/"), "no record"
            )


def check_examples(report: Report, outer: Workspace) -> None:
    host, site = fresh(outer, "examples"), ["../site.pem", "../site.key"]
    with (
        report.check("the examples make inspected requests, solo and paired"),
        following(host, "bb-rules keygen", "bb-rules compile --rules rules"),
        Daemon(host, "middlebox", "listening on", "middlebox", "example.com:8443") as middlebox,
        Daemon(host, "server", "listening on", "hyper-server", "0.0.0.0:8443", *site),
    ):
        require("welcome" in host.run("fetch", "example.com", "/"), "no page")
        require(
            "Blocked" in host.attempt("fetch", "example.com", "/etc/passwd").stderr, "it passed"
        )
        require(
            "GET has passed" in host.run("hyper-client", "https://example.com:8443/"), "no page"
        )
        require(
            host.attempt("hyper-client", "https://example.com:8443/etc/passwd").returncode,
            "it passed",
        )
        require(middlebox.log().count('"event_type":"alert"') == 2, middlebox.log())


def check_package(report: Report, outer: Workspace) -> None:
    host = fresh(outer, "package").with_environment(
        BB_PROGRAMS=str(Path(program("bb-mbox")).parent)
    )
    with (
        report.check("the Debian package installs, and its services' commands work as their users"),
        tempfile.TemporaryDirectory(dir="/run") as layers,
    ):
        package = host.run(ROOT / "deploy/debian/build", host.folder).strip()
        # In a mount namespace of its own, where all that it changes is thrown away.
        script = f"""
            for top in etc usr var; do
                own={layers}/$top
                mkdir $own $own.work
                mount -t overlay -o lowerdir=/$top,upperdir=$own,workdir=$own.work none /$top
            done
            export PATH=/usr/bin:/usr/sbin
            dpkg --install {package}
            bb-rules keygen --out /etc/blindbox --valid-for 2years
            chown blindbox /etc/blindbox/middlebox.key
            chown blindbox-rules /etc/blindbox/signing.key
            cd /usr/share/doc/blindbox
            install -Dm 644 rules/*.rules /var/lib/suricata/rules/suricata.rules
            install -d -o blindbox-rules -g blindbox /var/lib/blindbox-rules
            cd /
            runuser -u blindbox-rules -- bb-rules compile --config /etc/blindbox/rules.toml
            chmod 640 /var/lib/blindbox-rules/rules.bundle
            runuser -u blindbox -- bb-mbox check --config /etc/blindbox/mbox.toml
            {LOG_CHECKS}
            . /usr/share/bash-completion/completions/bb-proxy
            complete -p bb-proxy
            dpkg --listfiles blindbox
        """
        printed = host.run("unshare", "--mount", "bash", "-ec", script)
        require("bb-mbox-run.1.gz" in printed and "bb-tunnel.service" in printed, printed)
