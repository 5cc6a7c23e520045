"""A week of believable history, in the forms that tallyd and VictoriaMetrics take."""

import json
import math
import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

MINUTES = 7 * 1440
SERVICES = 16
#: In milliseconds. With the last, which is infinite, VictoriaMetrics has 12 buckets for a timer.
BOUNDS = [5 * 2**power for power in range(11)]
#: A timer draws its minutes from this many, as Python would take too long to make every sample.
TIMER_MINUTES = 240


@dataclass
class Series:
    name: str
    labels: dict[str, str]
    #: The statsd type.
    letter: str
    #: For each minute, the values of its line, or nothing.
    values: Sequence[int | str]
    #: What Prometheus would have scraped at the start and after each minute, by the bound if it is a timer.
    scraped: dict[str, list[float]]


class Week:
    """Traffic follows the time of day. Each series has its own size, and its own noise."""

    def __init__(self, end: int, scale: float, seed: int) -> None:
        self.start, self.random = end - 60 * MINUTES, random.Random(seed)
        self.traffic = [1 + 0.6 * math.sin(2 * math.pi * minute / 1440) for minute in range(MINUTES)]
        makers = [(self.counter, 2000), (self.gauge, 500), (self.timer, 320)]
        self.series = [make(labels_of(number)) for make, count in makers for number in range(round(count * scale))]

    def between(self, low: float, high: float) -> float:
        """Every order of magnitude is as likely."""
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def events(self, rate: float, traffic: Sequence[float]) -> list[int]:
        """With the mean of a Poisson process, and about its variance."""
        uniform = self.random.random
        return [
            int(mean + uniform() + (uniform() - uniform()) * min(mean, math.sqrt(6 * mean)))
            for mean in (rate * level for level in traffic)
        ]

    def counter(self, labels: dict[str, str]) -> Series:
        counts = self.events(self.between(0.05, 5000), self.traffic)
        return Series("requests", labels, "c", counts, {"": list(accumulate(counts, initial=0))})

    def gauge(self, labels: dict[str, str]) -> Series:
        """Three readings a minute."""
        size, uniform = self.between(10, 10_000), self.random.random
        readings = [[f"{size * (2 + level + uniform() / 50):.1f}" for _ in range(3)] for level in self.traffic]
        scraped = [float(three[-1]) for three in [readings[0], *readings]]
        return Series("depth", labels, "g", [":".join(three) for three in readings], {"": scraped})

    def timer(self, labels: dict[str, str]) -> Series:
        rate, median, spread = self.between(0.2, 200), math.log(self.between(10, 300)), self.random.uniform(0.3, 0.9)
        pool = [
            [round(min(self.random.lognormvariate(median, spread), BOUNDS[-1]), 1) for _ in range(count)]
            for count in self.events(rate, self.traffic[: 1440 : 1440 // TIMER_MINUTES])
        ]
        texts, in_order = [":".join(map(str, samples)) for samples in pool], [sorted(samples) for samples in pool]
        drawn = [(minute * TIMER_MINUTES // 1440 + self.random.randrange(20)) % len(pool) for minute in range(MINUTES)]
        scraped: dict[str, list[float]] = {}
        for bound in [*BOUNDS, math.inf]:
            counts = [bisect_right(samples, bound) for samples in in_order]
            label = "+Inf" if bound == math.inf else str(bound / 1000)
            scraped[label] = list(accumulate(map(counts.__getitem__, drawn), initial=0))
        return Series("latency", labels, "ms", [texts[choice] for choice in drawn], scraped)

    def statsd(self) -> Iterator[str]:
        """The lines of each minute, oldest first."""
        shapes = [
            (f"{one.name}:", f"|{one.letter}|#{','.join(map(':'.join, one.labels.items()))}") for one in self.series
        ]
        for minute, values in enumerate(zip(*(one.values for one in self.series), strict=True)):
            dated = f"|T{self.start + 60 * minute + 30}"
            lines = [f"{name}{value}{tail}{dated}" for (name, tail), value in zip(shapes, values, strict=True) if value]
            yield "\n".join(lines)

    def victoria(self) -> Iterator[bytes]:
        """The lines of a request to /api/v1/import."""
        times = json.dumps([(self.start + 60 * minute) * 1000 for minute in range(MINUTES + 1)])
        for one in self.series:
            for bound, values in one.scraped.items():
                name = {"__name__": f"{one.name}_bucket", "le": bound} if bound else {"__name__": one.name}
                metric = json.dumps({**name, **one.labels})
                yield f'{{"metric": {metric}, "values": {json.dumps(values)}, "timestamps": {times}}}\n'.encode()


def labels_of(number: int) -> dict[str, str]:
    own = number // SERVICES
    return {"service": f"s{number % SERVICES}", "route": f"/v1/r{own // 3}", "status": ("200", "404", "500")[own % 3]}
