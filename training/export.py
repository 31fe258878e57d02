"""Replaying or scoring files into another file."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from hitherto.training.files.convert import FILE, LINE
from hitherto.training.files.formats import STANDARD_STREAM
from hitherto.training.files.output import destination, open_output
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.sources import data_files, tables_in
from hitherto.training.files.urls import Url, locate
from hitherto.training.progress import printable
from hitherto.training.replay import output_frame, replay, replay_into
from stream_app.batch.columns import Columns
from stream_app.errors import InputError
from stream_app.spec import Spec

if TYPE_CHECKING:
    from stream_app.scoring.scorer import Scorer
    from stream_app.scoring.summary import Summary


def export_features(
    files: Sequence[str],
    spec: Spec,
    output: str,
    streams: Mapping[str, str],
    cluster: str | None = None,
) -> None:
    def consume(batches: Iterator[Columns], _rejects: Rejects) -> None:
        _write(output, (output_frame(spec, rows) for rows in batches))

    _run(consume, files, spec, output, streams, cluster)


def export_scores(
    files: Sequence[str],
    scorer: Scorer,
    output: str,
    streams: Mapping[str, str],
    cluster: str | None = None,
) -> Summary:
    """A row on which the model fails is listed with the invalid ones, and is left out like them."""
    from stream_app.scoring.outcomes import score_or_reject
    from stream_app.scoring.summary import Summary

    spec, tables = scorer.model.spec, tables_in(files)

    def frames(batches: Iterator[Columns], summary: Summary, rejects: Rejects) -> Iterator[pl.DataFrame]:
        scored_rows = failures = 0
        for rows in batches:
            scored, places, _, failed = score_or_reject(scorer, rows, messages=False)
            for row, reason, _ in failed:
                rejects.add_invalid(tables[int(rows[FILE][row])].name, [(int(rows[LINE][row]), reason)])
            scored_rows, failures = scored_rows + len(places), failures + len(failed)
            summary.add(scored)
            yield output_frame(spec, scored, scorer.kinds)
        rejects.judge(None, scored_rows, failures)

    def consume(batches: Iterator[Columns], rejects: Rejects) -> Summary:
        summary = Summary(scorer.model)
        _write(output, frames(batches, summary, rejects))
        return summary

    return _run(consume, files, spec, output, streams, cluster)


def _run[T](
    consume: Callable[[Iterator[Columns], Rejects], T],
    files: Sequence[str],
    spec: Spec,
    output: str,
    streams: Mapping[str, str],
    cluster: str | None,
) -> T:
    if output != STANDARD_STREAM and _is_among(destination(output), [*files, *streams.values()]):
        raise InputError(f"{output} is also an input; write to another file")
    with Rejects(beside=output) as rejects:
        if output == STANDARD_STREAM:  # what has been printed cannot be taken back
            return consume(replay(files, spec, streams, rejects=rejects, cluster=cluster), rejects)
        return replay_into(
            lambda batches: consume(batches, rejects),
            files,
            spec,
            streams,
            rejects=rejects,
            cluster=cluster,
        )


def _is_among(output: Path | Url, names: Sequence[str]) -> bool:
    inputs = list(map(locate, names))
    if isinstance(output, Url):
        return any(output in data_files(url) for url in inputs if isinstance(url, Url))
    return output.exists() and any(
        isinstance(file, Path) and file.exists() and output.samefile(file) for file in inputs
    )


def _write(output: str, frames: Iterable[pl.DataFrame]) -> None:
    rows = 0
    with open_output(output) as write:
        for frame in frames:
            write(frame)
            rows += frame.height
    if output != STANDARD_STREAM:
        print(printable(f"Wrote {rows:,} rows to {output}"), file=sys.stderr)
