"""From a transaction's intended send time to its committed score, at a steady rate.

Quix Streams publishes when it commits, so it is tried with several commit intervals. The sender and the
`read_committed` reader share this process, and their delays count against every system alike. With
`--history`, each system first drains that many events as a backlog, and so is measured with large state.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer

from benchmarks import contenders, revisions
from benchmarks.arena import STALL_S, Arena, broker_at, enter, records_of
from benchmarks.contenders import Contender
from benchmarks.harness import BenchmarkFailed, Failures, note, print_table, scratch
from benchmarks.turns import in_turns, medians
from benchmarks.workloads import PIECE_ROWS, WORKLOADS, Workload
from stream_app.kafka.producer import append, open_producer

LEAST_HISTORY = 1000  # scored before the clock starts, which shows that the system is up
BROKER_WARM_UP_S = 20
TICK_S = 0.002
HEADER = [
    "System",
    "p50 ms",
    "p99 ms",
    "p99.9 ms",
    "Max ms",
    "Longest pause ms",
    "Cores",
    "Peak MB through the history",
    "Peak MB",
    "p99 over Hitherto's",
]


class Load(NamedTuple):
    """A backlog of `history` events, and then the steady `records`, whose first `warm_up` are not counted."""

    workload: Workload
    events: pl.LazyFrame
    history: int
    rate: int
    warm_up: int
    records: list[tuple[bytes, bytes]]
    answers: pl.DataFrame

    def backlog(self) -> Iterator[pl.DataFrame]:
        for start in range(0, self.history, PIECE_ROWS):
            yield self.events.slice(start, min(PIECE_ROWS, self.history - start)).collect()


@contextmanager
def load_of(workload: Workload, history: int, rate: int, warm_up_s: float, seconds: float) -> Iterator[Load]:
    """The stream is kept in files, so that the history need not fit in memory."""
    history, warm_up = max(history, LEAST_HISTORY), int(rate * warm_up_s)
    with tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
        files: list[Path] = []
        for piece in workload.pieces(history + warm_up + int(rate * seconds)):
            files.append(Path(folder, f"{len(files):06}.parquet"))
            workload.as_genuine(piece).write_parquet(files[-1])
        events = pl.scan_parquet(files).select(*workload.spec.fields)
        records = records_of(events.slice(history).collect(), workload.key)
        yield Load(workload, events, history, rate, warm_up, records, workload.answers(files, history))


async def send(arena: Arena, records: list[tuple[bytes, bytes]], due: np.ndarray) -> None:
    async with open_producer(arena.cluster) as producer:
        sent = 0
        while sent < len(records):
            now = time.perf_counter()
            reached = int(due.searchsorted(now, "right"))
            await append(producer, *arena.inputs, records[sent:reached])
            sent = reached
            await asyncio.sleep(now + TICK_S - time.perf_counter())


async def receive(arena: Arena, start: int, count: int) -> tuple[list[bytes], list[float]]:
    messages: list[bytes] = []
    arrivals: list[float] = []
    options = {"isolation_level": "read_committed", "fetch_max_wait_ms": 50}
    async with AIOKafkaConsumer(**arena.cluster.client_options(), **options) as consumer:
        consumer.assign([arena.scores])
        consumer.seek(arena.scores, start)
        while len(messages) < count:
            if not (records := (await consumer.getmany(timeout_ms=STALL_S * 1000)).get(arena.scores)):
                raise BenchmarkFailed(arena.child.describe(f"wrote nothing for {STALL_S} s"))
            arrivals += [time.perf_counter()] * len(records)
            messages += [record.value for record in records]
    return messages, arrivals


async def measure(broker: str, contender: Contender, load: Load) -> list[float]:
    """The figures of HEADER. A pause is the time between two arrivals of committed scores."""
    async with enter(broker, contender, load.workload) as arena:
        await arena.fill(load.backlog())
        history_mb = arena.child.peak_mb()
        first_input, first_score = await arena.end(arena.inputs), await arena.end(arena.scores)
        cpu, start = arena.child.cpu(), time.perf_counter()
        due = start + 0.2 + np.arange(len(load.records)) / load.rate
        _, (messages, arrivals) = await asyncio.gather(
            send(arena, load.records, due), receive(arena, first_score, len(load.records))
        )
        cores = (arena.child.cpu() - cpu) / (time.perf_counter() - start)
        parts = [arena.parse(messages[at : at + 50_000]) for at in range(0, len(messages), 50_000)]
        found = pl.concat(parts).with_columns(arrival=pl.Series(arrivals)).sort("offset")
        arena.check(found, load.answers, first_input)
        delays_ms = 1000 * (found["arrival"].to_numpy() - due)[load.warm_up :]
        pause_ms = 1000 * np.diff(arrivals[max(load.warm_up - 1, 0) :]).max()
        percentiles = np.percentile(delays_ms, [50, 99, 99.9, 100]).tolist()
        return [*percentiles, pause_ms, cores, history_mb, arena.child.peak_mb()]


def figures(broker: str, contender: Contender, load: Load) -> list[float]:
    return asyncio.run(measure(broker, contender, load))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000, help="events a second")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--warm-up", type=float, default=5, help="seconds at that rate which are not counted")
    parser.add_argument("--history", type=int, default=LEAST_HISTORY, help="events drained beforehand")
    parser.add_argument("--streams", nargs="+", choices=list(WORKLOADS), default=["drafted", "accounts"])
    parser.add_argument("--quix-commit-ms", type=int, nargs="*", default=[5, 20, 50])
    parser.add_argument("--earlier", nargs="+", default=[], metavar="REVISION", help=revisions.HELP)
    parser.add_argument("--repeats", type=int, default=1, help="systems take turns; figures are medians")
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options = parser.parse_args()
    versions = [contenders.hitherto(), *map(contenders.earlier, map(revisions.Revision, options.earlier))]
    systems = {version.title: version for version in versions}
    systems |= {
        f"Quix Streams, commits every {ms} ms": contenders.quix(ms / 1000) for ms in options.quix_commit_ms
    }
    workloads, pace = [WORKLOADS[name] for name in options.streams], (options.rate, options.warm_up)

    with Failures() as failures, broker_at(options.broker) as broker:
        if not options.broker:  # a new broker is still compiling, which would count against whoever is first
            seconds = min(options.seconds, BROKER_WARM_UP_S)
            with failures.noted(), load_of(workloads[0], LEAST_HISTORY, *pace, seconds) as load:
                cold = figures(broker, systems["Hitherto"], load)
                note(f"warmed the broker; Hitherto's p99 meanwhile was {cold[1]:.0f} ms")
        for workload in workloads:
            with load_of(workload, options.history, *pace, options.seconds) as load:
                jobs = {
                    title: partial(figures, broker, contender, load)
                    for title, contender in systems.items()
                    if workload.name in contender.workloads
                }
                runs = in_turns(jobs, options.repeats, failures)
            results = {title: medians(rows) for title, rows in runs.items()}
            ours = results.get("Hitherto")
            print_table(
                f"Send to committed score: {workload.name}, {options.rate:,}/s for {options.seconds:g} s "
                f"after {load.history:,} events, median of {options.repeats}",
                HEADER,
                [[title, *row, row[1] / ours[1] if ours else ""] for title, row in results.items()],
            )


if __name__ == "__main__":
    main()
