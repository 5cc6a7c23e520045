#!/usr/bin/env python3
"""Times import, backup, restore, rename, delete and the list of counters at two sizes: data.py BINARY."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import rig
from storage import LETTERS, MIX, RANDOM, values

from atomic import fetch


def commands_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@dataclass
class Store:
    binary: str
    daemon: rig.Daemon
    redis: rig.Redis | None

    def run(self, label: str, *arguments: str) -> None:
        """Prints the wall time; the CPU time of the command, the daemon and Redis; and the daemon's peak memory."""
        clocks = [commands_cpu_seconds, self.daemon.cpu_seconds, *([self.redis.cpu_seconds] if self.redis else [])]
        before, began = [clock() for clock in clocks], time.monotonic()
        url = f"http://127.0.0.1:{self.daemon.http_port}"
        subprocess.run([self.binary, *arguments, "--url", url], check=True, capture_output=True)
        wall = time.monotonic() - began
        cpu = " + ".join(f"{clock() - start:.2f}" for clock, start in zip(clocks, before, strict=True))
        print(f"  {label:<16} {wall:6.2f} s, CPU {cpu} s, {self.daemon.mib():.0f} MiB", flush=True)


@contextmanager
def store(binary: str, kind: str) -> Iterator[Store]:
    with ExitStack() as stack:
        redis = stack.enter_context(rig.redis()) if kind == "redis" else None
        daemon = stack.enter_context(rig.tallyd(binary, store=redis.url if redis else "embedded"))
        yield Store(binary, daemon, redis)


def history(series: int, now: int) -> Iterator[str]:
    """Two days of minutes, for series of one name."""
    pools = {kind: values(kind, 2000) for kind in LETTERS}
    kinds = [MIX[number % len(MIX)] for number in range(series)]
    for age in range(2 * 86_400, 0, -60):
        for number, kind in enumerate(kinds):
            yield f"deep:{RANDOM.choice(pools[kind])}|{LETTERS[kind]}|#id:{number}|T{now - age}"


def rows(series: int, now: int) -> Iterator[str]:
    """A CSV file with two days of minutes. A fifth of the series are gauges."""
    pools = {kind: values(kind, 2000) for kind in ("counter", "gauge")}
    yield "name,type,tags,time,value\n"
    for number in range(series):
        kind = "counter" if number % 5 else "gauge"
        for age in range(2 * 86_400, 0, -60):
            yield f"past.{kind},{kind},id:{number},{now // 60 * 60 - age},{RANDOM.choice(pools[kind])}\n"


def add_counters(daemon: rig.Daemon, count: int) -> None:
    for _ in range(count // 10_000):
        increments = [{"name": f"stock:{RANDOM.getrandbits(64):x}"} for _ in range(10_000)]
        fetch(daemon.http_port, "/v1/counters", json.dumps({"increments": increments}).encode())


def flood(series: int, letter: str) -> Iterator[str]:
    return (f"flood:1|{letter}|#id:{RANDOM.getrandbits(64):x}" for _ in range(series))


def measure(binary: str, scale: int, file: str) -> None:
    """Each store is filled by a restore of the same file."""
    now = int(time.time())
    with store(binary, "embedded") as source:
        source.daemon.send(history(100 * scale, now))
        source.daemon.settle()
        subprocess.run([binary, "backup", file, "--yes", "--url", f":{source.daemon.http_port}"], check=True)
    for kind in ("embedded", "redis"):
        print(f"{kind}: {100 * scale:,} series with two days of minutes; a flood of {10_000 * scale:,} series")
        with store(binary, kind) as target:
            target.run("restore", "restore", file, "--yes")
            target.run("backup", "backup", f"{file}.again", "--yes")
            target.run("delete an hour", "delete", "deep", "--from", str(now - 9000), "--to", str(now - 5400), "--yes")
            target.run("rename", "rename", "deep", "moved", "--yes")
            target.run("merge", "rename", "moved", "--drop-tags", "id", "--yes")
            for label, letter, arguments in [
                ("fold a flood", "c", ["rename", "flood", "one", "--drop-tags", "id"]),
                ("fold gauges", "g", ["rename", "flood", "one", "--drop-tags", "id"]),
                ("delete a flood", "c", ["delete", "flood"]),
            ]:
                target.daemon.send(flood(10_000 * scale, letter))
                target.daemon.settle()
                target.run(label, *arguments, "--yes")


def measure_additions(binary: str, scale: int, file: str) -> None:
    with open(file, "w") as csv:
        csv.writelines(rows(100 * scale, int(time.time())))
    for kind in ("embedded", "redis"):
        print(f"{kind}: a file of {288_000 * scale:,} rows; {100_000 * scale:,} atomic counters")
        with store(binary, kind) as target:
            target.run("import", "import", file, "--yes")
        with store(binary, kind) as target:
            add_counters(target.daemon, 100_000 * scale)
            target.run("list counters", "counters")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for size in (1, 10):
            measure(sys.argv[1], size, f"{directory}/backup")
            measure_additions(sys.argv[1], size, f"{directory}/rows.csv")
