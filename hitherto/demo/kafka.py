"""The demo's app on Kafka: the product's own commands, run as a user would run them."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from http.client import HTTPConnection
from pathlib import Path
from secrets import token_hex
from typing import Self

import polars as pl
from aiokafka import TopicPartition

from hitherto.training.progress import progress
from hitherto.training.recording import Streams
from hitherto.training.replay import read_events
from hitherto.training.send import publish
from stream_app.errors import CheckFailed
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topics
from stream_app.model import Model
from stream_app.web.listener import Listener

PATIENCE_S = 120
STOP_S = 15
MAX_TRICKLE_RATE = 500


class DemoApp:
    """A new app each time, so that no earlier run's history or topics get in the way."""

    def __init__(self, cluster: Cluster, folder: Path, model: Model) -> None:
        self.topics = Topics(f"demo-{token_hex(3)}")
        self._cluster, self._folder, self._model = cluster, folder, model
        self._log = folder / "worker.log"
        self._children: list[subprocess.Popen[bytes]] = []
        with Listener().bind() as free:
            self._host, self._port = free.getsockname()
        self.url = f"http://{self._host}:{self._port}/"

    def __enter__(self) -> Self:
        self._on_terminate = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.terminate()
            try:
                child.wait(STOP_S)
            except subprocess.TimeoutExpired:
                child.kill()
        signal.signal(signal.SIGTERM, self._on_terminate)

    def start(self, history: Path, files: dict[str, Path]) -> None:
        """Backfill the history, and wait until a worker is ready to score on it."""
        streams = (f"--stream={name}={file}" for name, file in files.items())
        self._run("backfill", history, *streams, "--model", self._model.path).wait()
        self._check()
        state = self._folder / "state"
        self._run("worker", "--model", self._model.path, "--state-dir", state, "--port", self._port)
        deadline = time.monotonic() + PATIENCE_S
        while not self._ready():
            self._check(deadline)
            time.sleep(0.1)

    def score(self, events: pl.DataFrame, others: Streams) -> list[bytes]:
        """Send the events without their labels, and return their committed scores."""

        async def exchange() -> list[bytes]:
            return (await asyncio.gather(self._send(events, others), self._receive(events.height)))[1]

        return asyncio.run(exchange())

    def trickle(self, events: pl.DataFrame, others: Streams, seconds: float) -> None:
        rate = min(2 * events.height / seconds, MAX_TRICKLE_RATE)
        with suppress(KeyboardInterrupt, TimeoutError):
            asyncio.run(asyncio.wait_for(self._send(events, others, rate), seconds))

    async def _send(self, events: pl.DataFrame, others: Streams, rate: float | None = None) -> None:
        spec = self._model.spec
        batches = list(read_events(events, spec, others))
        await publish(self._cluster, self.topics, spec, batches, rate, lambda _: self._check())

    async def _receive(self, count: int) -> list[bytes]:
        """All were sent to one partition, so their scores come in order."""
        scores: list[bytes] = []
        partition, deadline = TopicPartition(self.topics["scores"], 0), time.monotonic() + PATIENCE_S
        async with Reader(self._cluster) as reader:
            reader.positions[partition] = 0
            with progress("Scoring", count) as advance:
                while len(scores) < count:
                    if records := (await reader.poll([partition])).get(partition):
                        scores += [record.value or b"" for record in records]
                        advance(len(records))
                        deadline = time.monotonic() + PATIENCE_S
                    self._check(deadline)
        return scores

    def _run(self, *arguments: object) -> subprocess.Popen[bytes]:
        # Connection settings go through the environment, since arguments are visible to other users.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HITHERTO_")}
        settings = asdict(self._cluster) | {"app": self.topics.app}
        given = {f"HITHERTO_{name.upper()}": str(value) for name, value in settings.items() if value}
        with self._log.open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-m", "hitherto", *map(str, arguments)],
                env=inherited | given,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._children.append(child)
        return child

    def _ready(self) -> bool:
        connection = HTTPConnection(self._host, self._port, timeout=5)
        try:
            connection.request("GET", "/ready")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def _check(self, deadline: float = float("inf")) -> None:
        if any(child.poll() for child in self._children):
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CheckFailed(f"a step of the demo failed; {self._log} ends with: {last_line}")
        if time.monotonic() > deadline:
            raise CheckFailed(f"the worker made no progress for {PATIENCE_S} seconds; see {self._log}")
