"""Recovery, with default settings: failover, restoring to an empty disk, backfill, and a long backlog."""

import argparse
import asyncio
import resource
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import polars as pl

from benchmarks import contenders
from benchmarks.arena import Arena, broker_at, enter, records_of
from benchmarks.harness import HITHERTO, Child, Failures, note, print_table, require, run, scratch
from benchmarks.workloads import WORKLOADS, Workload, check_answers
from stream_app.control.status import Status, status_of
from stream_app.kafka.producer import BATCH_BYTES, append, open_producer
from stream_app.kafka.topics import Topic, Topics, ensure_topics
from stream_app.protocol.layout import open_layout
from stream_app.spec import TRANSACTIONS

WORKLOAD = WORKLOADS["accounts"]
PATIENCE_S = 900
TRICKLE = 20  # events every 20 ms while a worker is killed
SAMPLES = 10
CHECKED_EVENTS = 1000  # scored after a backfill


async def until(condition: Callable[[], Awaitable[object]], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not await condition():
        require(time.monotonic() < deadline, f"gave up waiting for {what}")
        await asyncio.sleep(0.05)


async def ready(child: Child) -> None:
    async def logged() -> bool:
        child.check()
        return '"message": "ready"' in child.log.read_text()

    await until(logged, "a worker to be ready")


async def status(arena: Arena) -> Status:
    return await status_of(await open_layout(arena.cluster, Topics(arena.app)))


@asynccontextmanager
async def app_on(
    broker: str, workload: Workload = WORKLOAD
) -> AsyncIterator[tuple[Arena, Callable[[], Child], Path]]:
    """A running worker, a way to start another on an empty disk, and a scratch folder."""
    async with enter(broker, contenders.hitherto(), workload) as arena:
        with tempfile.TemporaryDirectory(dir=scratch("runs")) as name, ExitStack() as stack:

            def another() -> Child:
                folder = Path(tempfile.mkdtemp(dir=name))
                command = arena.contender.command(contenders.Launch(broker, arena.app, workload, folder))
                return stack.enter_context(Child(command, folder / "log"))

            await ready(arena.child)
            yield arena, another, Path(name)


async def failover(broker: str, events: int, kills: int) -> None:
    stream = WORKLOAD.events(events + 60_000 * kills)
    trickle, rows = stream[events:].iter_slices(TRICKLE), []
    async with app_on(broker) as (arena, another, _), open_producer(arena.cluster) as producer:
        await arena.drain(stream[:events])

        async def send() -> None:
            await append(producer, *arena.inputs, records_of(next(trickle), WORKLOAD.key))
            await asyncio.sleep(0.02)

        owner = arena.child
        for kill in range(1, kills + 1):
            await ready(standby := another())
            await asyncio.sleep(3 + events / 200_000)  # for the standby to fill its copy
            require((await status(arena)).intake.owner.endswith(f"-{owner.process.pid}"), "the owner changed")
            for _ in range(50):
                await send()
            owner.stop(signal.SIGKILL)
            killed, unsent, seen = (
                time.perf_counter(),
                await arena.end(arena.inputs),
                await arena.end(arena.scores),
            )
            resumed = False
            while not resumed:
                await send()
                async for records in arena.reader.read(
                    arena.scores, seen, seen := await arena.end(arena.scores)
                ):
                    resumed |= arena.parse([records[-1].value])["offset"][0] >= unsent
            rows.append([kill, events, time.perf_counter() - killed])
            owner = standby
        await asyncio.to_thread(
            run, [*HITHERTO, "verify", "--broker", broker, "--app", arena.app, "--model", WORKLOAD.model()]
        )
    header = ["Kill", "Events in history", "Seconds until a later event is scored"]
    print_table("Failover to a standby after kill -9 (then verified)", header, rows)


async def restore(broker: str, keys: int, faust_keys: int) -> None:
    number = pl.int_range(pl.len()).cast(pl.String)
    history = WORKLOAD.generate(keys // 2, 2).with_columns(nameOrig="C" + number, nameDest="M" + number)
    async with app_on(broker) as (arena, another, folder):
        history.write_parquet(file := folder / "history.parquet")
        model, app = WORKLOAD.model(), ["--broker", broker, "--app", arena.app]
        await asyncio.to_thread(run, [*HITHERTO, "backfill", file, "--model", model, *app])

        async def saved() -> bool:
            return not (await status(arena)).shards[0].unsaved_entries

        await until(saved, "a checkpoint")
        arena.child.stop()
        start = time.perf_counter()
        arena.child = another()
        await ready(arena.child)
        ours = time.perf_counter() - start
        again = history.gather_every(max(1, len(history) // 1000)).with_columns(step=history["step"].max())
        await arena.drain(again.select(*WORKLOAD.spec.fields))
        async for records in arena.reader.read(arena.scores, 0, await arena.end(arena.scores)):
            found = arena.parse([record.value for record in records])
            counts = {*found["orig_prior_txn_count"], *found["dest_prior_txn_count"]}
            require(counts == {1}, f"restored accounts have {counts} earlier payments, not one each")
        arena.child.stop()

        note("running stock Faust")
        name = f"{arena.app}-{secrets.token_hex(2)}"
        await ensure_topics(arena.cluster, [Topic(changelog := f"{name}-accounts-changelog", compact=True)])
        async with open_producer(arena.cluster, max_batch_size=BATCH_BYTES) as producer:
            await append(
                producer, changelog, 0, ((b"C%d" % key, b"%016d" % key) for key in range(faust_keys))
            )
        peer = [sys.executable, "-m", "benchmarks.peers.faust_restore", broker, name, folder / "faust"]
        stock = await asyncio.to_thread(run, [*peer, f"C{faust_keys - 1}"])
        require(f"restored {faust_keys - 1:016}" in stock.output, f"stock Faust said: {stock.output[-500:]}")

    rows = [
        ["Hitherto", keys, ours, keys / ours],
        ["Stock Faust", faust_keys, stock.wall, faust_keys / stock.wall],
    ]
    header = ["System", "Keys", "Seconds from process start", "Keys/s", "Times stock Faust"]
    print_table("Restoring to an empty disk", header, [[*row, row[3] / rows[1][3]] for row in rows])


async def backfill(broker: str, workload: Workload, events: int) -> None:
    """Time both commands on one labelled file. The events that follow it must then see its transactions."""
    stream, spec, model = workload.generate(events + CHECKED_EVENTS, 2), workload.spec, workload.model()
    unlabelled = stream.select(*spec.fields)
    counted = [name for name, feature in spec.history.items() if feature.stream == TRANSACTIONS]
    answers = workload.answers(unlabelled, events).select(counted)
    async with app_on(broker, workload) as (arena, _, folder):
        stream[:events].write_parquet(file := folder / "history.parquet")
        commands = {
            "replay": ["--spec", model / "spec.toml", "-o", folder / "out.parquet"],
            "backfill": ["--model", model, "--broker", broker, "--app", arena.app],
        }
        walls = {
            name: (await asyncio.to_thread(run, [*HITHERTO, name, file, *arguments])).wall
            for name, arguments in commands.items()
        }
        await arena.drain(unlabelled[events:])
        found = await arena.scored(0, await arena.end(arena.scores))
        check_answers("the backfilled app", found.sort("offset"), answers, 0)
    rows = [[name, events, wall, wall / walls["replay"]] for name, wall in walls.items()]
    print_table(f"Loading history: {workload.name}", ["Command", "Events", "Seconds", "Times replay"], rows)


async def backlog(broker: str, events: int) -> None:
    rows: list[list[object]] = []
    async with app_on(broker) as (arena, _, _):
        draining = asyncio.create_task(arena.drain(WORKLOAD.events(events)))
        while len(rows) < SAMPLES:
            if draining.done():
                draining.result()
            if await arena.end(arena.scores) >= (due := events * (len(rows) + 1) // SAMPLES):
                resident_pages = int(Path(f"/proc/{arena.child.process.pid}/statm").read_text().split()[1])
                rows.append([due, resident_pages * resource.getpagesize() / 2**20, arena.child.peak_mb()])
            else:
                await asyncio.sleep(0.05)
        await draining
        require(not any((await status(arena)).lag.values()), "the backlog was not drained")
    print_table("Memory through a backlog of mostly new accounts", ["Events", "Resident MB", "Peak MB"], rows)


def main() -> None:
    parts = ["failover", "restore", "backfill", "backlog"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--history", type=int, default=1_000_000, help="events scored before the first kill")
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--faust-keys", type=int, default=1_000_000, help="at most this many for stock Faust")
    parser.add_argument("--backfill", type=int, default=2_500_000, help="events to backfill and to replay")
    parser.add_argument("--backfill-stream", choices=list(WORKLOADS), default="drafted")
    parser.add_argument("--backlog", type=int, default=10_000_000)
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options = parser.parse_args()
    with Failures() as failures, broker_at(options.broker) as broker:
        measurements = {
            "failover": lambda: failover(broker, options.history, options.kills),
            "restore": lambda: restore(broker, options.keys, min(options.keys, options.faust_keys)),
            "backfill": lambda: backfill(broker, WORKLOADS[options.backfill_stream], options.backfill),
            "backlog": lambda: backlog(broker, options.backlog),
        }
        for part in options.parts:
            with failures.noted():
                asyncio.run(measurements[part]())


if __name__ == "__main__":
    main()
