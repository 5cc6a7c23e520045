"""What the benchmarks share: servers on free loopback ports, and their CPU time and memory."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

PATIENCE = 300


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for(condition: Callable[[], object], pause: float = 0.005) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if condition():
                return
        except ConnectionError:
            pass
        if time.monotonic() > deadline:
            raise TimeoutError("the server did not get there")
        time.sleep(pause)


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    directory: Path

    def cpu_seconds(self) -> float:
        """By the process's CPU clock, whose id Linux derives from the process id."""
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def mib(self, field: str = "VmHWM") -> float:
        """The peak resident size, or another field of /proc's status."""
        rows = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(row.split()[1]) for row in rows if row.startswith(field)) / 1024


@contextmanager
def serve(command: Sequence[str], env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Runs a command in a directory of its own, and kills it afterwards."""
    with tempfile.TemporaryDirectory() as directory, open(f"{directory}/log", "wb") as log:
        process = subprocess.Popen(command, cwd=directory, env={**os.environ, **(env or {})}, stdout=log, stderr=log)
        try:
            yield Server(process, Path(directory))
        finally:
            process.kill()
            process.wait()


@dataclass
class Redis(Server):
    port: int

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def pipeline(self, commands: Iterable[Sequence[object]]) -> list[Any]:
        """Sends all the commands, and then reads their replies."""
        payloads = [encode(command) for command in commands]
        with socket.create_connection(("127.0.0.1", self.port)) as link, link.makefile("rb") as replies:
            link.sendall(b"".join(payloads))
            return [read_reply(replies) for _ in payloads]

    def call(self, *words: object) -> Any:
        return self.pipeline([words])[0]


def encode(command: Sequence[object]) -> bytes:
    words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def read_reply(stream: BinaryIO) -> Any:
    line = stream.readline()
    kind, text = line[:1], line[1:-2]
    if kind == b"*":
        return [read_reply(stream) for _ in range(int(text))]
    if kind == b"$":
        return None if int(text) < 0 else stream.read(int(text) + 2)[:-2]
    if kind in (b"-", b""):
        raise ConnectionError(text.decode())
    return int(text) if kind == b":" else text


@contextmanager
def redis(*arguments: str, port: int | None = None) -> Iterator[Redis]:
    port = port or free_port()
    with serve(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *arguments]) as server:
        started = Redis(server.process, server.directory, port)
        wait_for(lambda: started.call("PING"))
        yield started


@dataclass
class Daemon(Server):
    #: For UDP and TCP.
    port: int
    http_port: int

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> bytes:
        link = http.client.HTTPConnection("127.0.0.1", self.http_port)
        try:
            link.request("GET", path, headers=headers or {})
            reply = link.getresponse()
            body = reply.read()
        finally:
            link.close()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {body.decode()}")
        return body

    def json(self, path: str) -> Any:
        return json.loads(self.get(path))

    def metric(self, name: str) -> float:
        """The sum of one of tallyd's own metrics. They come first on the page, so the rest is not read."""
        link, total = http.client.HTTPConnection("127.0.0.1", self.http_port), 0.0
        try:
            link.request("GET", "/metrics")
            for line in map(bytes.decode, link.getresponse()):
                if line.startswith((f"{name} ", f"{name}{{")):
                    total += float(line.split()[-1])
                elif line.strip() and not line.startswith(("#", "tallyd_")):
                    break
        finally:
            link.close()
        return total

    def send(self, lines: Iterable[str]) -> None:
        """Over TCP, which drops nothing. Returns when the daemon has read them all."""
        with socket.create_connection(("127.0.0.1", self.port)) as link:
            with link.makefile("w", buffering=1 << 20) as stream:
                stream.writelines(line + "\n" for line in lines)
            link.shutdown(socket.SHUT_WR)
            link.recv(1)

    def settle(self, turns: int = 2) -> None:
        """Returns when all that the daemon has read is in the store. One turn does if it was read a while ago."""
        name = f"settled.{time.monotonic_ns()}"
        for turn in range(turns):
            self.send([f"{name}.{turn}:1|g"])
            wait_for(lambda: self.json(f"/v1/series?name={name}.{turn}")["series"], 0.02)  # noqa: B023


@contextmanager
def tallyd(binary: str, *arguments: str, wrapper: Sequence[str] = (), **settings: str) -> Iterator[Daemon]:
    """Settings are named as in the environment, such as limits__memory."""
    port, http_port = free_port(), free_port()
    statsd, web = f"127.0.0.1:{port}", f"127.0.0.1:{http_port}"
    command = [*wrapper, os.path.abspath(binary), "--udp", statsd, "--tcp", statsd, "--http", web, *arguments]
    env = {f"TALLYD_{key.upper()}": value for key, value in {"data_dir": "data", **settings}.items()}
    with serve(command, env) as server:
        daemon = Daemon(server.process, server.directory, port, http_port)
        wait_for(lambda: daemon.get("/-/ready"), 0.001)
        yield daemon
