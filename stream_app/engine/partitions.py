"""History split by key. Once the order is fixed, keys do not affect each other.

So each partition of the rows can go through a History of its own, at any time and on any machine, with state
that fits in memory, and the features are the same to the bit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from stream_app.batch.columns import (
    AT,
    GENUINE,
    HELD,
    LATE,
    SERIAL,
    STREAM,
    TRANSACTION,
    UNTIL,
    Column,
    Columns,
    Numbers,
    Text,
    concat,
    keys_of,
    length,
    take,
)
from stream_app.batch.jit import kernel
from stream_app.batch.keys import compound_keys
from stream_app.engine.clock import CLOCK, PUNCTUAL, SETTLED
from stream_app.engine.history import History
from stream_app.engine.plan import Fields
from stream_app.engine.steps import shard_of
from stream_app.spec import TEXT_KINDS, Feature, Spec

MAX_PARTITIONS = 256
_BATCH_ROWS = 1 << 16
_KEY = np.complex128  # sixteen bytes that NumPy moves as one


class KeyGroup:
    """The features whose events are recorded under the same fields."""

    def __init__(self, spec: Spec, features: dict[str, Feature], partitions: int) -> None:
        self._spec, self._features, self._partitions = spec, features, partitions
        self._lookups = list(dict.fromkeys(key for one in features.values() for key in (one.key, one.lookup)))
        spelled = {one.of for one in features.values() if one.agg == "last"}
        spelled |= {name for one in features.values() if one.where for name in spec.filters[one.where].names}
        read = {
            *spelled,
            *(one.of for one in features.values()),
            *(name for key in self._lookups for name in key),
        }
        self._columns = sorted(filter(None, read))
        kinds = spec.all_kinds
        self._unspelled = {n for n in self._columns if n not in spelled and kinds.get(n, "id") in TEXT_KINDS}
        follows = any(spec.can_withdraw(one.stream) for one in features.values())
        self._optional = (SETTLED, PUNCTUAL, *((GENUINE, UNTIL, SERIAL, HELD) if follows else ()))

    @classmethod
    def all_of(cls, spec: Spec, partitions: int) -> list[KeyGroup]:
        groups: dict[Fields, dict[str, Feature]] = defaultdict(dict)
        for name, feature in spec.prior_features.items():
            groups[feature.key][name] = feature
        return [cls(spec, features, partitions) for features in groups.values()]

    def split(self, prepared: Columns) -> tuple[list[Columns], np.ndarray]:
        """Each partition's rows, and where each transaction's answers will be when those are laid end to end.

        A row that looks up other keys than its own goes to the partition of each.
        """
        keys = [compound_keys([keys_of(prepared[name]) for name in fields]) for fields in self._lookups]
        homes = np.column_stack([shard_of(some, self._partitions).astype(np.uint8) for some in keys])
        firsts = np.zeros(homes.shape, np.intp)  # for each lookup, the first of the row that has its home
        if len(keys) > 1:
            present = np.column_stack([some[:, 1] != 0 for some in keys])
            homes = np.where(present, homes, (homes * present).max(axis=1, keepdims=True))
            firsts = (homes[:, :, None] == homes[:, None, :]).argmax(axis=2)
        cells = np.flatnonzero(firsts == np.arange(len(keys)))
        cells = cells[np.argsort(homes.take(cells), kind="stable")]
        rows, scored = cells // len(keys), prepared[STREAM] == TRANSACTION
        places = np.empty(homes.shape, np.int32)
        places.put(cells, scored[rows].cumsum() - 1)

        columns = {name: prepared[name] for name in (AT, STREAM, CLOCK, *self._columns)}
        columns |= {name: prepared[name].keys.view(_KEY)[:, 0] for name in self._unspelled}
        columns |= {name: prepared[name] for name in self._optional if name in prepared}
        columns[STREAM] = _narrowed(columns[STREAM])
        routed, bounds = take(columns, rows), homes.take(cells).searchsorted(np.arange(self._partitions + 1))
        pieces = [take(routed, slice(*ends)) for ends in pairwise(bounds.tolist())]
        return pieces, np.take_along_axis(places, firsts, axis=1)[scored]

    def answer(self, partition: int, pieces: Iterable[Columns]) -> Iterator[Columns]:
        """The prior features of each of one partition's pieces, in order."""
        shard = (partition, self._partitions) if len(self._lookups) > 1 else (0, 1)
        history = History(self._spec, None, *shard, features=self._features)
        for some in _gathered(pieces):
            usual = ({SETTLED: piece[CLOCK], PUNCTUAL: np.zeros(length(piece))} | piece for piece in some)
            batch = concat(usual if any(SETTLED in piece or PUNCTUAL in piece for piece in some) else some)
            for name in self._unspelled:
                batch[name] = Text.unspelled(batch[name].view(np.uint64).reshape(-1, 2))
            prior = history.advance_prepared(batch | {STREAM: _widened(batch[STREAM])})
            prior = {name: _narrowed(column) for name, column in prior.items()}
            bounds = np.cumsum([0, *(np.count_nonzero(piece[STREAM] == TRANSACTION) for piece in some)])
            yield from (take(prior, slice(*ends)) for ends in pairwise(bounds.tolist()))

    def join(self, answers: Sequence[Columns], places: np.ndarray) -> Columns:
        """One batch's features, from every partition's answer to its piece of that batch."""
        joined, rows = concat(answers), dict(zip(self._lookups, places.T.astype(np.intp), strict=True))
        prior = {
            name: _widened(joined[name][rows[feature.lookup]]) for name, feature in self._features.items()
        }
        return prior | {LATE: _widened(np.max([joined[LATE][some] for some in rows.values()], axis=0))}


def _narrowed(column: Column) -> Column:
    """Most features are small counts, and writing them to disk takes longer than working them out."""
    largest = -1 if isinstance(column, Text) else _largest_count(column)
    return column if largest < 0 else np.asarray(column).astype(np.min_scalar_type(largest))


def _widened(column: Column) -> Column:
    return column if isinstance(column, Text) else column.astype(np.float64, copy=False)


@kernel
def _largest_count(values: Numbers) -> int:
    """-1 unless each value has the very bits of a 32-bit count."""
    largest = 0
    for value in values:
        if not (
            0 <= value < 2**32 and np.float64(int(value)).view(np.int64) == np.float64(value).view(np.int64)
        ):
            return -1
        largest = max(largest, int(value))
    return largest


def _gathered(pieces: Iterable[Columns]) -> Iterator[list[Columns]]:
    some, rows = [], 0
    for piece in pieces:
        some.append(piece)
        if (rows := rows + length(piece)) >= _BATCH_ROWS:
            yield some
            some, rows = [], 0
    if some:
        yield some
