"""Many connections, slow ones and hostile ones, and the memory that they take."""

import resource
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from lab.operating import ATTACK, Laptop
from lab.processes import cpu_seconds, wait_until
from lab.report import Report, require

from .rig import SITE, TRUST, Rig

CLIENTS = 10
# The programs give free memory back within this.
TRIM_SECONDS = 20
IDLE = 10_000
IDLE_KILOBYTES = 100
CLIENT_MEGABYTES = 4
BUSY_MEGABYTES = 600
LEAST_MEBIBYTES = 64
# Running preparations have a budget of their own, by number.
FLOOD_MEGABYTES = 1000
# What a slow reader, or input past a limit, may add to a program.
SLACK_MEGABYTES = 64
MIDDLEBOX = ("127.0.0.1", 8440)


def forget_earlier_load(rig: Rig) -> None:
    """A peak starts at the present memory, so that must first be back from the last check."""
    time.sleep(TRIM_SECONDS if rig.is_whole else 0)
    rig.box.forget_peak()


def measure_clients(report: Report, rig: Rig) -> None:
    """What docs/fleet.md counts for each client."""
    with (
        report.check(f"{CLIENTS} new clients take at most {CLIENT_MEGABYTES} MB each while online"),
        ExitStack() as stack,
    ):
        time.sleep(TRIM_SECONDS)
        memory, seconds = rig.box.megabytes(), cpu_seconds(rig.box.process)
        for nth in range(CLIENTS):
            laptop = stack.enter_context(Laptop(rig.host, f"client-{nth}", 8500 + nth, *TRUST))
            stack.enter_context(replace(rig, laptop=laptop).connected(4, 4, "/small.json"))
        seconds = (cpu_seconds(rig.box.process) - seconds) / CLIENTS
        time.sleep(TRIM_SECONDS)
        memory = (rig.box.megabytes() - memory) / CLIENTS
        stored = max(file.stat().st_size for file in rig.host.folder.glob("mbox/preparations/*"))
        report.figure(
            f"a client: {seconds:.2f} s of bb-mbox's CPU to prepare, {stored / 1e6:.1f} MB stored,"
            f" {memory:.1f} MB in memory with 4 idle connections"
        )
        require(memory <= CLIENT_MEGABYTES, memory)


def check_idle(report: Report, rig: Rig) -> None:
    fitting = (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 40) // 8 * 4
    count = min(IDLE, fitting) if rig.is_whole else 400
    if rig.is_whole and count < IDLE:
        report.not_run(f"all {IDLE} idle connections", f"this system has descriptors for {count}")
    with report.check(f"{count} idle connections take at most {IDLE_KILOBYTES} kB each"):
        time.sleep(TRIM_SECONDS if rig.is_whole else 0)
        before = rig.box.megabytes()
        with rig.connected(count, 4, "/small.json"):
            require(rig.box.metric("connections_open") >= count, "some were closed")
            time.sleep(TRIM_SECONDS)
            each = (rig.box.megabytes() - before) * 1000 / count
            report.figure(f"idle: {each:.1f} kB each in bb-mbox, above {before:.0f} MB")
            report.figure(f"idle: bb-proxy holds {rig.laptop.megabytes():.0f} MB")
        require(each <= IDLE_KILOBYTES, each)


def check_busy(report: Report, rig: Rig) -> None:
    count = 500 if rig.is_whole else 60
    with report.check(f"{count} busy connections stay under {BUSY_MEGABYTES} MB"):
        forget_earlier_load(rig)
        with rig.connected(count, 12 * count, *rig.documents):
            seconds = cpu_seconds(rig.box.process)
        each = (cpu_seconds(rig.box.process) - seconds) * 1000 / (12 * count)
        report.figure(f"busy: bb-mbox peaked at {rig.box.peak_megabytes():.0f} MB")
        report.figure(f"busy: {each:.2f} ms of its CPU for each document")
        require(rig.box.peak_megabytes() <= BUSY_MEGABYTES, rig.box.peak_megabytes())


def check_least_memory(report: Report, rig: Rig) -> None:
    count = 500 if rig.is_whole else 60
    with report.check(f"with {LEAST_MEBIBYTES} MiB for them, {count} busy connections are served"):
        rig.box.reload(connection_memory=LEAST_MEBIBYTES)
        try:
            forget_earlier_load(rig)
            before, events = rig.box.megabytes(), len(rig.box.events())
            with rig.connected(count, 4 * count, *rig.documents):
                rig.require_working()
            grown = rig.box.peak_megabytes() - before
            names = {each.get("anomaly", {}).get("event", "") for each in rig.box.events()[events:]}
        finally:
            rig.box.reload()
        report.figure(f"least memory: bb-mbox grew by {grown:.0f} MB")
        require(not any(".undecided." in name for name in names), names)
        require(grown <= LEAST_MEBIBYTES * 2**20 / 1e6 + count * IDLE_KILOBYTES / 1000, grown)


