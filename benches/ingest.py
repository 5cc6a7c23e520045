#!/usr/bin/env python3
"""Measures the CPU that a statsd line costs tallyd, beside other servers, and checks tallyd's totals.

tallyd has its default settings. Each server has one core, and the sender another. Prints the median of the runs as a Markdown table.
"""

import argparse
import itertools
import os
import random
import shlex
import shutil
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import rig
from workloads import WORDS, WORKLOADS, Workload

WARM_UP = 4
SENDER_CORE, *_, SERVER_CORE = sorted(os.sched_getaffinity(0))
PINNED = ["taskset", "-c", str(SERVER_CORE)]
UNPINNED = ["taskset", "-c", f"{SENDER_CORE}-{SERVER_CORE}"]
COLLECTD = """Hostname "bench"\nInterval 10\nBaseDir "."\nPIDFile "pid"\nLoadPlugin statsd
<Plugin statsd>\nHost "127.0.0.1"\nPort "{port}"\n</Plugin>\n"""


@dataclass
class Payload:
    data: bytes
    lines: int
    counters: int


@dataclass
class Result:
    nanoseconds: float
    mib: float
    #: The share of datagrams that the kernel dropped.
    dropped: float


def pack(workload: Workload, seed: int) -> list[Payload]:
    groups: list[list[str]] = []
    room = 0
    for line in workload.lines(random.Random(seed)):
        if len(line) >= room:
            groups.append([])
            room = workload.payload
        groups[-1].append(line)
        room -= len(line) + 1
    payloads = []
    for group in groups:
        data = "".join(line + "\n" for line in group).encode()
        prefix = len(data).to_bytes(4, "little") if workload.transport == "unix" else b""
        payloads.append(Payload(prefix + data, len(group), sum(line.startswith("count.") for line in group)))
    return payloads


def connect(transport: str, port: int, directory: Path) -> socket.socket:
    family = socket.AF_UNIX if transport.startswith("unix") else socket.AF_INET
    link = socket.socket(family, socket.SOCK_DGRAM if transport in ("udp", "unixgram") else socket.SOCK_STREAM)
    link.connect(str(directory / transport) if family == socket.AF_UNIX else ("127.0.0.1", port))
    return link


def drops(port: int) -> int | None:
    """None until something is bound to the port."""
    rows = [row.split() for row in Path("/proc/net/udp").read_text().splitlines()]
    counts = [int(row[-1]) for row in rows if row[1].endswith(f":{port:04X}")]
    return sum(counts) if counts else None


def send(payloads: Iterator[tuple[socket.socket, Payload]], rate: int, seconds: float) -> tuple[int, int, int]:
    """Returns how many payloads, lines and counter lines it sent."""
    start, sent, lines, counters = time.perf_counter(), 0, 0, 0
    while (elapsed := time.perf_counter() - start) < seconds:
        if not rate or lines <= elapsed * rate:
            link, payload = next(payloads)
            link.sendall(payload.data)
            sent, lines, counters = sent + 1, lines + payload.lines, counters + payload.counters
    time.sleep(0.2)
    return sent, lines, counters


def drive(
    servers: Sequence[rig.Server], port: int, workload: Workload, payloads: list[Payload], seconds: float
) -> tuple[Result, int]:
    """The first server receives; the CPU of all is counted. Also returns the counter lines sent."""
    with ExitStack() as stack:
        senders = range(1 if workload.readers == 1 else 16 * workload.readers)
        links = [stack.enter_context(connect(workload.transport, port, servers[0].directory)) for _ in senders]
        stream = zip(itertools.cycle(links), itertools.cycle(payloads))
        _, _, early = send(stream, workload.rate, WARM_UP)
        cpu, warm_drops = sum(server.cpu_seconds() for server in servers), drops(port) or 0
        sent, lines, counters = send(stream, workload.rate, seconds)
        cpu = sum(server.cpu_seconds() for server in servers) - cpu
    dropped = ((drops(port) or 0) - warm_drops) / sent
    return Result(cpu / (lines * (1 - dropped)) * 1e9, servers[0].mib(), dropped), early + counters


def ask(daemon: rig.Daemon, path: str, end: float) -> None:
    while time.monotonic() < end:
        daemon.get(path)
        time.sleep(0.5)


