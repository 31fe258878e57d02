"""Kafka to Kafka: how fast each system drains a backlog, with durable state.

Each is started, scores a first part of the stream to warm up, and is then timed on the next part. Every
timed record is checked against an offline replay. The peers commit by count, for throughput, and so
that none waits for a timer at the end. With `--repeats`, the systems take turns and the figures are medians.
"""

import argparse
import asyncio
from collections.abc import Callable
from functools import cache, partial
from math import gcd
from typing import NamedTuple

import polars as pl

from benchmarks import contenders, formats, revisions
from benchmarks.arena import Drain, broker_at, enter
from benchmarks.contenders import Contender
from benchmarks.harness import Failures, note, print_table
from benchmarks.turns import in_turns, medians
from benchmarks.workloads import WORKLOADS, Workload

WARM_UP = 500_000  # at most, in events; the JVM is still compiling after 200,000
REPEAT_EVERY = 1000
HEADER = [
    "System",
    "Events",
    "Events/s",
    "CPU s",
    "Events per CPU s",
    "Peak MB",
    "Hitherto's lead",
    "Lead per CPU s",
]


class System(NamedTuple):
    title: str
    contender: Callable[[int], Contender]  # from the events between commits
    warm_up: int = WARM_UP


OURS = System("Hitherto", lambda _: contenders.hitherto())
PEERS = {
    "streams": System("Kafka Streams, no model", contenders.kafka_streams),
    "flink": System("Flink, no model", contenders.flink),
    "quix": System("Quix Streams", lambda events: contenders.quix(commit_events=events), 50_000),
    "faust": System("Plain Faust, at least once", lambda _: contenders.plain_faust(), 100),
}


def _as_it_is(contender: Contender) -> System:
    return System(contender.title, lambda _: contender)


def with_repeats(events: pl.DataFrame, workload: Workload) -> pl.DataFrame:
    """If there is an id, some events become copies of the one before. Counting them spoils later answers."""
    if not workload.spec.events.id:
        return events
    row = pl.int_range(pl.len())
    return events.select(pl.all().gather(row - (row % REPEAT_EVERY == 1).cast(pl.Int64)))


def compare(
    broker: str, workload: Workload, options: argparse.Namespace, systems: list[System], failures: Failures
) -> None:
    most = max(options.events)
    stream = workload.events(most + min(5 * most, WARM_UP))
    limits = {PEERS["quix"]: options.quix_events, PEERS["faust"]: options.faust_events}

    @cache
    def prepared(warm_up: int, events: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        first, timed = with_repeats(stream[:warm_up], workload), stream[warm_up : warm_up + events]
        return first, timed, workload.answers(pl.concat([first, timed]), workload.accepted(first))

    async def measure(system: System, events: int) -> Drain:
        warm_up = min(5 * events, system.warm_up)
        first, timed, answers = prepared(warm_up, events)
        contender = system.contender(gcd(warm_up, events, options.commit_events))
        async with enter(broker, contender, workload) as arena:
            await arena.drain(first)
            return await arena.drain(timed, answers)

    def figures(system: System, events: int) -> list[float]:
        drain = asyncio.run(measure(system, events))
        note(f"{drain.rate:,.0f} events a second, {drain.rate_per_cpu:,.0f} per CPU second")
        return [drain.rate, drain.cpu, drain.rate_per_cpu, drain.peak_mb]

    able = [system for system in systems if workload.name in system.contender(1).workloads]
    results: dict[tuple[System, int], list[list[float]]] = {}
    for size in options.events:
        runs = [(system, min(size, limits.get(system, size))) for system in able]
        jobs = {run: partial(figures, *run) for run in runs if run not in results}
        results |= in_turns(jobs, options.repeats, failures)
        found = {run: medians(results[run]) for run in runs if run in results}
        ours, rows = found.get((OURS, size)), []
        for (system, events), row in found.items():
            leads = [ours[0] / row[0], ours[2] / row[2]] if ours else ["", ""]
            rows.append([system.title, events, *row, *leads])
        title = f"Kafka to Kafka: {workload.name}, {size:,} events, median of {options.repeats}"
        print_table(title, HEADER, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--streams", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--earlier", nargs="+", default=[], metavar="REVISION", help=revisions.HELP)
    parser.add_argument("--formats", nargs="*", choices=list(formats.WRITERS), default=list(formats.WRITERS))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--commit-events",
        type=int,
        default=50_000,
        help="between a peer's commits; lowered until it divides the warm-up and the timed events",
    )
    parser.add_argument("--quix-events", type=int, default=300_000, help="at most this many for Quix")
    parser.add_argument("--faust-events", type=int, default=2000, help="at most this many for plain Faust")
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options = parser.parse_args()
    systems = [
        OURS,
        *(_as_it_is(contenders.earlier(revisions.Revision(name))) for name in options.earlier),
        *(PEERS[name] for name in options.peers),
    ]
    with Failures() as failures, broker_at(options.broker) as broker, formats.registry() as registry:
        systems += [_as_it_is(contenders.framed(name, registry)) for name in options.formats]
        for name in options.streams:
            compare(broker, WORKLOADS[name], options, systems, failures)


if __name__ == "__main__":
    main()
