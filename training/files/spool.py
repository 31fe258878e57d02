"""Queues of batches in a temporary file, which the system deletes however the process ends."""

import os
import pickle
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import IO, Any

from stream_app.errors import InputError


class Spool:
    """Any thread may write, and each queue has one reader. The file is made on first use."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._file: IO[bytes] | None = None
        self._queues: dict[Hashable, deque[tuple[int, int]]] = defaultdict(deque)
        self._lock = threading.Lock()

    def put(self, queue: Hashable, item: Any) -> None:
        rest = memoryview(pickle.dumps(item, 5))
        try:
            with self._lock:
                file = self._file = self._file or tempfile.TemporaryFile(prefix="hitherto-")  # noqa: SIM115
                self._queues[queue].append((len(rest), self.nbytes))
                end = self.nbytes = self.nbytes + len(rest)
            while rest:
                rest = rest[os.pwrite(file.fileno(), rest, end - len(rest)) :]
        except OSError as error:
            raise InputError(
                f"cannot keep temporary data in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a disk with room"
            ) from None

    def drain(self, queue: Hashable) -> Iterator[Any]:
        while self._file and self._queues[queue]:
            yield pickle.loads(os.pread(self._file.fileno(), *self._queues[queue].popleft()))

    def close(self) -> None:
        if self._file:
            self._file.close()