def run_tallyd(options: argparse.Namespace, workload: Workload, payloads: list[Payload]) -> Result:
    with ExitStack() as stack:
        others = [stack.enter_context(rig.redis())] if options.redis else []
        flags = ["--unixgram", "unixgram", "--unix", "unix"]
        flags += [*(f"--store={redis.url}" for redis in others), *shlex.split(options.flags)]
        wrapper, threads = PINNED if workload.readers == 1 else UNPINNED, str(workload.readers)
        daemon = stack.enter_context(rig.tallyd(options.binary, *flags, wrapper=wrapper, ingest__threads=threads))
        with ThreadPoolExecutor() as pool:
            end = time.monotonic() + WARM_UP + options.seconds
            askers = [pool.submit(ask, daemon, path, end) for path in workload.requests]
            result, sent = drive([daemon, *others], daemon.port, workload, payloads, options.seconds)
            for asker in askers:
                asker.result()
        if sent and not drops(daemon.port):
            answers = (f"/v1/query?name=count.{word}*&step=day&by=" for word in WORDS)
            daemon.settle(turns=1)
            stored = sum(series["total"]["value"] for path in answers for series in daemon.json(path)["series"])
            if stored != sent:
                raise SystemExit(f"tallyd stored {stored} of {sent} counter lines")
        return result


@contextmanager
def collectd() -> Iterator[Callable[[int], list[str]]]:
    with tempfile.NamedTemporaryFile("w") as config:

        def command(port: int) -> list[str]:
            Path(config.name).write_text(COLLECTD.format(port=port))
            return ["collectd", "-f", "-C", config.name]

        yield command


def run_peer(
    command: Callable[[int], list[str]], workload: Workload, payloads: list[Payload], seconds: float
) -> Result:
    port = rig.free_port()
    with rig.serve([*PINNED, *command(port)]) as server:
        rig.wait_for(lambda: drops(port) is not None)
        return drive([server], port, workload, payloads, seconds)[0]


def describe(results: list[Result]) -> str:
    if not results:
        return ""
    dropped = statistics.median(result.dropped for result in results)
    figures = f"{statistics.median(result.nanoseconds for result in results):,.0f} ns"
    return f"{figures}, {max(result.mib for result in results):.0f} MiB" + (
        f", {dropped:.1%} dropped" if dropped else ""
    )


def template(text: str) -> Callable[[int], list[str]]:
    return lambda port: shlex.split(text.replace("{port}", str(port)))


def named(peers: list[str] | None) -> dict[str, Callable[[int], list[str]]]:
    return {name: template(command) for name, command in (peer.split("=", 1) for peer in peers or [])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--peer", action="append", metavar="NAME=COMMAND", help="with {port}; collectd by default")
    parser.add_argument("--dogstatsd-peer", action="append", metavar="NAME=COMMAND", help="one that reads tags too")
    parser.add_argument("--alone", action="store_true", help="measure no peer")
    parser.add_argument("--redis", action="store_true", help="store in Redis, and count its CPU too")
    parser.add_argument("--flags", default="", help="more flags for tallyd")

    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, {SENDER_CORE})
    with collectd() as packaged:
        tag_readers = named(options.dogstatsd_peer)
        peers = named(options.peer) | tag_readers
        if not peers and not options.alone and shutil.which("collectd"):
            peers["collectd"] = packaged
        print("| workload |", " | ".join(["tallyd", *peers]), "|\n" + "| --- " * (len(peers) + 2) + "|")
        for name in options.workloads or WORKLOADS:
            workload = WORKLOADS[name]
            columns: list[list[Result]] = [[] for _ in range(len(peers) + 1)]
            for _ in range(options.runs):
                payloads = pack(workload, random.randrange(1 << 32))
                columns[0].append(run_tallyd(options, workload, payloads))
                for column, (peer, command) in zip(columns[1:], peers.items(), strict=True):
                    if workload.plain or (peer in tag_readers and workload.transport == "udp"):
                        column.append(run_peer(command, workload, payloads, options.seconds))
            print(f"| {name} |", " | ".join(map(describe, columns)), "|", flush=True)


if __name__ == "__main__":
    main()
