"""What the values of a label column mean."""

import numpy as np
import polars as pl

from stream_app.columns import Numbers
from stream_app.messages.values import BOOLS
from stream_app.spec.input import Input

EXPECTED_LABEL = (
    "expected a label such as 1, true, yes or fraud, or their opposites; "
    "list other values as `fraud = [...]`, `genuine = [...]` or `unknown = [...]` under [input] in the spec"
)
INVALID = -1.0

_WORDS = BOOLS | dict.fromkeys(["fraud", "fraudulent"], 1.0)
_WORDS |= dict.fromkeys(["genuine", "legit", "legitimate", "not fraud", "non-fraud"], 0.0)


def read_labels(values: pl.Series, settings: Input) -> Numbers:
    """1 for fraud, 0 for genuine, NaN for not known yet, and INVALID for anything else."""
    listed = [(settings.fraud, 1.0), (settings.genuine, 0.0), (settings.unknown, np.nan)]
    own = {_spelling(word): meaning for words, meaning in listed for word in words}
    if values.dtype != pl.String and not own:
        numbers = values.cast(pl.Float64).to_numpy()
        return np.where((numbers == 0) | (numbers == 1) | np.isnan(numbers), numbers + 0.0, INVALID)
    meanings = _WORDS | {"nan": np.nan} | own
    words = values.cast(pl.String)
    mapping = {word: meanings.get(_spelling(word), INVALID) for word in words.drop_nulls().unique()}
    return words.replace_strict(mapping, default=None, return_dtype=pl.Float64).to_numpy(writable=True)


def _spelling(word: object) -> str:
    return str(word).strip().lower().removesuffix(".0")
