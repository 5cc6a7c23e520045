#!/usr/bin/env python3
"""CPU time for queries of a week of history, beside VictoriaMetrics.

Both get the same history, which ends now. VictoriaMetrics is fully merged, and its cache is off. The run fails
if the two disagree on an answer. A figure is the median of several queries, and includes Redis' CPU time.
It needs Debian's victoria-metrics.
"""

import argparse
import http.client
import json
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import rig
from paths import daemon_on, report
from week import Week

MINUTE, HOUR, DAY = 60, 3600, 86_400
#: The embedded store starts to compact a backfill within this many seconds.
COMPACTION_DELAY = 65


@dataclass
class Query:
    label: str
    promql: str
    span: int
    step: int
    #: How far apart the two may be, as a share of the larger value.
    tolerance: float = 1e-6
    #: The same question to /v1/query.
    native: str = ""

    def times(self, end: int) -> range:
        """Whole steps, without the first hour, before which windows would have no history."""
        return range((end - min(self.span, 7 * DAY - HOUR)) // self.step * self.step + self.step, end + 1, self.step)

    def path(self, end: int) -> str:
        times = self.times(end)
        form = {"query": self.promql, "start": times[0], "end": times[-1], "step": self.step}
        return f"/api/v1/query_range?{urlencode(form)}"

    def native_path(self, end: int) -> str:
        times = self.times(end)
        return f"/v1/query?{self.native}&from={times[0] - self.step}&to={times[-1]}&step={self.step}s"


ONE = 'increase(requests{service="s3", route="/v1/r0", status="200"}[1m])'
ERRORS = 'sum by (service) (rate(requests{status=~"5.."}[5m])) / sum by (service) (rate(requests[5m]))'
P99 = "histogram_quantile(0.99, sum by (service, le) (increase(latency_bucket[%s])))"
SUMS = "sum by (service) (%s)"
# VictoriaMetrics has one of a minute's three readings, does not cut a minute at a window's edge, and knows only
# which bucket a percentile is in.
QUERIES = [
    Query("One counter, 7 days by minute", ONE, 7 * DAY, MINUTE),
    Query("Counters, a day by minute", SUMS % "rate(requests[5m])", DAY, MINUTE, native="name=requests&by=service"),
    Query("7 days by hour", SUMS % "increase(requests[1h])", 7 * DAY, HOUR, native="name=requests&by=service"),
    Query("7 days by `10m`, over `10m15s`", SUMS % "rate(requests[10m15s])", 7 * DAY, 10 * MINUTE, 0.05),
    Query(
        "Their one sum, 7 days by minute", "sum(increase(requests[1m]))", 7 * DAY, MINUTE, native="name=requests&by="
    ),
    Query("A ratio of two sums, a day by minute", ERRORS, DAY, MINUTE),
    Query("`topk(10)`, a day by minute", "topk(10, rate(requests[5m]))", DAY, MINUTE),
    Query("Gauges, a day by minute", SUMS % "depth", DAY, MINUTE, native="name=depth&by=service"),
    Query("Their `max_over_time`", "max by (service) (max_over_time(depth[5m]))", DAY, MINUTE, 0.02),
    Query("7 days by hour", SUMS % "depth", 7 * DAY, HOUR, native="name=depth&by=service"),
    Query("Their `avg_over_time`", SUMS % "avg_over_time(depth[1h])", 7 * DAY, HOUR, 0.02),
    Query("p99 of timers, a day by minute", P99 % "1m", DAY, MINUTE, 0.52, "name=latency&by=service"),
    Query("7 days by hour", P99 % "1h", 7 * DAY, HOUR, 0.52, "name=latency&by=service"),
]


@dataclass
class Side:
    """What answers on a port, and the processes whose time counts."""

    port: int
    servers: Sequence[rig.Server]

    def cpu_seconds(self) -> float:
        return sum(server.cpu_seconds() for server in self.servers)

    def ask(self, path: str, body: Iterator[bytes] | None = None) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as link:
            link.request("POST" if body else "GET", path, body)
            reply = link.getresponse()
            answer = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{path}: {answer.decode()}")
        return answer

    def milliseconds(self, path: str, runs: int) -> float:
        times = []
        for _ in range(runs):
            before = self.cpu_seconds()
            self.ask(path)
            times.append((self.cpu_seconds() - before) * 1000)
        return statistics.median(times)

    def is_idle(self) -> bool:
        before = self.cpu_seconds()
        time.sleep(3)
        return self.cpu_seconds() - before < 0.1


@contextmanager
def victoria_metrics() -> Iterator[Side]:
    port = rig.free_port()
    flags = ["-storageDataPath=data", "-search.disableCache", "-search.latencyOffset=0s", "-retentionPeriod=2"]
    with rig.serve(["victoria-metrics", f"-httpListenAddr=127.0.0.1:{port}", *flags]) as server:
        side = Side(port, [server])
        rig.wait_for(lambda: side.ask("/health"))
        yield side


def fill(daemon: rig.Daemon, ours: Side, peer: Side, week: Week) -> None:
    """Returns when both have compacted it all."""
    daemon.send(week.statsd())
    daemon.settle()
    compacting = time.monotonic() + COMPACTION_DELAY
    peer.ask("/api/v1/import", week.victoria())
    for action in ("force_flush", "force_merge"):
        rig.wait_for(peer.is_idle)
        peer.ask(f"/internal/{action}")
    time.sleep(max(0, compacting - time.monotonic()))
    for side in (ours, peer):
        rig.wait_for(side.is_idle)


def points(answer: bytes, is_ranked: bool) -> dict[tuple[str, float], float]:
    """Each value, by its labels and its time. Ranked series may tie, so they go by their rank."""
    by_time = defaultdict(list)
    for series in json.loads(answer)["data"]["result"]:
        for when, value in series["values"]:
            by_time[when].append((float(value), json.dumps(series["metric"], sort_keys=True)))
    return {
        (f"rank {rank}" if is_ranked else labels, when): value
        for when, found in by_time.items()
        for rank, (value, labels) in enumerate(sorted(found, reverse=True))
        if not math.isnan(value)
    }


def check(query: Query, answers: Sequence[bytes]) -> None:
    ours, peers = (points(answer, query.promql.startswith("topk")) for answer in answers)
    if not ours:
        raise RuntimeError(f"{query.promql} has no result")
    for key in ours.keys() | peers.keys():
        if not math.isclose(ours.get(key, math.nan), peers.get(key, math.nan), rel_tol=query.tolerance):
            raise RuntimeError(f"{query.promql} at {key}: tallyd has {ours.get(key)}, and its peer {peers.get(key)}")


def measure(query: Query, sides: Sequence[Side], end: int, runs: int) -> None:
    check(query, [side.ask(query.path(end)) for side in sides])
    ours, peer = (side.milliseconds(query.path(end), runs) for side in sides)
    native = f"{sides[0].milliseconds(query.native_path(end), runs):.1f}" if query.native else ""
    report(query.label, f"{ours:.1f}", f"{peer:.1f}", f"{peer / ours:.1f}", native)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the tallyd to measure")
    parser.add_argument("--redis", action="store_true", help="in place of the embedded store")
    parser.add_argument("--size", type=float, default=1, help="1 is 2,000 counters, 500 gauges and 320 timers")
    parser.add_argument("--runs", type=int, default=9, help="of each query (default: 9)")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    end, store = int(time.time()) // MINUTE * MINUTE, "redis" if arguments.redis else "embedded"
    with daemon_on(arguments.binary, store, flush_interval="1s") as (daemon, redis), victoria_metrics() as peer:
        ours = Side(daemon.http_port, [daemon, *([redis] if redis else [])])
        fill(daemon, ours, peer, Week(end, arguments.size, arguments.seed))
        report("CPU milliseconds", f"PromQL, {store}", "VictoriaMetrics", "times ours", "`/v1/query`")
        report("---", *["---"] * 4)
        for query in QUERIES:
            measure(query, [ours, peer], end, arguments.runs)


if __name__ == "__main__":
    main()
