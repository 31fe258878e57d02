"""Kafka's record batches (format 2), laid out for a whole list of records at once.

aiokafka's builder takes a call for each record and sums its checksum in software, which together cost more
than the model. These batches stand in for it. They are transactional and uncompressed.
"""

import struct
import time

import google_crc32c
import numpy as np
from aiokafka.record.util import encode_varint

from stream_app.batch.jit import copy_bytes, int64, kernel, subroutine
from stream_app.batch.packed import Bytes, Packed, Sizes
from stream_app.kafka.fetched import Headers

_Items = tuple[Bytes, Sizes, Sizes]  # a Packed, as a kernel takes it

MAX_BATCH_BYTES = 900_000
MAX_HEADER_BYTES = 16_384
# These say how the input's own value is written, and would make a consumer misread the outcome's.
_ABOUT_THE_VALUE = ("__", "content-", "content_", "contenttype", "apicurio.")

# Base offset, length of the rest, leader epoch, format, and the checksum of everything after it.
_ENVELOPE = struct.Struct(">qiibI")
# Attributes, last offset, first and last timestamp, producer id and epoch, first sequence number, count.
_HEADER = struct.Struct(">hiqqqhii")
_HEADER_BYTES = _ENVELOPE.size + _HEADER.size
_UNCOUNTED_BYTES = 12
_FORMAT, _TRANSACTIONAL = 2, 0x10
_MAX_RECORD_OVERHEAD = 23  # four numbers of up to five bytes, and three zeros


class Batch:
    """What aiokafka's sender asks of a batch builder."""

    def __init__(self, data: Bytes, count: int, timestamp_ms: int) -> None:
        self._data, self._count, self._timestamp_ms = data, count, timestamp_ms

    def record_count(self) -> int:
        return self._count

    def size(self) -> int:
        return len(self._data)

    def closed(self) -> bool:
        return True

    def close(self) -> None:
        """It was never open."""

    def _set_producer_state(self, producer_id: int, epoch: int, sequence: int) -> None:
        data, count, times = self._data, self._count, [self._timestamp_ms] * 2
        header = _TRANSACTIONAL, count - 1, *times, producer_id, epoch, sequence, count
        _HEADER.pack_into(data.data, _ENVELOPE.size, *header)
        checksum = google_crc32c.extend(0, data[_ENVELOPE.size :])
        _ENVELOPE.pack_into(data.data, 0, 0, len(data) - _UNCOUNTED_BYTES, -1, _FORMAT, checksum)

    def _build(self) -> memoryview:
        return self._data.data


def batches_of(keys: Packed, values: Packed, headers: Packed, limit: int = MAX_BATCH_BYTES) -> list[Batch]:
    """The records in order, in batches of at most `limit` bytes. A larger record goes alone.

    `headers` are each record's as Kafka writes them, or empty.
    """
    size = int(keys.sizes.sum() + values.sizes.sum() + headers.sizes.sum())
    size += (_MAX_RECORD_OVERHEAD + 2) * len(keys)
    bounds = np.zeros((2 * size // (limit - _HEADER_BYTES) + 1, 3), np.int64)  # any two overfill one
    out = np.empty(size + _HEADER_BYTES * len(bounds), np.uint8)
    key_items, value_items, header_items = ((i.data, i.starts, i.sizes) for i in (keys, values, headers))
    count = _lay_out(key_items, value_items, header_items, limit, out, bounds)
    now_ms = int(time.time() * 1000)
    return [Batch(out[start:end], records, now_ms) for start, end, records in bounds[:count].tolist()]


def carried(headers: Headers) -> bytes:
    """Their count and then each of them, leaving out any that would pass the limit. Empty for none."""
    written, count = bytearray(), 0
    for name, value in headers:
        size = len(written)
        for item in name.encode(), value:
            encode_varint(-1 if item is None else len(item), written.append)
            written += item or b""
        if len(written) > MAX_HEADER_BYTES or name.lower().startswith(_ABOUT_THE_VALUE):
            del written[size:]
        else:
            count += 1
    prefix = bytearray()
    encode_varint(count, prefix.append)
    return bytes(prefix + written) if count else b""


@kernel
def _lay_out(keys: _Items, values: _Items, headers: _Items, limit: int, out: Bytes, bounds: Sizes) -> int:
    """Leave each batch's start, end and record count in `bounds`, and return the number of batches."""
    at = start = offset = count = int64(0)
    for row in range(len(keys[2])):
        key_size, value_size = keys[2][row], values[2][row]
        first, header_size = headers[1][row], headers[2][row]
        payload = max(key_size, 0) + max(value_size, 0) + max(header_size - 1, 0)
        if row == 0 or at - start + payload + _MAX_RECORD_OVERHEAD > limit:
            start, at, offset, count = at, at + _HEADER_BYTES, 0, count + 1
        at = _put(out, at, 3 + _width(offset) + _width(key_size) + _width(value_size) + payload)
        out[at] = out[at + 1] = 0  # attributes, and the time since the batch's
        at = _put_item(out, _put(out, at + 2, offset), keys, row)
        at = _put_item(out, at, values, row)
        out[at] = 0  # the number of headers, unless there are some
        at, offset = max(at + 1, copy_bytes(headers[0], first, first + header_size, out, at)), offset + 1
        bounds[count - 1, 0], bounds[count - 1, 1], bounds[count - 1, 2] = start, at, offset
    return count


@subroutine
def _put_item(out: Bytes, at: int, items: _Items, row: int) -> int:
    data, starts, sizes = items
    return copy_bytes(data, starts[row], starts[row] + max(sizes[row], 0), out, _put(out, at, sizes[row]))


@subroutine
def _put(out: Bytes, at: int, number: int) -> int:
    """Write a zigzag varint, and return where it ends."""
    rest = (number << 1) ^ (number >> 63)
    while rest > 0x7F:
        out[at], at, rest = rest & 0x7F | 0x80, at + 1, rest >> 7
    out[at] = rest
    return at + 1


@subroutine
def _width(number: int) -> int:
    """The bytes that `_put` takes."""
    return 1 + (number >= 1 << 6) + (number >= 1 << 13) + (number >= 1 << 20) + (number >= 1 << 27)
