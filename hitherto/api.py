"""The commands that work on files, as functions that also take and return data frames."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hitherto.training.recording import Sources, Streams
from hitherto.training.replay import output_frame, replay_into
from stream_app.batch.columns import Columns, concat, take
from stream_app.messages import Reject
from stream_app.model import Model
from stream_app.scoring.outcomes import score_or_reject
from stream_app.scoring.scorer import Scorer
from stream_app.spec import Spec, load_spec, parse_spec

if TYPE_CHECKING:
    from hitherto.training.audit.run import Audit
    from hitherto.training.train import Training

SpecLike = Spec | str | Path
ModelLike = Model | str | Path


def replay(
    data: Sources,
    spec: SpecLike,
    *,
    streams: Streams = None,
    references: Streams = None,
    cluster: str | None = None,
) -> Any:
    """The training set: each accepted transaction in order, with the features it had at the time.

    `data` is a pandas or Polars frame, a file, a folder, a URL of Parquet, or a list of those. The result
    is a pandas frame if `data` is one, and a Polars frame otherwise.
    """
    loaded = _spec(spec)

    def frames(batches: Iterable[Columns]) -> list[pl.DataFrame]:
        return [output_frame(loaded, rows) for rows in batches]

    return _like(data, replay_into(frames, data, loaded, joined(streams, references), cluster=cluster))


def train(data: Sources, spec: SpecLike, out: str | Path, **options: Any) -> Training:
    """Replay, fit, evaluate and audit, and write the model folder. Each finding of the audit is a warning.

    The options are `streams`, `references`, `since`, `until`, `holdout`, `cluster`, and your own `estimator`.
    """
    from hitherto.training.train import train

    training = train(data, _spec(spec), Path(out), **_with_streams(**options))
    for finding in training.findings:
        warnings.warn(str(finding), stacklevel=2)
    return training


def audit(data: Sources, spec: SpecLike, **options: Any) -> Audit:
    """The leak checks alone."""
    from hitherto.training.audit.run import audit

    return audit(data, _spec(spec), **_with_streams(**options))


def load(model: ModelLike) -> Model:
    """Read a model folder. It holds a pickle, so load only one that you trust."""
    if not isinstance(model, Model):
        model = Model.load(model)
        for note in model.notes:
            warnings.warn(note, stacklevel=2)
    return model


def score(
    data: Sources,
    model: ModelLike,
    *,
    shadow: ModelLike | None = None,
    streams: Streams = None,
    references: Streams = None,
    cluster: str | None = None,
) -> Any:
    """What `replay` gives, with a score, a decision and reasons. History starts empty.

    A row on which the model fails is kept, with no score; a warning counts such rows.
    """
    scorer = Scorer(load(model), load(shadow) if shadow else None)
    spec = scorer.model.spec

    def with_scores(rows: Columns) -> tuple[pl.DataFrame, list[Reject]]:
        scored, places, _, rejects = score_or_reject(scorer, rows, messages=False)
        if rejects:
            failed = np.array([reject.row for reject in rejects])
            scored = take(concat([scored, take(rows, failed)]), np.argsort(np.append(places, failed)))
        return output_frame(spec, scored, scorer.kinds), rejects

    parts = replay_into(
        lambda batches: list(map(with_scores, batches)),
        data,
        spec,
        joined(streams, references),
        cluster=cluster,
    )
    if errors := [reject.reason for _, rejects in parts for reject in rejects]:
        warnings.warn(f"rows with no score: {len(errors):,}; on the first, {errors[0]}", stacklevel=2)
    return _like(data, [frame for frame, _ in parts])


def joined(streams: Streams, references: Streams) -> Streams:
    return {**(references or {}), **(streams or {})}


def _with_streams(streams: Streams = None, references: Streams = None, **options: Any) -> dict[str, Any]:
    return options | {"streams": joined(streams, references)}


def _spec(spec: SpecLike) -> Spec:
    if isinstance(spec, Spec):
        return spec
    return parse_spec(spec) if isinstance(spec, str) and "\n" in spec else load_spec(spec)


def _like(data: Sources, frames: Iterable[pl.DataFrame]) -> Any:
    frame = pl.concat(frames)
    first = data[0] if isinstance(data, list | tuple) else data
    if not type(first).__module__.startswith("pandas"):
        return frame
    import pandas

    # Polars' own conversion needs PyArrow, which pandas does not.
    converted = pandas.DataFrame({column.name: column.to_numpy() for column in frame})
    for column in frame.select(pl.col(pl.Datetime("us", "UTC"))):
        converted[column.name] = converted[column.name].dt.tz_localize("UTC")
    return converted
