"""Kafka to Kafka: how fast each system drains a backlog, with durable state.

Each is started, scores a first part of the stream to warm up, and is then timed on the next part. Every
timed record is checked against an offline replay. The peers commit every 50,000 events, for throughput.
"""

import argparse
import asyncio
from math import gcd

import polars as pl

from benchmarks import contenders
from benchmarks.arena import Drain, broker_at, enter
from benchmarks.harness import Failures, print_table
from benchmarks.workloads import WORKLOADS, Workload

# At most, in events. The JVM is still compiling after 200,000.
WARM_UP = {"hitherto": 500_000, "streams": 500_000, "quix": 50_000, "faust": 100}
TITLES = {
    "hitherto": "Hitherto",
    "streams": "Kafka Streams, no model",
    "quix": "Quix Streams",
    "faust": "Plain Faust, at least once",
}
HEADER = ["System", "Events", "Events/s", "CPU s", "Events per CPU s", "Peak MB"]


async def measure(broker: str, name: str, workload: Workload, stream: pl.DataFrame, events: int) -> Drain:
    warm_up = min(5 * events, WARM_UP[name])
    commit_events = gcd(warm_up, events, 50_000)  # so that no peer waits for a timer at the end
    contender = {
        "hitherto": contenders.hitherto(),
        "streams": contenders.kafka_streams(commit_events),
        "quix": contenders.quix(commit_events=commit_events),
        "faust": contenders.plain_faust(),
    }[name]
    answers = workload.answers(stream[: warm_up + events], warm_up)
    async with enter(broker, contender, workload) as arena:
        await arena.drain(stream[:warm_up])
        return await arena.drain(stream[warm_up : warm_up + events], answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--streams", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=list(WARM_UP)[1:], default=list(WARM_UP)[1:])
    parser.add_argument("--quix-events", type=int, default=300_000, help="at most this many for Quix")
    parser.add_argument("--faust-events", type=int, default=2000, help="at most this many for plain Faust")
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options = parser.parse_args()
    limits = {"quix": options.quix_events, "faust": options.faust_events}

    with Failures() as failures, broker_at(options.broker) as broker:
        for workload in map(WORKLOADS.__getitem__, options.streams):
            stream = workload.events(max(options.events) + max(WARM_UP.values()))
            drains: dict[tuple[str, int], Drain] = {}
            for size in options.events:
                runs = [(name, min(size, limits.get(name, size))) for name in ["hitherto", *options.peers]]
                for name, events in runs:
                    if (name, events) not in drains:
                        with failures.noted():
                            drains[name, events] = asyncio.run(
                                measure(broker, name, workload, stream, events)
                            )
                ours, rows = drains.get(runs[0]), []
                for run in filter(drains.__contains__, runs):
                    drain = drains[run]
                    ratios = (
                        [ours.rate / drain.rate, ours.rate_per_cpu / drain.rate_per_cpu] if ours else ["", ""]
                    )
                    figures = [drain.events, drain.rate, drain.cpu, drain.rate_per_cpu, drain.peak_mb]
                    rows.append([TITLES[run[0]], *figures, *ratios])
                header = [*HEADER, "Hitherto's lead", "Lead per CPU s"]
                print_table(f"Kafka to Kafka: {workload.name}, {size:,} events", header, rows)


if __name__ == "__main__":
    main()
