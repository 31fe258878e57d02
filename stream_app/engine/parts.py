"""The features of one shard, on their way to be joined with the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_app.batch import columns
from stream_app.batch.columns import LATE, Columns, Text, length, missing
from stream_app.errors import StateDamaged


def pack(prior: Columns) -> bytes:
    """One shard's features, without the rows that it left missing."""
    packed: Columns = {}
    for name, column in prior.items():
        present = column != 0 if name == LATE else ~missing(column)
        bits = np.packbits(present).tobytes()
        packed[name], packed[f"_{name}"] = column[present], np.frombuffer(bits + bytes(-len(bits) % 8))
    return columns.encode(packed | {"_": np.array([length(prior)])})


def join(parts: Sequence[bytes]) -> Columns:
    """Put the packed features of all shards together. Each value comes from its key's shard."""
    try:
        shards = list(map(_unpack, parts))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise StateDamaged(f"a shard's features are damaged: {error!r}") from None
    shapes = [{name: (type(values), len(rows)) for name, (values, rows) in one.items()} for one in shards]
    if any(shape != shapes[0] for shape in shapes):
        raise StateDamaged("the shards' features differ in their columns or their number of rows")
    prior: Columns = {}
    for shard in shards:
        for name, (values, present) in shard.items():
            text = isinstance(values, Text)
            if name not in prior:
                prior[name] = np.full(len(present), None if text else 0.0 if name == LATE else np.nan)
            prior[name][present] = values.to_list() if text else values
    return {
        name: Text(column.tolist()) if column.dtype == object else column for name, column in prior.items()
    }


def _unpack(data: bytes) -> dict[str, tuple[Any, np.ndarray]]:
    """Each column's values, and the rows that they belong to."""
    part, unpacked = columns.decode(data, ragged=True), {}
    size = int(part.pop("_").item())
    for name in dict.fromkeys([*(name.removeprefix("_") for name in part), LATE]):
        bits = np.unpackbits(part[f"_{name}"].view(np.uint8)).view(bool)
        if not 0 <= size <= len(bits) < size + 64 or np.count_nonzero(bits[:size]) != len(part[name]):
            raise ValueError(f"column {name} does not fit {size} rows")
        unpacked[name] = part[name], bits[:size]
    return unpacked
