"""From a transaction's intended send time to its committed score, at a steady rate.

Quix Streams publishes when it commits, so it is tried with several commit intervals. The sender and the
`read_committed` reader share this process, and their delays count against every system alike.
"""

import argparse
import asyncio
import time

import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer

from benchmarks import contenders
from benchmarks.arena import STALL_S, Arena, broker_at, enter, records_of
from benchmarks.contenders import Contender
from benchmarks.harness import BenchmarkFailed, Failures, note, print_table
from benchmarks.workloads import WORKLOADS, Workload
from stream_app.kafka.producer import append, open_producer

FIRST_EVENTS = 1000  # scored before the clock starts, which shows that the system is up
TICK_S = 0.002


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


async def measure(
    broker: str, contender: Contender, workload: Workload, options: argparse.Namespace
) -> list[float]:
    """Percentiles of latency in milliseconds, the cores used and the peak memory."""
    warm_up, count = (int(options.rate * seconds) for seconds in (options.warm_up, options.seconds))
    events = workload.events(FIRST_EVENTS + warm_up + count)
    answers = workload.answers(events, FIRST_EVENTS)
    records = records_of(events[FIRST_EVENTS:], workload.key)
    async with enter(broker, contender, workload) as arena:
        await arena.drain(events[:FIRST_EVENTS])
        first_input, first_score = await arena.end(arena.inputs), await arena.end(arena.scores)
        cpu, start = arena.child.cpu(), time.perf_counter()
        due = start + 0.2 + np.arange(len(records)) / options.rate
        _, (messages, arrivals) = await asyncio.gather(
            send(arena, records, due), receive(arena, first_score, len(records))
        )
        cores = (arena.child.cpu() - cpu) / (time.perf_counter() - start)
        found = arena.parse(messages).with_columns(arrival=pl.Series(arrivals)).sort("offset")
        arena.check(found, answers, first_input)
        delays_ms = 1000 * (found["arrival"].to_numpy() - due)[warm_up:]
        return [*np.percentile(delays_ms, [50, 99, 99.9, 100]).tolist(), cores, arena.child.peak_mb()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000, help="events a second")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--warm-up", type=float, default=5, help="seconds at that rate which are not counted")
    parser.add_argument("--streams", nargs="+", choices=list(WORKLOADS), default=["accounts"])
    parser.add_argument("--quix-commit-ms", type=int, nargs="*", default=[5, 20, 50])
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options = parser.parse_args()
    systems = {"Hitherto": contenders.hitherto()}
    systems |= {
        f"Quix Streams, commits every {ms} ms": contenders.quix(ms / 1000) for ms in options.quix_commit_ms
    }

    with Failures() as failures, broker_at(options.broker) as broker:
        if not options.broker:  # a new broker is still compiling, which would count against whoever is first
            with failures.noted():
                cold = asyncio.run(
                    measure(broker, systems["Hitherto"], WORKLOADS[options.streams[0]], options)
                )
                note(f"warmed the broker; Hitherto's p99 meanwhile was {cold[1]:.0f} ms")
        for workload in map(WORKLOADS.__getitem__, options.streams):
            results = {}
            for title, contender in systems.items():
                with failures.noted():
                    results[title] = asyncio.run(measure(broker, contender, workload, options))
            ours = results.get("Hitherto")
            print_table(
                f"Send to committed score: {workload.name}, {options.rate:,}/s for {options.seconds:g} s",
                [
                    "System",
                    "p50 ms",
                    "p99 ms",
                    "p99.9 ms",
                    "Max ms",
                    "Cores",
                    "Peak MB",
                    "p99 over Hitherto's",
                ],
                [[title, *row, row[1] / ours[1] if ours else ""] for title, row in results.items()],
            )


if __name__ == "__main__":
    main()
