"""Score or reject: the one step that gives a transaction its outcome, in files, in a stream and live."""

from typing import NamedTuple

import numpy as np

from stream_app.batch.columns import Columns, Text, take
from stream_app.batch.packed import Packed
from stream_app.messages import MAX_OUTCOME_BYTES, Reject, encode_scores
from stream_app.scoring.scorer import ERROR, SCORE, Scorer

_ESCAPED_BYTES, _VALUE_BYTES = 6, 100  # in JSON at most: for a byte of text, and besides for any one value
_TOO_LARGE = "expected features that fit a record of the scores topic"
_NO_MESSAGES = Packed.of([])


class Outcomes(NamedTuple):
    scored: Columns
    places: np.ndarray  # of the scored rows, among those that were given
    messages: Packed  # one for each scored row, if they were asked for
    rejects: list[Reject]  # all the other rows


def score_or_reject(
    scorer: Scorer, rows: Columns, limit: int = MAX_OUTCOME_BYTES, messages: bool = True
) -> Outcomes:
    """A row is rejected if the model fails on it, or if its message has more than `limit` bytes."""
    scored, encoded = scorer.score(rows), _NO_MESSAGES
    bad = np.isnan(scored[SCORE])
    if messages or _longest_message(scored) > limit:
        encoded = encode_scores(scorer.model.spec, scorer.model.id, scored)
        bad |= encoded.sizes > limit
    if not bad.any():
        return Outcomes(scored, np.arange(len(bad)), encoded, [])
    kept, failed = np.flatnonzero(~bad), np.flatnonzero(bad)
    rejects = [
        Reject(row, error, "model_error") if error else Reject(row, _TOO_LARGE, "too_large")
        for row, error in zip(failed.tolist(), scored[ERROR][failed].to_list(), strict=True)
    ]
    return Outcomes(take(scored, kept), kept, encoded[kept] if messages else _NO_MESSAGES, rejects)


def _longest_message(scored: Columns) -> int:
    """An upper bound, which spares a file the writing of messages."""
    texts = (column.to_series().str.len_bytes() for column in scored.values() if isinstance(column, Text))
    text_bytes = sum(np.max(sizes.fill_null(0).to_numpy(), initial=0) for sizes in texts)
    return _ESCAPED_BYTES * (int(text_bytes) + len("".join(scored).encode())) + _VALUE_BYTES * len(scored)
