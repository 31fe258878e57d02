"""What an outcome takes over from its input record: the Kafka key, and headers such as trace ids."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from stream_app.kafka.fetched import Record
from stream_app.kafka.record_batches import carried

MAX_KEY_BYTES = 4096


class Envelopes(NamedTuple):
    keys: list[bytes | None]
    headers: list[bytes]  # each record's, as Kafka writes them; an empty list if no record has any

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        headers = list(map(attrgetter("headers"), records))
        return cls(list(map(attrgetter("key"), records)), list(map(carried, headers)) if any(headers) else [])

    def pick(self, rows: np.ndarray) -> Envelopes:
        numbers = rows.tolist()
        return Envelopes([self.keys[n] for n in numbers], self.headers and [self.headers[n] for n in numbers])
