#!/usr/bin/env python3
"""Floods a daemon that has a memory budget with distinct series, while known counters go on.

Each flood gets a new daemon, and goes over TCP, whose flow control paces it so that nothing drops.
The exit status is 1 if a peak is over 1.5 times the budget, or a total is not exact.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import rig

TYPES = ("c", "g", "ms", "s")
#: What is new in each series. Tag sets are spread over enough names that memory is the first limit met.
SHAPES = {"names": "flood.n{id}:1|{type}", "tags": "flood.t{name}.{type}:1|{type}|#id:{id}"}
FLOODS = {f"{shape}-{kind}": [(shape, kind)] for shape in SHAPES for kind in TYPES}
FLOODS["mixed"] = [(shape, kind) for shape in SHAPES for kind in TYPES]
NAMES = 25
KNOWN = 100
ROUNDS = 10


def lines(flood: str, ids: range) -> Iterator[str]:
    """A new series for each id, and after each hundred a sample of a known counter."""
    forms = [SHAPES[shape].replace("{type}", kind) for shape, kind in FLOODS[flood]]
    for number in ids:
        yield forms[number % len(forms)].format(id=number, name=number % NAMES)
        if number % 100 == 0:
            yield f"known:1|c|#id:{number // 100 % KNOWN}"


def totals(daemon: rig.Daemon, query: str) -> list[int]:
    return [series["total"]["value"] for series in daemon.json(f"/v1/query?{query}")["series"]]


def is_exact(daemon: rig.Daemon, flood: str, count: int) -> bool:
    """Every known counter at every step, and the sum of the flood's own tagged counters with their overflow."""
    samples = len(range(0, count, 100))
    wanted = sorted(1 + len(range(place, samples, KNOWN)) for place in range(KNOWN))
    known = all(sorted(totals(daemon, f"name=known&step={step}")) == wanted for step in ("minute", "hour", "day"))
    forms = FLOODS[flood]
    folded = len(range(forms.index(("tags", "c")), count, len(forms))) if ("tags", "c") in forms else 0
    return known and sum(totals(daemon, "name=flood.t*&type=counter&step=day&by=")) == folded


def measure(binary: str, flood: str, count: int, budget: int) -> bool:
    with rig.tallyd(binary, limits__memory=f"{budget}MiB") as daemon:
        daemon.send([*(f"known:1|c|#id:{place}" for place in range(KNOWN)), "last:0|c"])
        began = time.monotonic()
        for turn in range(ROUNDS):
            daemon.send(lines(flood, range(count * turn // ROUNDS, count * (turn + 1) // ROUNDS)))
            daemon.get("/metrics")
        seconds = time.monotonic() - began
        # A new series would be refused, so a known one shows when two more flushes are stored.
        for value in (1, 2):
            daemon.send(["last:1|c"])
            rig.wait_for(lambda: totals(daemon, "name=last&step=day") == [value], 0.1)  # noqa: B023
        peak, live, refused = daemon.mib(), daemon.metric("tallyd_series"), daemon.metric("tallyd_limit_refusals_total")
        exact = is_exact(daemon, flood, count)
    figures = f"{peak:.0f} | {peak / budget:.2f} | {live:,.0f} | {refused:,.0f} | {seconds:.0f}"
    print(f"| {flood} | {figures} | {'yes' if exact else 'NO'} |", flush=True)
    return exact and peak < 1.5 * budget


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the path of tallyd")
    parser.add_argument("--series", type=int, default=10_000_000, help="distinct series in each flood")
    parser.add_argument("--budget", type=int, default=256, metavar="MIB", help="limits.memory")
    parser.add_argument("--flood", choices=FLOODS, action="append", help="repeatable; all by default")
    arguments = parser.parse_args()
    print("| flood | peak RSS, MiB | of the budget | live series | folded or refused | seconds | exact |")
    print("| --- " * 7 + "|")
    passed = [
        measure(arguments.binary, flood, arguments.series, arguments.budget) for flood in arguments.flood or FLOODS
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
