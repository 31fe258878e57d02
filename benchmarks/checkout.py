"""Latency of POST /score at a steady request rate, with a real broker and worker on this machine.

Requests leave on a fixed schedule whatever the replies do, and each is timed from when it was due.
"""

import argparse
import asyncio
import json
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import numpy as np
import polars as pl

from benchmarks.harness import HITHERTO, Child, note, print_table, require, run
from stream_app.kafka.local_broker import LocalBroker, free_port

SPEC = "paysim-preauth"


async def wait_until_ready(session: aiohttp.ClientSession, worker: Child) -> None:
    for _ in range(1200):
        worker.check()
        try:
            async with session.get("/ready") as reply:
                if reply.status == 200:
                    return
        except aiohttp.ClientConnectionError:
            pass
        await asyncio.sleep(0.1)
    require(False, worker.describe("did not become ready"))


async def load(url: str, worker: Child, payloads: list[str], rate: float) -> list[tuple[int, float, bytes]]:
    """Each request's status, latency and reply. The first one, which opens the connections, goes alone."""

    async def request(payload: str, due: float) -> tuple[int, float, bytes]:
        async with session.post("/score?deadline_ms=30000", data=payload) as reply:
            body = await reply.read()
        return reply.status, time.perf_counter() - due, body

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        await wait_until_ready(session, worker)
        first = await request(payloads[0], time.perf_counter())
        start, requests = time.perf_counter(), []
        for number, payload in enumerate(payloads[1:]):
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            requests.append(asyncio.create_task(request(payload, due)))
        return [first, *await asyncio.gather(*requests)]


def check_answers(folder: Path, payloads: list[str], replies: list[dict]) -> None:
    """Scoring the same transactions from a file, in the order that Kafka recorded, must give the same."""
    order = sorted(range(len(replies)), key=lambda number: replies[number]["source"]["offset"])
    lines = "".join(payloads[number] + "\n" for number in order)
    command = [*HITHERTO, "score", "-", "--model", folder / "model", "-o", "-"]
    output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout
    expected = [json.loads(line)["score"] for line in output.splitlines()]
    require([replies[number]["score"] for number in order] == expected, "replies differ from `score`")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=200, help="requests a second")
    parser.add_argument("--seconds", type=float, default=45, help="how long to measure")
    parser.add_argument("--warm-up", type=float, default=30, help="seconds of load before that, for the JVM")
    parser.add_argument("--train-rows", type=int, default=200_000)
    options = parser.parse_args()
    warm, measured = int(options.rate * options.warm_up), int(options.rate * options.seconds)

    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        note("training")
        rows = max(options.train_rows, warm + measured)
        run([*HITHERTO, "simulate", "--rows", rows, "-o", folder / "past.parquet"])
        run([*HITHERTO, "train", folder / "past.parquet", "--spec", SPEC, "-o", folder / "model"])
        events = pl.read_parquet(folder / "past.parquet").drop("isFraud").head(warm + measured)
        payloads = events.write_ndjson().splitlines()

        note("measuring")
        with LocalBroker(folder / "kafka") as broker:
            command = [*HITHERTO, "worker", "--model", folder / "model", "--broker", broker.address]
            command += ["--app", "checkout", "--state-dir", folder / "state", "--port", port]
            with Child(command, folder / "worker.log") as worker:
                results = asyncio.run(load(f"http://127.0.0.1:{port}", worker, payloads, options.rate))
        statuses = Counter(status for status, _, _ in results)
        require(set(statuses) == {200}, f"not every request was scored: {dict(statuses)}")
        check_answers(folder, payloads, [json.loads(body) for _, _, body in results])

    milliseconds = 1000 * np.array([latency for _, latency, _ in results])
    print_table(
        f"POST /score at {options.rate:g} requests a second",
        ["Period", "Requests", "p50 ms", "p90 ms", "p99 ms", "Slowest ms"],
        [
            [period, len(part), *np.percentile(part, [50, 90, 99, 100]).tolist()]
            for period, part in (("Warming up", milliseconds[:warm]), ("Steady", milliseconds[warm:]))
            if len(part)
        ],
    )


if __name__ == "__main__":
    main()
