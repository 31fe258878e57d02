"""What an outcome takes over from its input record: the Kafka key, and headers such as trace ids."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from aiokafka.record.util import encode_varint

from stream_app.kafka.fetched import Headers, Record

MAX_KEY_BYTES = 4096
MAX_HEADER_BYTES = 16_384
# These say how the input's own value is written, and would make a consumer misread the outcome's.
_ABOUT_THE_VALUE = ("__", "content-", "content_", "contenttype", "apicurio.")


class Envelopes(NamedTuple):
    keys: list[bytes | None]
    headers: list[bytes]  # each record's, as Kafka writes them; an empty list if no record has any

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        headers = list(map(attrgetter("headers"), records))
        return cls(list(map(attrgetter("key"), records)), list(map(carried, headers)) if any(headers) else [])

    def pick(self, rows: np.ndarray) -> "Envelopes":
        numbers = rows.tolist()
        return Envelopes([self.keys[n] for n in numbers], self.headers and [self.headers[n] for n in numbers])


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
