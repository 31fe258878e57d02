"""From what a user names to tables that can be read: files, folders, archives, URLs, frames and stdin."""

import gzip
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from hashlib import file_digest
from itertools import batched
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple, cast

import polars as pl

from hitherto.training.files.blocks import read_blocks
from hitherto.training.files.columnar import read_pandas, read_parquet, read_polars
from hitherto.training.files.delimited import read_delimited
from hitherto.training.files.formats import STANDARD_STREAM, format_of, known_format
from hitherto.training.files.json_lines import read_json_lines
from hitherto.training.files.rejects import REJECTS_SUFFIX
from hitherto.training.files.tables import Chunk, Wanted
from hitherto.training.files.urls import Url, locate
from stream_app.errors import InputError
from stream_app.messages.avro import avro_lines
from stream_app.spec.input import Input

_AVRO_ROWS = 16_384

type Source = Any  # a path to a file or folder, a URL, `-`, or a pandas or Polars frame


class Table(NamedTuple):
    name: str
    size: int  # only to weigh it in a progress bar
    reader: Callable[[Wanted, Input], Iterator[Chunk]]

    def read(self, wanted: Wanted, settings: Input) -> Iterator[Chunk]:
        try:
            yield from self.reader(wanted, settings)
        except InputError as error:
            raise InputError(f"{self.name} {error}") from None
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            raise InputError(
                f"{self.name} cannot be read: {getattr(error, 'strerror', None) or error}"
            ) from None


def tables_in(sources: Source | Sequence[Source]) -> list[Table]:
    """The tables in the order given; those of a folder or an archive in the order of their names."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    tables = [table for source in listed for table in _expand(source)]
    if not tables:
        raise InputError("no input was given")
    if len(tables) > 1 and any(table is STANDARD_INPUT for table in tables):
        raise InputError("standard input (-) cannot be combined with other input")
    return tables


def data_files(name: str | Path | Url) -> Sequence[Path | Url]:
    """A file itself, or those that hold data in a folder, under a prefix or by a URL's pattern."""
    if isinstance(path := locate(name), Url):
        return _objects(path)
    if not path.is_dir():
        return [path]
    return [file for file in sorted(path.rglob("*")) if file.is_file() and _is_data(file.relative_to(path))]


def digest_of(file: Path | Url) -> bytes:
    if isinstance(file, Url):
        return file.digest()
    try:
        with file.open("rb") as content:
            return file_digest(content, "sha256").digest()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _objects(url: Url) -> list[Url]:
    found = url.objects()
    if not found:
        raise InputError(f"{url}: no object has this name, prefix or pattern, or it is empty")
    objects = [each for each, below in found.items() if below is None or _is_data(below)]
    if not objects:
        raise InputError(f"{url} holds no Parquet file")
    for each in objects:
        each.require_parquet()
    return objects


def _expand(source: Source) -> list[Table]:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return [Table("the frame", 1, lambda wanted, _: read_polars(source, wanted))]
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return [Table("the frame", 1, lambda wanted, _: read_pandas(source, wanted))]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or a pandas or Polars frame, got {type(source).__name__}")
    if str(source) == STANDARD_STREAM:
        return [STANDARD_INPUT]
    if isinstance(path := locate(source), Url):
        return [_parquet(each, each.size) for each in _objects(path)]
    if path.is_dir():
        tables = [table for file in data_files(path) for table in _expand(file)]
    elif not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    elif path.suffix.lower() == ".zip":
        tables = _archive(path)
    elif format_of(str(path)).kind == "parquet":
        tables = [_parquet(path, path.stat().st_size)]
    elif format_of(str(path)).kind == "avro":
        tables = [Table(str(path), path.stat().st_size, partial(_read_avro, path))]
    else:
        tables = [Table(str(path), path.stat().st_size, partial(_read_text, path, None))]
    if not tables:
        raise InputError(f"{path} holds no CSV or JSON Lines file, nor (in a folder) a Parquet or Avro file")
    return tables


def _parquet(path: Path | Url, size: int) -> Table:
    return Table(str(path), size, lambda wanted, _: read_parquet(path, wanted))


def _is_data(path: PurePath) -> bool:
    if any(part.startswith((".", "_")) for part in path.parts) or path.name.endswith(REJECTS_SUFFIX):
        return False
    return path.suffix.lower() == ".zip" or known_format(path.name) is not None


def _archive(path: Path) -> list[Table]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.filename)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    return [
        Table(f"{path}/{member.filename}", member.compress_size, partial(_read_text, path, member))
        for member in members
        if _is_data(Path(member.filename)) and known_format(member.filename) in (("csv", ""), ("jsonl", ""))
    ]


def _read_text(
    path: Path, member: zipfile.ZipInfo | None, wanted: Wanted, settings: Input
) -> Iterator[Chunk]:
    form = format_of(member.filename if member else path.name)
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        stream: IO[bytes] = file
        start, size = 0, path.stat().st_size
        if member:
            try:
                stream = stack.enter_context(zipfile.ZipFile(file).open(member))
            except RuntimeError:
                raise InputError("is encrypted or compressed in an unusual way; unzip it first") from None
            start, size = file.tell(), member.compress_size
        elif form.compression:
            stream = cast(IO[bytes], stack.enter_context(gzip.open(file)))
        blocks = read_blocks(stream, settings.encoding)
        chunks = (
            read_delimited(blocks, wanted, settings)
            if form.kind == "csv"
            else read_json_lines(blocks, wanted)
        )
        for chunk in chunks:
            chunk.done = min((file.tell() - start) / max(size, 1), 1.0)
            yield chunk


def _read_avro(path: Path, wanted: Wanted, _settings: Input) -> Iterator[Chunk]:
    with path.open("rb") as file:
        blocks = (b"\n".join([*lines, b""]) for lines in batched(avro_lines(file), _AVRO_ROWS, strict=False))
        for chunk in read_json_lines(blocks, wanted, as_messages=True):
            chunk.done = file.tell() / path.stat().st_size
            yield chunk


def _read_standard_input(wanted: Wanted, _settings: Input) -> Iterator[Chunk]:
    return read_json_lines(read_blocks(sys.stdin.buffer, "utf-8", eager=True), wanted, as_messages=True)


STANDARD_INPUT = Table("standard input", 0, _read_standard_input)
