#!/usr/bin/env python3
"""Times everything but ingest, at a usual size and at ten times it: paths.py BINARY [PART...]."""

import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import rig
import workloads

KINDS = ("counter", "gauge", "timer", "set")
RANDOM = random.Random(1)


def line(kind: str, series: int, samples: int = 1, dated: str = "") -> Iterator[str]:
    for _ in range(samples):
        value = {
            "counter": "1|c",
            "gauge": f"{RANDOM.random() * 100:.2f}|g",
            "timer": f"{RANDOM.lognormvariate(3, 1):.3f}|ms",
            "set": f"user{RANDOM.randrange(5000)}|s",
        }[kind]
        yield f"{kind}.requests:{value}|#env:prod,route:/v1/items/{series}{dated}"


def milliseconds(action: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def report(what: str, *figures: str) -> None:
    print(f"| {what} |", " | ".join(figures), "|", flush=True)


@contextmanager
def daemon_on(binary: str, store: str, **settings: str) -> Iterator[tuple[rig.Daemon, rig.Redis | None]]:
    with ExitStack() as stack:
        redis = stack.enter_context(rig.redis()) if store == "redis" else None
        settings = {"store": redis.url if redis else store, "flush_interval": "200ms", **settings}
        yield stack.enter_context(rig.tallyd(binary, wrapper=(), **settings)), redis


def idle(binary: str) -> None:
    for store in ("embedded", "redis"):
        with daemon_on(binary, store, flush_interval="1s") as (daemon, _):
            time.sleep(1)
            before = daemon.cpu_seconds()
            time.sleep(20)
            share = (daemon.cpu_seconds() - before) / 20
            report(f"idle, {store}", f"{share:.3%} of a core", f"{daemon.mib('VmRSS'):.1f} MiB")


def scrape(binary: str) -> None:
    for kind, count in [("counter", 100_000), ("counter", 1_000_000), ("timer", 10_000), ("timer", 100_000)]:
        with daemon_on(binary, "embedded", flush_interval="1s", limits__live_series="1100000") as (daemon, _):
            samples = 20 if kind == "timer" else 1
            lines = (text for series in range(count) for text in line(kind, series, samples))
            daemon.send(
                text.replace("requests", f"requests{place // samples % 20}") for place, text in enumerate(lines)
            )
            daemon.settle()
            plain = milliseconds(partial(daemon.get, "/metrics"))
            packed = milliseconds(partial(daemon.get, "/metrics", {"Accept-Encoding": "gzip"}), 3)
            report(
                f"scrape of {count:,} {kind}s", f"{plain:.0f} ms", f"{packed:.0f} ms gzipped", f"{daemon.mib():.0f} MiB"
            )


def queries(binary: str) -> None:
    for store, count in [(store, count) for store in ("embedded", "redis") for count in (100, 1000)]:
        with daemon_on(binary, store, flush_interval="1s") as (daemon, redis):
            now = int(time.time())
            dates = [f"|T{now - 60 * minute}" for minute in range(120)]
            cells = ((kind, series, date) for date in dates for kind in KINDS for series in range(count))
            daemon.send(text for kind, series, date in cells for text in line(kind, series, 3, date))
            daemon.settle()
            shapes = {f"{kind}s merged": f"query?name={kind}.requests&from=-119m&by=" for kind in KINDS}
            shapes["counters apart"] = "query?name=counter.requests&from=-119m"
            shapes["counters as CSV"] = "query?name=counter.requests&from=-119m&format=csv"
            shapes["one counter"] = "query?name=counter.requests&from=-119m&tag=route:/v1/items/7"
            shapes["hourly, timers merged"] = "hourly?name=timer.requests&by="
            times = {shape: milliseconds(partial(daemon.get, f"/v1/{path}"), 3) for shape, path in shapes.items()}
            report(
                f"{count:,} series × 120 minutes, {store}", *(f"{shape} {took:.1f} ms" for shape, took in times.items())
            )
            if redis:
                keys = sorted(redis.call("KEYS", "metrics:counter.requests*:minute:*"))
                report("a bare MGET of the counters' keys", f"{bare(redis, [['MGET', *keys]]):.1f} ms")


def bare(redis: rig.Redis, commands: list[list[object]]) -> float:
    """Milliseconds until the last reply has arrived, with no reply parsed."""
    payload = b"".join(map(rig.encode, commands)) + rig.encode(["ECHO", "done"])

    def exchange() -> None:
        with socket.create_connection(("127.0.0.1", redis.port)) as link:
            link.sendall(payload)
            while not link.recv(1 << 20).endswith(b"done\r\n"):
                pass

    return milliseconds(exchange)


def send_each_second(daemon: rig.Daemon, redis: rig.Redis, lines: list[str], seconds: int) -> list[float]:
    """Gives the CPU time of Redis and of the daemon at the end, and the time itself."""
    for _ in range(seconds):
        time.sleep(1.1 - time.time() % 1)
        daemon.send(lines)
    return [redis.cpu_seconds(), daemon.cpu_seconds(), time.monotonic()]


def fleet(binary: str) -> None:
    """The share of a core that one daemon takes of Redis, with a line a second for each series, over a minute."""
    for count in (1000, 10_000, 100_000):
        with daemon_on(binary, "redis", flush_interval="1s") as (daemon, redis):
            assert redis
            send = partial(send_each_second, daemon, redis, [workloads.mixed(n, RANDOM) for n in range(count)])
            # Both readings are in the middle of the 15 s over which batches are merged.
            before = send(15 + int(7 - time.time()) % 15)
            of_redis, of_daemon, took = (after - start for after, start in zip(send(60), before, strict=True))
            report(f"{count:,} series", f"Redis {of_redis / took:.1%}", f"tallyd {of_daemon / took:.1%}")


def moving(binary: str) -> None:
    for count in (20_000, 200_000):
        lines = [text for n in range(count) for text in line(KINDS[n % 4], n)]
        port = rig.free_port()
        with daemon_on(binary, f"redis://127.0.0.1:{port}") as (daemon, _):
            for _ in range(5):
                daemon.send(lines)
                time.sleep(0.4)
            with rig.redis(port=port):
                # The time includes the sender's pause between tries, which is up to a second.
                took = milliseconds(partial(rig.wait_for, lambda: not daemon.metric("tallyd_spool_batches"), 0.02), 1)
        report(f"replay of five flushes of {count:,} series", f"{took:,.0f} ms")
        with daemon_on(binary, "embedded") as (daemon, _), rig.redis() as redis:
            daemon.send(lines)
            daemon.settle()
            found = milliseconds(partial(daemon.get, "/v1/series?name=set.*&limit=100"))
            missed = milliseconds(partial(daemon.get, "/v1/series?name=*nowhere*"))
            report(f"search of {count:,} series", f"by prefix {found:.1f} ms", f"through all {missed:.0f} ms")
            daemon.process.terminate()
            daemon.process.wait()
            data = str(daemon.directory / "data")
            start = time.perf_counter()
            with rig.tallyd(binary, data_dir=data):
                report(f"start-up on {count:,} series", f"{(time.perf_counter() - start) * 1000:.0f} ms")
            command = [binary, "migrate", "--from", f"embedded:{data}", "--to", redis.url]
            took = milliseconds(partial(subprocess.run, command, check=True, capture_output=True), 1)
            report(f"migration of {count:,} series to Redis", f"{took / 1000:.1f} s")


PARTS = {part.__name__: part for part in (idle, scrape, queries, fleet, moving)}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](str(Path(sys.argv[1]).resolve()))
