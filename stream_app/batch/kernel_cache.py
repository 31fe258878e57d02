"""Compiled kernels on disk. A cache that is damaged or cannot be written costs time, and nothing else."""

import logging
import pickle
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config

log = logging.getLogger(__name__)

_SEAL_BYTES = sha256().digest_size


class _ReadOnly(caching.InTreeCacheLocator):
    """The last choice, where Numba would raise: whatever was compiled beside the source can still be read."""

    def ensure_cache_path(self) -> None:
        pass


class _Results(caching.CompileResultCacheImpl):
    _locator_classes = [*caching.CompileResultCacheImpl._locator_classes, _ReadOnly]  # noqa: RUF012


class _Files(caching.IndexDataCacheFile):
    """One sealed file for each signature. Numba's own have an index, and it runs whatever they hold."""

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        seal, pickled = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        if seal != self._seal(pickled):
            return None
        found, data = pickle.loads(pickled)
        return data if found == key else None

    def save(self, key: Any, data: Any) -> None:
        pickled = self._dump((key, data))
        with self._open_for_write(self._path(key)) as file:
            file.write(self._seal(pickled) + pickled)

    def _seal(self, pickled: bytes) -> bytes:
        return sha256(self._source_stamp + pickled).digest()

    def _path(self, key: Any) -> Path:
        signature, machine, _ = key
        checked = config.BOUNDSCHECK  # type: ignore[attr-defined]
        variant = sha256(repr((signature, machine, checked)).encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{variant}.nbc")


class KernelCache(caching.FunctionCache):
    _impl_class = _Results

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Numba would watch the kernel's own file alone, and keep stale copies of subroutines beside it.
        stamp = _digest(Path(function.__code__.co_filename).parent)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import its whole compiler, which doubles a command's start-up time."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            self._save_overload(sig, data)
        except OSError:
            _warn_once()


@cache
def _digest(package: Path) -> bytes:
    sources = [Path(__file__), Path(__file__).with_name("jit.py"), *sorted(package.glob("*.py"))]
    return sha256(numba.__version__.encode() + b"".join(path.read_bytes() for path in sources)).digest()


@cache
def _warn_once() -> None:
    log.warning("kernels cannot be cached, so each start is slow; set NUMBA_CACHE_DIR to a folder for them")
