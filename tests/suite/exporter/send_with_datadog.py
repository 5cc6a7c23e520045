"""Sends every type with Datadog's client. Arguments: the socket's URL, and the value of the tag `over`."""

import sys

from datadog.dogstatsd.base import DogStatsd


def main(url: str, over: str) -> None:
    client = DogStatsd(socket_path=url, socket_timeout=30, constant_tags=[f"over:{over}"], disable_telemetry=True)
    for _ in range(1000):
        client.increment("hits")
    with client:
        for _ in range(1000):
            client.increment("hits")
    client.gauge("level", 7.5)
    client.timing("wait", 250)
    client.histogram("size", 1)
    client.distribution("size", 2)
    for user in ("ana", "bo", "ana"):
        client.set("users", user)
    client.event("deployed", "two\nlines")
    client.service_check("check", 2, message="disk: full")
    client.close_socket()


if __name__ == "__main__":
    main(*sys.argv[1:])
