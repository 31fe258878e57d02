"""Objects and prefixes in S3, Google Cloud Storage and Azure.

Polars reads and writes the tables. It shows neither a listing nor raw bytes, so those come from obstore,
which is built on the same client and reads the same environment variables.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url

from hitherto.training.files.formats import Format, known_format
from hitherto.training.files.store_errors import cause_of
from stream_app.errors import InputError, is_url

SCHEMES = "s3", "s3a", "gs", "az", "azure", "adl", "abfs", "abfss"
RETRIES = 4
SILENCE_S = 10  # before a request is given up; none is retried after that long, except once by Polars
UPLOAD_S = 30  # for one part, since the client takes the time that it spends sending for silence
_UPLOADS = {"POLARS_UPLOAD_CHUNK_SIZE": str(16 << 20), "POLARS_UPLOAD_CONCURRENCY": "2"}


@dataclass(frozen=True)
class Url:
    root: str  # the scheme and the bucket
    key: str
    store: ObjectStore = field(compare=False, repr=False)
    size: int = field(default=0, compare=False)  # known for what `objects` gives

    def __str__(self) -> str:
        return f"{self.root}/{self.key}"

    def require_parquet(self) -> None:
        if known_format(self.key) != Format("parquet", ""):
            raise InputError(f"{self}: at a URL, only Parquet is read and written; name a .parquet object")

    def polars_options(self, writing: bool = False) -> dict[str, Any]:
        if writing:
            for name, value in _UPLOADS.items():
                os.environ.setdefault(name, value)
        limits = {
            "max_retries": RETRIES,
            "retry_timeout_ms": round(SILENCE_S * 1000),
            "connect_timeout": f"{SILENCE_S}s",
            "read_timeout": f"{UPLOAD_S if writing else SILENCE_S}s",
        }
        # Without a provider, Polars finds credentials as obstore does, whether or not boto3 is installed.
        return {"storage_options": limits, "credential_provider": None}

    def check_bucket(self) -> None:
        with _asking(f"cannot write {self}"):
            next(iter(self.store.list(self.key, chunk_size=1)), None)

    def objects(self) -> dict[Url, PurePosixPath | None]:
        """The object of this name, or else those under this prefix or pattern, in the order of their names.

        Those that a listing found come with their path below the part that has no wildcard.
        """
        with _asking(f"{self} cannot be read"):
            with suppress(FileNotFoundError):
                # A GET, as the answer to a HEAD gives no reason. Some stores show a folder as empty.
                if self.key and (size := self.store.get(self.key).meta["size"]):
                    return {replace(self, size=size): None}
            parts = PurePosixPath(self.key).parts
            fixed = next((at for at, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))
            listing = self.store.list("/".join(parts[:fixed]) or None).collect()
        sizes = {PurePosixPath(found["path"]): found["size"] for found in listing}
        folders = {parent for path in sizes for parent in path.parents}
        return {
            replace(self, key=str(path), size=size): PurePosixPath(*path.parts[fixed:])
            for path, size in sorted(sizes.items())
            if (size or path not in folders) and _matches(path.parts[fixed:], parts[fixed:])
        }

    def tail(self, count: int) -> bytes:
        with _asking("cannot be read"):
            return bytes(self.store.get_range(self.key, start=max(self.size - count, 0), end=self.size))

    def digest(self) -> bytes:
        digest = sha256()
        with _asking(f"{self} cannot be read"):
            for piece in self.store.get(self.key):
                digest.update(piece)
        return digest.digest()


def locate(name: str | os.PathLike[str] | Url) -> Path | Url:
    """What a user's name stands for. A URL that is refused is not quoted, since it may hold a secret."""
    if isinstance(name, Url):
        return name
    if not is_url(text := os.fspath(name)):
        return Path(name)
    scheme, rest = re.split("://?", text, maxsplit=1)  # a Path keeps only one slash
    bucket, _, key = rest.partition("/")
    if scheme.lower() not in SCHEMES:
        raise InputError(f"{scheme}:// URLs are not supported; use s3://, gs://, az:// or a local path")
    if ":" in bucket or re.search(r"\?[\w-]+=", rest):
        raise InputError(
            "a URL holds only a bucket and a key; set credentials and endpoint in the environment"
        )
    root = f"{scheme.lower()}://{bucket}"
    if not bucket or {"", ".", ".."} & set(key.removesuffix("/").split("/") if key else ()):
        raise InputError(f"{root}/{key}: expected {scheme}://BUCKET/KEY, with no part empty or only dots")
    silence = timedelta(seconds=SILENCE_S)
    with _asking(f"{root}/{key}"):
        store = from_url(
            root,
            client_options={
                "allow_http": True,  # as in Polars, and only if the endpoint's address asks for it
                "connect_timeout": silence,
                "read_timeout": silence,
                "timeout": timedelta(days=1),  # a digest reads a whole object in one request
            },
            retry_config={"max_retries": RETRIES, "retry_timeout": silence},
        )
    return Url(root, key.removesuffix("/"), store)


@contextmanager
def _asking(failure: str) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        raise InputError(f"{failure}: {cause_of(error)}") from None


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern names this path, or a folder that holds it."""
    if not (parts and pattern):
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])) and _matches(parts[1:], pattern[1:])
