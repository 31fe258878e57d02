"""Reading JSON Lines, with the parser and the limits that apply to Kafka messages."""

import codecs
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from stream_app.errors import InputError
from stream_app.messages.records import parse
from training.files.blocks import ENCODING_ADVICE
from training.files.tables import MAX_COLUMNS, Chunk, Wanted, typed

_DECODER = msgspec.json.Decoder(dict)


def read_json_lines(blocks: Iterator[bytes], wanted: Wanted, as_messages: bool = False) -> Iterator[Chunk]:
    """`as_messages` leaves the values as lists, so that each is read alone and by the worker's rules."""
    start = 1
    for block in blocks:
        if start == 1:
            block = block.removeprefix(codecs.BOM_UTF8)
            _refuse_other_forms(block)
        lines = block.split(b"\n")[:-1]
        records, rejects = parse(lines, _DECODER)
        columns = dict(_flatten(records, "", wanted))
        values = list(columns.values())
        places = wanted.find(list(columns), complete=False)
        yield Chunk(
            {name: values[place] if as_messages else typed(values[place]) for name, place in places.items()},
            np.delete(np.arange(start, start + len(lines)), [reject.row for reject in rejects]),
            [(start + reject.row, reject.reason) for reject in rejects if lines[reject.row].strip()],
        )
        start += len(lines)


def _refuse_other_forms(block: bytes) -> None:
    if b"\0" in block[:100]:
        raise InputError(f"is not UTF-8 text; {ENCODING_ADVICE}")
    first = block.lstrip().partition(b"\n")[0].rstrip()
    if first in (b"[", b"{") or first.startswith(b"[{"):
        raise InputError("is not JSON Lines, which has one whole object on each line; `jq -c` converts to it")


def _flatten(records: list[dict[str, Any]], prefix: str, wanted: Wanted) -> Iterator[tuple[str, list[Any]]]:
    """Each key's values, with those of nested objects under dotted names."""
    keys = [key for key in dict.fromkeys(chain.from_iterable(records)) if wanted.reaches_into(prefix + key)]
    if len(keys) > MAX_COLUMNS:
        raise InputError(f"has more than the limit of {MAX_COLUMNS:,} keys")
    for key in keys:
        values = [record.get(key) for record in records]
        if dict in set(map(type, values)):
            nested = [value if type(value) is dict else {} for value in values]
            yield from _flatten(nested, f"{prefix}{key}.", wanted)
        yield prefix + key, values
