"""Queues of batches in a temporary file, which the system deletes however the process ends."""

import os
import pickle
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import IO, Any

import numpy as np

from stream_app.errors import InputError

_ALIGNMENT = 16


class Spool:
    """Any thread may write, and each queue has one reader. The file is made on first use."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._file: IO[bytes] | None = None
        self._queues: dict[Hashable, deque[tuple[int, list[slice]]]] = defaultdict(deque)
        self._lock = threading.Lock()

    def put(self, queue: Hashable, item: Any) -> None:
        """Arrays go from their own memory to the file, and are read back into one buffer."""
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, 5, buffer_callback=arrays.append)
        parts = [*(array.raw() for array in arrays), memoryview(pickled)]
        starts = list(accumulate((len(part) + -len(part) % _ALIGNMENT for part in parts), initial=0))
        try:
            with self._lock:
                file = self._file = self._file or tempfile.TemporaryFile(prefix="hitherto-")  # noqa: SIM115
                spans = [slice(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]
                self._queues[queue].append((offset := self.nbytes, spans))
                self.nbytes += starts[-1]
            for span, rest in zip(spans, parts, strict=True):
                while rest:
                    rest = rest[os.pwrite(file.fileno(), rest, offset + span.stop - len(rest)) :]
        except OSError as error:
            raise InputError(
                f"cannot keep temporary data in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a disk with room"
            ) from None

    def drain(self, queue: Hashable) -> Iterator[Any]:
        while self._file and self._queues[queue]:
            offset, spans = self._queues[queue].popleft()
            data = np.empty(spans[-1].stop, np.uint8).data
            os.preadv(self._file.fileno(), [data], offset)
            yield pickle.loads(data[spans[-1]], buffers=[data[span] for span in spans[:-1]])

    def close(self) -> None:
        if self._file:
            self._file.close()
