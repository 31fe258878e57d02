"""From the bytes of a fetch to its committed records, in bounded memory however well they were compressed."""

import gzip
import struct
from collections.abc import Callable, Iterator
from compression import zstd
from io import BytesIO
from itertools import chain
from typing import Any, NamedTuple

import lz4.frame
from aiokafka.codec import snappy_decode
from aiokafka.record import MemoryRecords

from stream_app.batch.packed import read_zigzag

WHOLE_BYTES = 4 << 20  # a batch that expands to more is read a record at a time
RECORD_BYTES = 2 << 20  # of such a batch; a longer record is cut, and is far past what intake accepts

_LENGTH = struct.Struct(">i")
_LENGTH_AT, _UNCOUNTED_BYTES, _MAGIC_AT, _CODEC_AT, _COUNT_AT, _RECORDS_AT = 8, 12, 16, 22, 57, 61
_CODEC_BITS = 7
_EXPANDERS: dict[int, Callable[[BytesIO], Any]] = {
    0: lambda plain: plain,
    1: gzip.open,
    2: lambda packed: BytesIO(snappy_decode(packed.read())),  # which expands at most 22 times
    3: lz4.frame.open,
    4: zstd.open,
}

Headers = list[tuple[str, bytes | None]]


class Record(NamedTuple):
    """aiokafka's own records have these attributes too."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class CorruptBatch(Exception):
    """A batch fails its checksum."""


class Unpacker:
    """For one partition. It keeps its place in a batch that was too large for one go."""

    def __init__(self) -> None:
        self._unfinished: dict[int, Iterator[Record]] = {}

    def unpack(
        self, data: bytes, start: int, aborted: list[tuple[int, int]], room: int
    ) -> tuple[list[Record], int]:
        """About `room` bytes of the records from offset `start` on, and the offset that follows them."""
        unfinished, self._unfinished = self._unfinished.get(start), {}
        aborts = sorted(((first, producer) for producer, first in aborted), reverse=True)
        aborting: set[int] = set()
        records: list[Record] = []
        batches: Any = MemoryRecords(data)
        position, end = start, 0
        while batches.has_next() and room > 0:
            batch, at = batches.next_batch(), end
            end += _UNCOUNTED_BYTES + _LENGTH.unpack_from(data, at + _LENGTH_AT)[0]
            if not batch.validate_crc():
                raise CorruptBatch
            position = batch.next_offset
            while aborts and aborts[-1][0] < position:
                aborting.add(aborts.pop()[1])
            if batch.is_control_batch:
                aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                found, size = (unfinished, 0) if unfinished else _records(batch, memoryview(data)[at:end])
                unfinished, room = None, room - size
                if isinstance(found, list):
                    records += found
                    continue
                for record in found:
                    if record.offset < start:
                        continue
                    if room <= 0:
                        position = record.offset
                        self._unfinished = {position: chain([record], found)}
                        break
                    records.append(record)
                    room -= _size(record)
        if records and records[0].offset < start:
            records = [record for record in records if record.offset >= start]
        return records, max(start, position)


def _records(batch: Any, raw: memoryview) -> tuple[list[Record] | Iterator[Record], int]:
    """A list from aiokafka's compiled parser, with the bytes that it took to expand; or else an iterator."""
    if raw[_MAGIC_AT] < 2:
        return list(batch), 0
    expand, size = _EXPANDERS[batch.compression_type], 0
    whole = batch
    if batch.compression_type:
        plain = bytearray(raw[:_RECORDS_AT]) + expand(BytesIO(raw[_RECORDS_AT:])).read(WHOLE_BYTES)
        _LENGTH.pack_into(plain, _LENGTH_AT, len(plain) - _UNCOUNTED_BYTES)
        plain[_CODEC_AT] &= ~_CODEC_BITS
        whole, size = MemoryRecords(bytes(plain)).next_batch(), len(plain)
    if size < _RECORDS_AT + WHOLE_BYTES:
        try:
            return list(whole), size
        except UnicodeDecodeError:  # in the name of a header
            pass
    count = _LENGTH.unpack_from(raw, _COUNT_AT)[0]
    return _one_by_one(batch, count, expand(BytesIO(raw[_RECORDS_AT:]))), 0


def _one_by_one(batch: Any, count: int, stream: Any) -> Iterator[Record]:
    for _ in range(count):
        size = read_zigzag(stream)
        body = BytesIO(stream.read(min(size, RECORD_BYTES)))
        if size > RECORD_BYTES:
            stream.seek(size - RECORD_BYTES, 1)
        body.read(1)
        timestamp, offset = batch.first_timestamp + read_zigzag(body), batch.base_offset + read_zigzag(body)
        key, value = _item(body), _item(body)
        named = read_zigzag(body) if size <= RECORD_BYTES else 0
        headers = [((_item(body) or b"").decode(errors="replace"), _item(body)) for _ in range(named)]
        yield Record(offset, batch.max_timestamp if batch.timestamp_type else timestamp, key, value, headers)


def _size(record: Record) -> int:
    items = [record.key, record.value, *chain.from_iterable(record.headers)]
    return sum(64 + len(item or "") for item in items)


def _item(stream: BytesIO) -> bytes | None:
    return None if (size := read_zigzag(stream)) < 0 else stream.read(size)