def check_slow_reader(report: Report, rig: Rig) -> None:
    with report.check("a slow reader on a fast site is not buffered for"):
        for path in ("large.txt", "video.mp4"):
            time.sleep(TRIM_SECONDS if rig.is_whole else 0)
            before = {daemon: daemon.megabytes() for daemon in (rig.box, rig.laptop)}
            for daemon in before:
                daemon.forget_peak()
            reader = rig.laptop.user.begin(f"{SITE}/{path}", "--limit-rate", "50k", "-o", "slow")
            time.sleep(10 if rig.is_whole else 3)
            grown = [round(daemon.peak_megabytes() - before[daemon], 1) for daemon in before]
            is_reading = reader.poll() is None
            reader.kill()
            reader.wait()
            report.figure(f"slow reader of {path}: bb-mbox and bb-proxy grew by {grown} MB")
            require(is_reading and max(grown) <= SLACK_MEGABYTES, grown)


def stall(stack: ExitStack, count: int) -> None:
    """Each begins a ClientHello, from an address that is not the honest client's."""
    for _ in range(count):
        stalled = stack.enter_context(socket.create_connection(MIDDLEBOX, 5, ("127.0.0.9", 0)))
        with suppress(OSError):
            stalled.sendall(b"\x16\x03\x01\x02\x00\x01")


def check_floods(report: Report, rig: Rig) -> None:
    with report.check("stalled handshakes fill every place, and an honest client is served"):
        rig.box.reload(max_connections=100)
        with ExitStack() as stack:
            stall(stack, 900)
            wait_until(lambda: rig.box.metric('connections_refused_total{reason="evicted'), "them")
            rig.require_working()
            require(rig.box.metric("connections_open") <= 101, "there are more than the limit")
        rig.box.reload()

    with report.check("in a flood of preparations, old and new clients are served"):
        forget_earlier_load(rig)
        command = ["bb-measure", "flood", "--middlebox", "[::1]:8440", "--trust", "signing.pub"]
        with subprocess.Popen(command, cwd=rig.host.folder) as flood:
            try:
                wait_until(lambda: rig.box.anomalies("ended.busy"), "the flood to be refused")
                start = time.monotonic()
                rig.require_working()
                served = time.monotonic()
                with Laptop(rig.host, "newcomer", 8481, *TRUST) as newcomer:
                    newcomer.user.expect(200, "", f"{SITE}/small.json")
                require(flood.poll() is None, "the flood ended early")
            finally:
                flood.kill()
        peak = rig.box.peak_megabytes()
        report.figure(
            f"flood: two requests took {served - start:.2f} s, a new client"
            f" {time.monotonic() - served:.1f} s; bb-mbox peaked at {peak:.0f} MB"
        )
        require(peak <= FLOOD_MEGABYTES, peak)


def check_no_descriptors(report: Report, rig: Rig) -> None:
    pid, kind = rig.box.process.pid, resource.RLIMIT_NOFILE
    with report.check("with no descriptor left nothing passes, and then it recovers"):
        limits = resource.prlimit(pid, kind)
        resource.prlimit(pid, kind, (rig.box.descriptors() + 20, limits[1]))
        try:
            with ExitStack() as stack:
                stall(stack, 100)
                wait_until(lambda: "Too many open files" in rig.box.log(), "them to run out")
                require(
                    not rig.laptop.user.gets(f"{SITE}/{ATTACK}", "--max-time", "2"), "it passed"
                )
            wait_until(lambda: rig.laptop.user.gets(f"{SITE}/small.json"), "its recovery")
        finally:
            resource.prlimit(pid, kind, limits)
        rig.require_working()


def check_oversize(report: Report, rig: Rig) -> None:
    proxy = ("127.0.0.1", int(rig.laptop.address.split(":")[1]))
    streams = [
        (rig.box, MIDDLEBOX, b"\x16\x03\x01\x40\x00\x01\xff\xff\xff"),
        (rig.box, ("127.0.0.1", 9440), b"GET /metrics HTTP/1.1\r\nX: "),
        (rig.laptop, proxy, b"CONNECT near.test:443 HTTP/1.1\r\nX: "),
        (rig.laptop, proxy, b"GET http://near.test/"),
    ]
    with report.check("an endless hello, head or address is not held"):
        for daemon, address, start in streams:
            before = daemon.megabytes()
            daemon.forget_peak()
            with socket.create_connection(address, 5) as stream, suppress(ConnectionError):
                stream.sendall(start + b"a" * 200_000_000)
                stream.recv(1000)
            require(daemon.peak_megabytes() - before <= SLACK_MEGABYTES, start)

    with report.check("an endless file is refused quickly, within 1 GB of address space"):
        for command in (
            "bb-mbox check --config /dev/zero",
            "bb-mbox check --key /dev/zero",
            "bb-mbox check --bundle /dev/zero",
            "bb-proxy check --config /dev/zero",
            "bb-proxy enrol /dev/zero",
            "bb-rules compile --rules /dev/zero",
            "bb-rules compile --rules lab.rules --disable-conf /dev/zero",
        ):
            done = rig.host.attempt("timeout", "10", "prlimit", "--as=1000000000", *command.split())
            require(done.returncode == 1 and "/dev/zero" in done.stderr, (command, done))
