"""Writing a table batch by batch, so that it appears whole or not at all."""

import gzip
import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from queue import Full, Queue
from typing import IO, cast

import polars as pl
from polars.io.plugins import register_io_source

from hitherto.training.files.formats import STANDARD_STREAM, Format, format_of
from stream_app.errors import InputError

_ROW_GROUP_ROWS = 1 << 16
_WAITING_FRAMES = 3

# A spreadsheet runs a cell that starts like this. Signed numbers are harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[^0-9. ])"


@contextmanager
def open_output(path: Path | str) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Give the block a function that appends a frame. Encoding happens in another thread.

    The format follows the extension; `-` is JSON Lines on standard output, written as it comes.
    """
    if str(path) == STANDARD_STREAM:
        yield _print
        return
    path = Path(path)
    form = format_of(str(path))
    queue: Queue[pl.DataFrame | None] = Queue(_WAITING_FRAMES)
    with atomic(path) as file, ThreadPoolExecutor(1, "write") as thread:
        writing = thread.submit(_write, _drain(queue), file, path, form)
        try:
            yield lambda frame: _offer(queue, frame, writing)
        finally:
            _offer(queue, None, writing)
        writing.result()


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _print(frame: pl.DataFrame) -> None:
    sys.stdout.buffer.write(_with_iso_times(frame).write_ndjson().encode())
    sys.stdout.buffer.flush()


def _offer(queue: Queue[pl.DataFrame | None], frame: pl.DataFrame | None, writing: Future[None]) -> None:
    while not writing.done():
        with suppress(Full):
            return queue.put(frame, timeout=0.1)
    writing.result()


def _drain(queue: Queue[pl.DataFrame | None]) -> Iterator[pl.DataFrame]:
    while (frame := queue.get()) is not None:
        yield frame


def _write(frames: Iterator[pl.DataFrame], file: IO[bytes], path: Path, form: Format) -> None:
    try:
        if form.kind == "parquet":
            return _write_parquet(frames, file)
        separator = "\t" if ".tsv" in path.name.lower() else ","
        with _compressed(file, path.stem, form.compression) as stream:
            for number, frame in enumerate(map(_with_iso_times, frames)):
                if form.kind == "jsonl":
                    frame.write_ndjson(stream)
                else:
                    inert = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
                    inert.write_csv(stream, include_header=number == 0, separator=separator)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise InputError(f"cannot write {path}: {error}") from None


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    first = next(frames, pl.DataFrame())
    source = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
    source.sink_parquet(file, compression="lz4", statistics=False, row_group_size=_ROW_GROUP_ROWS)


@contextmanager
def _compressed(file: IO[bytes], name: str, compression: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        if compression == ".gz":
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(name, "wb", 3, file, mtime=0)))
        elif compression == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3))
            file = stack.enter_context(archive.open(name, "w", force_zip64=True))
        yield file


def _with_iso_times(frame: pl.DataFrame) -> pl.DataFrame:
    times = [name for name, dtype in frame.schema.items() if dtype == pl.Datetime]
    return frame.with_columns(
        frame[name].dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ") for name in times
    )
