"""Seeded statsd traffic. Counters are named `count.*` and always add 1, so that totals can be checked."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

WORDS = ["billing", "catalog", "gateway", "ledger", "mailer", "media", "orders", "profile", "ranker", "stock"]
LINES = 400_000

Lines = Callable[[random.Random], list[str]]


@dataclass(frozen=True)
class Workload:
    lines: Lines
    #: Lines a second; 0 is as fast as they can be sent.
    rate: int
    #: The most bytes in a datagram or write; 0 is one line in each.
    payload: int = 1432
    transport: str = "udp"
    #: Whether a server without tags can read it.
    plain: bool = False
    #: tallyd's `ingest.threads`. Several readers get every core, and many senders to share out.
    readers: int = 1
    #: What tallyd is asked over HTTP meanwhile, again and again.
    requests: tuple[str, ...] = ()


def name(series: int) -> str:
    return f"{WORDS[series % 10]}.{WORDS[series // 10 % 10]}.n{series}"


def sample(series: int, stem: str, rng: random.Random) -> str:
    """Of twenty series, twelve are counters, four gauges, three timers and one a set."""
    place = series // 100 % 20
    if place < 12:
        return f"count.{stem}:1|c"
    if place < 16:
        return f"level.{stem}:{rng.random() * 1000:.2f}|g"
    if place < 19:
        return f"took.{stem}:{rng.lognormvariate(3, 1):.3f}|ms"
    return f"seen.{stem}:user{rng.randrange(5000)}|s"


def each(series: int, line: Callable[[int, random.Random], str], more: int = LINES) -> Lines:
    """Every series once, and then random ones."""

    def lines(rng: random.Random) -> list[str]:
        order = [*range(series), *rng.choices(range(series), k=more)]
        rng.shuffle(order)
        return [line(number, rng) for number in order]

    return lines


def counter(series: int, _: random.Random) -> str:
    return f"count.{name(series)}:1|c"


def mixed(series: int, rng: random.Random) -> str:
    return sample(series, name(series), rng)


def tagged(series: int, rng: random.Random) -> str:
    return f"{sample(series, WORDS[series % 10], rng)}|#env:prod,host:web-{series % 50},route:/v1/items/{series}"


@cache
def long_tags(series: int) -> list[str]:
    return [f"{word}_label:{word}-value-{series * (place + 1) % 9973}" for place, word in enumerate(WORDS[:8])]


def shuffled(series: int, rng: random.Random) -> str:
    """Eight long tags, in one of their 40,320 orders."""
    return f"count.{WORDS[series % 10]}:1|c|#{','.join(rng.sample(long_tags(series), 8))}"


def skewed(rng: random.Random) -> list[str]:
    picks = rng.choices(range(100_000), weights=[1 / rank for rank in range(1, 100_001)], k=LINES)
    return [counter(series, rng) for series in picks]


def dated(series: int, rng: random.Random) -> str:
    return f"{counter(series, rng)}|#env:prod|T{int(time.time()) - rng.randrange(120)}"


def distribution(series: int, rng: random.Random) -> str:
    values = ":".join(f"{rng.lognormvariate(3, 1):.2f}" for _ in range(8))
    return f"took.{name(series)}:{values}|d|#env:prod|c:{series % 7:064x}"


def bad(series: int, rng: random.Random) -> str:
    return rng.choice(["bad.{}:1,5|c", "bad.{}", "bad.{}:1|x", "bad.{}:nan|g"]).format(name(series))


COUNTERS = each(10_000, counter)
WORKLOADS = {
    "single": Workload(COUNTERS, 100_000, payload=0, plain=True),
    "packed": Workload(COUNTERS, 1_000_000, plain=True),
    "flood": Workload(COUNTERS, 0, plain=True),
    "mixed": Workload(each(10_000, mixed), 500_000, plain=True),
    "tagged": Workload(each(10_000, tagged), 300_000),
    "thin": Workload(each(100_000, mixed), 100_000, plain=True),
    "wide": Workload(each(500_000, counter), 300_000, plain=True),
    "zipf": Workload(skewed, 1_000_000, plain=True),
    "long-tags": Workload(each(10_000, lambda series, _: shuffled(series, random.Random(series))), 200_000),
    # So many lines that none is sent twice, as a cache could learn them.
    "shuffled-tags": Workload(each(10_000, shuffled, 2_500_000), 100_000),
    "dated": Workload(each(10_000, dated), 300_000),
    "distributions": Workload(each(10_000, distribution), 100_000),
    # At this rate no line is sent twice, so each is a new series.
    "churn": Workload(lambda rng: [counter(series, rng) for series in range(900_000)], 25_000, plain=True),
    "bad": Workload(each(10_000, bad), 1_000_000, plain=True),
    "disturbed": Workload(COUNTERS, 1_000_000, requests=("/metrics", "/v1/query?name=*&from=-90m")),
    "two-readers": Workload(COUNTERS, 1_000_000, readers=2),
    "two-readers-flood": Workload(COUNTERS, 0, readers=2),
    "tcp": Workload(COUNTERS, 1_000_000, transport="tcp"),
    "unixgram": Workload(COUNTERS, 1_000_000, payload=8192, transport="unixgram"),
    "unix": Workload(COUNTERS, 1_000_000, payload=8192, transport="unix"),
    "unix-single": Workload(COUNTERS, 100_000, payload=0, transport="unix"),
    "unixgram-single": Workload(COUNTERS, 100_000, payload=0, transport="unixgram"),
    "tcp-single": Workload(COUNTERS, 100_000, payload=0, transport="tcp"),
}
