"""The demo's steps."""

import time
from itertools import pairwise
from math import inf
from pathlib import Path
from tempfile import mkdtemp

import msgspec
import numpy as np
import polars as pl

from hitherto.demo.display import Display
from hitherto.stream import Stream
from hitherto.training.progress import progress
from hitherto.training.simulate import simulate
from hitherto.training.simulate_streams import TIMES, around
from hitherto.training.train import train
from stream_app.errors import CheckFailed, InputError
from stream_app.kafka.cluster import Cluster
from stream_app.model import Model
from stream_app.spec import load_spec

SPEC = "paysim-streams"
HISTORY, UNSEEN, MODEL = "history.parquet", "unseen.csv", "model"
HISTORY_DAYS, UNSEEN_DAYS = 20, 6  # the days after those are traffic for the console
BATCH_ROWS = 5000


def run(rows: int, seed: int, folder: Path | None, cluster: Cluster | None, stay_s: float) -> None:
    folder = _empty_folder(folder)
    display = Display()
    spec = load_spec(SPEC)
    label = str(spec.events.label)

    with display.step("Simulate") as say:
        payments, others = around(simulate(rows, seed), seed)
        hours = [-inf, 24 * HISTORY_DAYS, 24 * (HISTORY_DAYS + UNSEEN_DAYS), inf]
        (history, known), (unseen, meanwhile), (later, afterwards) = (
            (
                _between(payments, "step", *span),
                {n: _between(some, TIMES[n], *span) for n, some in others.items()},
            )
            for span in pairwise(hours)
        )
        history.drop(label).write_parquet(folder / HISTORY)  # its labels come from the chargebacks
        unseen.write_csv(folder / UNSEEN)
        files = {name: folder / f"{name}.parquet" for name in known}
        for name, file in files.items():
            known[name].write_parquet(file)
            meanwhile[name].write_csv(folder / f"unseen-{name}.csv")
        say(
            f"{rows:,} payments over a month, {payments[label].sum():,} of them fraud; logins and chargebacks"
        )

    with display.step("Train") as say:
        training = train(folder / HISTORY, spec, folder / MODEL, streams=files)
        audit = f"{len(training.findings)} audit findings" if training.findings else "no leak found"
        say(f"on the first {HISTORY_DAYS} days, {len(spec.model.inputs)} inputs; {audit}")

    if cluster is None:
        outcomes = _embedded(display, training.model, folder / HISTORY, files, unseen.drop(label), meanwhile)
        display.results(training.model, _joined(unseen, outcomes), label)
        display.next_steps(folder / MODEL / "report.html", on_kafka=False)
        return

    from hitherto.demo.kafka import DemoApp

    with DemoApp(cluster, folder, training.model) as app:
        with display.step("Backfill") as say:
            app.start(folder / HISTORY, files)
            say(f"{history.height:,} past payments into the Faust worker of app {app.topics.app}")
        with display.step("Stream") as say:
            started = time.perf_counter()
            outcomes = app.score(unseen.drop(label), meanwhile)
            say(f"{_rate(len(outcomes), started)}, Kafka to Kafka")
        display.results(training.model, _joined(unseen, outcomes), label)
        display.next_steps(folder / MODEL / "report.html", on_kafka=True)
        if stay_s:
            display.console_page(app.url, stay_s)
            app.trickle(later.drop(label), afterwards, stay_s)


def _between(events: pl.DataFrame, time: str, after: float, until: float) -> pl.DataFrame:
    return events.filter(pl.col(time).is_between(after, until, closed="right"))


def _embedded(
    display: Display,
    model: Model,
    history: Path,
    files: dict[str, Path],
    events: pl.DataFrame,
    others: dict[str, pl.DataFrame],
) -> list[bytes]:
    with Stream(model) as stream:
        with display.step("Backfill") as say:
            say(f"{stream.backfill(history, streams=files):,} past payments into RocksDB")
        with display.step("Stream") as say, progress("Scoring", events.height) as advance:
            outcomes: list[bytes] = []
            reached, started = -inf, time.perf_counter()
            for batch in events.iter_slices(BATCH_ROWS):
                for name, some in others.items():
                    stream.record_many(
                        name, _between(some, TIMES[name], reached, batch["step"][-1]).to_dicts()
                    )
                outcomes += stream.score_json(batch.write_ndjson().encode().splitlines())
                reached = batch["step"][-1]
                advance(batch.height)
            say(f"{_rate(len(outcomes), started)}, with the events around them")
    return outcomes


def _rate(count: int, started: float) -> str:
    return f"{count:,} unseen payments at {count / (time.perf_counter() - started):,.0f} a second"


def _joined(unseen: pl.DataFrame, outcomes: list[bytes]) -> pl.DataFrame:
    """The payments, with their labels, beside what the scorer said without those."""
    messages = list(map(msgspec.json.decode, outcomes))
    if reject := next((message for message in messages if "reason" in message), None):
        raise CheckFailed(f"a simulated payment was rejected: {reject['reason']}")
    return unseen.with_columns(
        score=np.array([message["score"] for message in messages]),
        decision=pl.Series([message["decision"] for message in messages]),
        reasons=pl.Series([message["reasons"] for message in messages], dtype=pl.Object),
    )


def _empty_folder(folder: Path | None) -> Path:
    if folder is None:
        return Path(mkdtemp(prefix="hitherto-demo-"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}") from None
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; choose another --folder")
    return folder
