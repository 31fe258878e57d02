"""The partitions of a replay as tasks on a Dask cluster."""

import logging
import time
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from hitherto.training.partitioned import Executor, Task
from stream_app import engine
from stream_app.batch.columns import Columns
from stream_app.errors import HithertoError, InputError

CONNECT_S = 10
NO_WORKER_S = 60
MAX_TASKS = 16  # at a time, as this process holds the rows of each


@contextmanager
def executor_on(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask; install it with: pip install 'hitherto[cluster]'") from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # a failure becomes one line below
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HithertoError(f"cannot connect to the Dask scheduler at {address}: {error}") from None
    failed = False

    def run(task: Task, pieces: Iterable[Columns]) -> list[Columns]:
        nonlocal failed
        try:
            future = client.submit(_answers, _Parcel(task, list(pieces), _edition()), pure=False)
            staffed_at = time.monotonic()
            while not failed and time.monotonic() - staffed_at < NO_WORKER_S:
                with suppress(TimeoutError):
                    return future.result(timeout=1)
                staffed_at = time.monotonic() if client.nthreads() else staffed_at
            cause = f"it has had no worker for {NO_WORKER_S} seconds"
        except distributed.KilledWorker:
            cause = "one partition ended several workers, which may have too little memory for it"
        except ImportError as error:
            cause = f"a worker cannot import {error.name}; install this release of Hitherto on each"
        except (OSError, RuntimeError, CancelledError) as error:
            cause = f"it was lost ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
        failed = True
        raise HithertoError(f"the Dask cluster at {address} cannot finish the replay: {cause}")

    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would die with its worker
        yield Executor(run, min(max(2 * sum(client.nthreads().values()), 2), MAX_TASKS))


class _Parcel:
    """Dask would search a list for tasks and futures, item by item."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


def _answers(parcel: _Parcel) -> list[Columns]:
    task, pieces, edition = parcel.contents
    if edition != _edition():
        raise InputError("a Dask worker has another release of Hitherto, whose features might differ")
    return list(task.run(pieces))


def _edition() -> bytes:
    return sha256(b"".join(map(Path.read_bytes, sorted(Path(engine.__file__).parent.glob("*.py"))))).digest()
