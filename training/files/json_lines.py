"""Reading JSON Lines, with the parser and the limits that apply to Kafka messages."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from hitherto.training.files.blocks import ENCODING_ADVICE
from hitherto.training.files.tables import MAX_COLUMNS, Chunk, Wanted, typed
from stream_app.errors import InputError
from stream_app.messages.debezium import unwrapped
from stream_app.messages.finder import FieldFinder, Found
from stream_app.messages.records import Reject, parse
from stream_app.values.names import by_key, with_nested

_decode = msgspec.json.Decoder(dict).decode
_FIRST_LINES = 100


def read_json_lines(blocks: Iterator[bytes], wanted: Wanted, as_messages: bool = False) -> Iterator[Chunk]:
    """`as_messages` takes every line for a record of its own, whatever the first ones look like."""
    find = FieldFinder(wanted.names).in_payloads if wanted.names else _every_key
    start = 1
    for block in blocks:
        if start == 1:
            block = block.removeprefix(codecs.BOM_UTF8)
            if not as_messages:
                _refuse_other_forms(block)
        lines: Any = unwrapped(block.split(b"\n")[:-1], wanted.changes)
        if start == 1:
            find(lines[:_FIRST_LINES])  # once it has met their keys, it is quicker on the whole block
        found, rejects = find(lines)
        yield Chunk(
            {name: typed(values) for name, values in found.items()},
            np.delete(np.arange(start, start + len(lines)), [reject.row for reject in rejects]),
            [(start + reject.row, reject.reason) for reject in rejects if lines[reject.row].strip()],
        )
        start += len(lines)


def _refuse_other_forms(block: bytes) -> None:
    if block[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"\0{") or block[:4] == b"\0\0\0{":
        raise InputError(f"is not UTF-8 text; {ENCODING_ADVICE}")
    first = block.lstrip().partition(b"\n")[0].rstrip()
    if first in (b"[", b"{") or first.startswith(b"[{"):
        raise InputError("is not JSON Lines, which has one whole object on each line; `jq -c` converts to it")


def _every_key(lines: Sequence[bytes | None]) -> tuple[Found, list[Reject]]:
    records, rejects = parse(lines, _decode)
    columns = dict(islice(with_nested(by_key(records, bool), None), MAX_COLUMNS + 1))
    return {name: columns[name] for name in Wanted().find(list(columns))}, rejects
