"""The features of one shard, on their way to be joined with the others."""

from collections.abc import Sequence

import numpy as np

from stream_app import columns
from stream_app.columns import LATE, Columns, Text, length, missing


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
    prior: Columns = {}
    for part in map(columns.decode, parts):
        size = int(part["_"][0])
        for name in (name for name in part if not name.startswith("_")):
            text = isinstance(part[name], Text)
            if name not in prior:
                prior[name] = np.full(size, None if text else 0.0 if name == LATE else np.nan)
            present = np.unpackbits(part[f"_{name}"].view(np.uint8), count=size).view(bool)
            prior[name][present] = part[name].to_list() if text else part[name]
    return {
        name: Text(column.tolist()) if column.dtype == object else column for name, column in prior.items()
    }
