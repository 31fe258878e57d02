"""How the live worker's cost changes with shards, with the keys in its state, and with one very busy key.

Each run is one worker process, fed through Kafka. Its timed scores are checked against an offline replay.
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import hitherto
from benchmarks import contenders, staged_worker
from benchmarks.arena import Arena, Drain, broker_at, enter
from benchmarks.contenders import Launch
from benchmarks.harness import HITHERTO, Failures, best_of, print_table, require, scratch
from benchmarks.workloads import WORKLOADS, Workload, card_payments, card_spec

ACCOUNTS = WORKLOADS["accounts"]
_LAST_DAY = {"by": "TERMINAL_ID", "window": "1d"}
HOT = Workload(
    "hot",
    lambda: card_spec(
        {"count": _LAST_DAY | {"agg": "count"}}
        | {agg: _LAST_DAY | {"agg": agg, "of": "TX_AMOUNT"} for agg in ("mean", "std", "max")}
    ),
    "CUSTOMER_ID",
    card_payments,
)


async def with_shards(broker: str, shards: int, events: int) -> list[object]:
    warm_up = min(events, 50_000)
    stream = ACCOUNTS.events(warm_up + events)
    answers, worker = ACCOUNTS.answers(stream, warm_up), contenders.hitherto(shards)
    with tempfile.NamedTemporaryFile(dir=scratch("runs")) as file:

        def command(launch: Launch) -> list[object]:
            return [
                sys.executable,
                "-m",
                staged_worker.__name__,
                file.name,
                *worker.command(launch)[len(HITHERTO) :],
            ]

        readings: list[np.ndarray] = []
        async with enter(broker, worker._replace(command=command), ACCOUNTS) as arena:
            await arena.drain(stream[:warm_up])
            drain = await arena.drain(
                stream[warm_up:], answers, lambda: readings.append(staged_worker.totals(Path(file.name)))
            )
    total = 1e6 * drain.cpu / events
    if shards == 1:
        return [shards, drain.rate, total, *[""] * 5, drain.peak_mb]
    stages = (1e6 * (readings[1] - readings[0]) / events).tolist()
    require(all(stages), "a stage was charged no CPU time")
    return [shards, drain.rate, total, *stages, total - sum(stages), 1e6 / stages[0], drain.peak_mb]


def shards(broker: str, options: argparse.Namespace) -> None:
    stages = ["Intake µs", "All shards µs", "All scorers µs", "Other threads µs"]
    print_table(
        f"Shards in one worker: CPU per event, {options.events:,} events",
        ["Shards", "Events/s", "Total µs", *stages, "Intake's ceiling, events per CPU s", "Peak MB"],
        [asyncio.run(with_shards(broker, count, options.events)) for count in options.shards],
    )


def keyed_stream(keys: int, events: int) -> pl.DataFrame:
    """Each first event brings a new sender and a new receiver. Timed events pick both among all, evenly."""
    first, random = keys // 2, np.random.default_rng(0)

    def names() -> pl.Series:
        numbers = np.concatenate([random.permutation(first), random.integers(0, first, events)])
        return "C" + pl.Series(numbers + 10**9).cast(pl.String)

    return ACCOUNTS.events(first + events).with_columns(nameOrig=names(), nameDest=names())


async def with_keys(broker: str, counts: list[int], events: int) -> list[Drain]:
    """Every worker is filled before any is timed, so that the timings are seconds apart and not minutes."""
    async with AsyncExitStack() as stack:
        filled = []
        for count in counts:
            stream = keyed_stream(count, events)
            arena = await stack.enter_async_context(enter(broker, contenders.hitherto(), ACCOUNTS))
            filled.append((arena, stream[-events:], ACCOUNTS.answers(stream, count // 2)))
            await arena.drain(stream[:-events])
        return [await arena.drain(timed, answers) for arena, timed, answers in filled]


def keys(broker: str, options: argparse.Namespace) -> None:
    drains = asyncio.run(with_keys(broker, options.keys, options.events))
    print_table(
        f"Keys in state: {options.events:,} events, each for two known accounts picked evenly",
        ["Keys", "Events/s", "Events per CPU s", "Peak MB", "Rate over the first row's"],
        [
            [count, drain.rate, drain.rate_per_cpu, drain.peak_mb, drain.rate / drains[0].rate]
            for count, drain in zip(options.keys, drains, strict=True)
        ],
    )


async def largest_record(arena: Arena) -> int:
    """In bytes, over the worker's internal topics."""
    largest = 0
    async with arena.cluster.admin() as admin:
        topics = set(await admin.list_topics())
    for topic in topics - {arena.inputs.topic, arena.scores.topic}:
        if arena.app in topic:
            for partition, offsets in (await arena.reader.extents(topic)).items():
                async for records in arena.reader.read(partition, offsets.start, offsets.stop):
                    sizes = (len(record.key or b"") + len(record.value or b"") for record in records)
                    largest = max(largest, *sizes)
    return largest


def hot_stream(in_window: int, events: int) -> pl.DataFrame:
    """One terminal takes every payment, evenly spaced so that its window stays equally full."""
    times = pl.Series(1_522_540_800_000_000 + 86_400_000_000 // in_window * np.arange(events))
    return HOT.events(events).with_columns(TX_DATETIME=times, TERMINAL_ID=0)


async def with_hot_key(broker: str, in_window: int, events: int) -> tuple[Drain, int]:
    first = max(in_window, min(events, 50_000))
    stream = hot_stream(in_window, first + events)
    answers = HOT.answers(stream, first)
    require(answers["count"].ge(in_window).all(), f"the window does not hold {in_window} events")
    async with enter(broker, contenders.hitherto(), HOT) as arena:
        await arena.drain(stream[:first])
        return await arena.drain(stream[first:], answers), await largest_record(arena)


def hot(broker: str, options: argparse.Namespace) -> None:
    results = [asyncio.run(with_hot_key(broker, count, options.events)) for count in options.in_window]
    print_table(
        f"One busy key, live: count, mean, std and max over a day, {options.events:,} events",
        [
            "In its window",
            "Events/s",
            "CPU µs per event",
            "CPU over the first row's",
            "Largest record, bytes",
        ],
        [
            [count, drain.rate, 1e6 / drain.rate_per_cpu, drain.cpu / results[0][0].cpu, largest]
            for count, (drain, largest) in zip(options.in_window, results, strict=True)
        ],
    )
    rows = 3 * max(options.in_window)
    replays = [partial(hitherto.replay, hot_stream(count, rows), HOT.spec) for count in options.in_window]
    seconds = [best_of(replay, 2) for replay in replays]
    print_table(
        f"The same key in replay: {rows:,} events in memory",
        ["In its window", "µs per event", "Time over the first row's"],
        [
            [count, 1e6 * wall / rows, wall / seconds[0]]
            for count, wall in zip(options.in_window, seconds, strict=True)
        ],
    )


def main() -> None:
    parts: dict[str, Callable[[str, argparse.Namespace], None]] = {"shards": shards, "keys": keys, "hot": hot}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--events", type=int, default=400_000, help="timed in each run")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--keys", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--in-window", type=int, nargs="+", default=[100, 1_000_000])
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options = parser.parse_args()
    with Failures() as failures, broker_at(options.broker) as broker:
        for name in options.parts:
            with failures.noted():
                parts[name](broker, options)


if __name__ == "__main__":
    main()
