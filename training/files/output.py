"""Writing a table batch by batch, so that it appears whole or not at all."""

import gzip
import os
import sys
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from queue import Full, Queue
from threading import Event
from typing import IO, Any, cast

import polars as pl
from polars.io.plugins import register_io_source

from hitherto.training.files.formats import STANDARD_STREAM, format_of
from hitherto.training.files.store_errors import cause_of
from hitherto.training.files.urls import Url, locate
from stream_app.errors import InputError

_ROW_GROUP_ROWS = 1 << 16
_WAITING_FRAMES = 3

# A spreadsheet runs a cell that starts like this. Signed numbers are harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[^0-9. ])"


@contextmanager
def open_output(name: Path | str) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Give the block a function that appends a frame. Encoding happens in another thread.

    The format follows the extension; `-` is JSON Lines on standard output, written as it comes.
    """
    if str(name) == STANDARD_STREAM:
        yield _print
        return
    path, whole = destination(name), Event()
    queue: Queue[pl.DataFrame | None] = Queue(_WAITING_FRAMES)
    with ExitStack() as stack:
        if isinstance(path, Url):
            path.check_bucket()
            write = partial(_upload, path)
        else:
            write = partial(_write, stack.enter_context(atomic(path)), path)
        writing = stack.enter_context(ThreadPoolExecutor(1, "write")).submit(write, _drain(queue, whole))
        try:
            yield lambda frame: _offer(queue, frame, writing)
            whole.set()
        finally:
            _offer(queue, None, writing)
        writing.result()


def destination(name: Path | str) -> Path | Url:
    """Where a table is to go, if its name has a format that can be written there."""
    if isinstance(path := locate(name), Url):
        path.require_parquet()
    if format_of(str(path)).kind == "avro":
        raise InputError(f"{path}: Avro is read but not written; choose .parquet, .csv or .jsonl")
    return path


@contextmanager
def writing_to(path: Path | Url) -> Iterator[None]:
    """Turns a failure to write, such as a full disk, into an error for the user."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        raise InputError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or cause_of(error)}"
        ) from None


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = unfinished.open("wb")
    try:
        yield file
        with writing_to(path):
            file.close()
            unfinished.replace(path)
    finally:
        with suppress(OSError):  # closing writes what is buffered, which a full disk refuses again
            file.close()
        unfinished.unlink(missing_ok=True)


def _print(frame: pl.DataFrame) -> None:
    try:
        sys.stdout.buffer.write(_with_iso_times(frame).write_ndjson().encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader has had enough, and the command line ends quietly
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


def _offer(queue: Queue[pl.DataFrame | None], frame: pl.DataFrame | None, writing: Future[None]) -> None:
    while not writing.done():
        with suppress(Full):
            return queue.put(frame, timeout=0.1)
    writing.result()


def _drain(queue: Queue[pl.DataFrame | None], whole: Event) -> Iterator[pl.DataFrame]:
    while (frame := queue.get()) is not None:
        yield frame
    if not whole.is_set():
        raise CancelledError  # an upload that ended normally would replace the object


def _upload(url: Url, frames: Iterator[pl.DataFrame]) -> None:
    with writing_to(url):
        _write_parquet(frames, str(url), **url.polars_options(writing=True))


def _write(file: IO[bytes], path: Path, frames: Iterator[pl.DataFrame]) -> None:
    form = format_of(str(path))
    with writing_to(path):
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


def _write_parquet(frames: Iterator[pl.DataFrame], target: IO[bytes] | str, **options: Any) -> None:
    first = next(frames, pl.DataFrame())
    source = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
    source.sink_parquet(
        target, compression="lz4", statistics=False, row_group_size=_ROW_GROUP_ROWS, **options
    )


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
