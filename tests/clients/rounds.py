"""Sends rounds of all four types with a stock client: rounds.py LIBRARY PORT MODE ROUNDS."""

import sys

import datadog
import statsd

library, port, mode, rounds = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
if library == "statsd":
    client = statsd.StatsClient("127.0.0.1", port, prefix=mode)
    client = client.pipeline() if mode == "buffered" else client
    count, finish = client.incr, client.send if mode == "buffered" else lambda: None
else:
    client = datadog.DogStatsd("127.0.0.1", port, namespace=mode, disable_buffering=mode != "buffered")
    count, finish = client.increment, client.flush
for number in range(1, rounds + 1):
    count("hits", 2)
    client.gauge("level", number)
    client.timing("took", number)
    client.set("who", number % 10)
finish()
