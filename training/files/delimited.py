"""Reading CSV.

A block that is entirely plain is split by a kernel. Polars parses any other, but it cannot tell the line of a
row and accepts rows with too few or too many cells. So the lines that are not exactly one well-formed row
first go through Python, to be rewritten, skipped or reported.
"""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hitherto.training.files.blocks import ENCODING_ADVICE
from hitherto.training.files.cells import regular_lines, split_plain
from hitherto.training.files.series import without_missing
from hitherto.training.files.tables import Chunk, Wanted
from stream_app.errors import InputError
from stream_app.spec.input import Input
from stream_app.values.scalars import BLANKS, Missing

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50


class _Header(NamedTuple):
    line: int  # counted from 0
    delimiter: str
    names: list[str]


def read_delimited(blocks: Iterator[bytes], wanted: Wanted, settings: Input) -> Iterator[Chunk]:
    first = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
    header = _find_header(first, wanted, settings.delimiter or DELIMITERS)
    reader = _Reader(header, wanted, settings)
    for block in chain([first.split(b"\n", header.line + 1)[-1]], blocks):
        if block:
            yield reader.read(block)
    while reader.unfinished:
        yield reader.read(b"", last=True)


def _find_header(block: bytes, wanted: Wanted, delimiters: Iterable[str]) -> _Header:
    """The early line that names the most wanted columns, or else looks most like a list of names."""
    lines = [line.decode(errors="replace") for line in islice(io.BytesIO(block), MAX_TITLE_LINES + 2)]
    best, best_rank = None, (0, False, 0)
    for delimiter in delimiters:
        rows = [_cells(line, delimiter) for line in lines]
        for number, names in enumerate(rows[: MAX_TITLE_LINES + 1]):
            below = next((row for row in rows[number + 1 :] if any(row)), names)
            words = len({name for name in names if name[:1].isalpha()})
            rank = (wanted.count_in(names), words > 1 and len(below) == len(names), words)
            if rank > best_rank:
                best, best_rank = _Header(number, delimiter, names), rank
    if b"\0" in block[:100] or (best and not best_rank[0] and "\ufffd" in "".join(best.names)):
        raise InputError(f"is not UTF-8 text; {ENCODING_ADVICE}")
    if best is None:
        raise InputError("has no row of column names" if block.strip() else "is empty")
    return best


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


class _Reader:
    def __init__(self, header: _Header, wanted: Wanted, settings: Input) -> None:
        self.delimiter, self.width = header.delimiter, len(header.names)
        self.named_width = max(place + 1 for place, name in enumerate(header.names) if name)
        self.missing = Missing(settings.missing)
        self.places = wanted.find(header.names)
        textual = {
            p for name, p in self.places.items() if not (wanted.columns and wanted.columns[name].numeric)
        }
        # Between semicolons, 1.234 may well be a thousand and more; such cells need a closer look.
        has_dots = settings.decimal == "." or (settings.decimal is None and self.delimiter != ";")
        self.numeric = (
            set(self.places.values()) - textual if has_dots and not self.missing.has_digits else set()
        )
        self.line = header.line + 2
        self.unfinished = b""  # a row whose quoted cell runs on into the next block

    def read(self, block: bytes, last: bool = False) -> Chunk:
        block, self.unfinished = self.unfinished + block, b""
        chunk = Chunk({}, np.arange(0), delimiter=self.delimiter)
        textual = set(self.places.values()) - self.numeric
        if columns := split_plain(block, self.delimiter, self.width, self.numeric, textual):
            chunk.lines = np.arange(self.line, self.line + len(next(iter(columns.values()))))
            self.line += len(chunk.lines)
        else:
            frame = self._read_carefully(block, chunk, last)
            frame = frame.with_columns(pl.col(pl.String).str.strip_chars(BLANKS))
            columns = {int(cells.name): cells for cells in frame}
        for name, place in self.places.items():
            cells = columns[place]
            is_text = cells.dtype == pl.String
            chunk.columns[name] = without_missing(cells, self.missing) if is_text else cells.fill_nan(None)
        return chunk

    def _read_carefully(self, block: bytes, chunk: Chunk, last: bool) -> pl.DataFrame:
        regular = regular_lines(block, self.delimiter, self.width)
        chunk.lines = np.arange(self.line, self.line + len(regular))
        try:
            frame = self._parse(block if regular.all() else self._repair(block, regular, chunk, last))
            if frame.height != len(chunk.lines):
                raise pl.exceptions.ComputeError("rows and lines disagree")
        except pl.exceptions.ComputeError:  # invalid UTF-8, or text after a closing quote
            regular[:] = False
            frame = self._parse(self._repair(block, regular, chunk, last))
        self.line += len(regular) - self.unfinished.count(b"\n")
        return frame

    def _parse(self, rows: bytes) -> pl.DataFrame:
        """Parse numbers at once while they are plain; a column that has other cells stays text."""
        if self.numeric:
            with suppress(pl.exceptions.ComputeError):
                frame = self._parse_as(rows, self.numeric)
                if not any(frame[str(place)].is_nan().any() for place in self.numeric):
                    return frame
        frame = self._parse_as(rows, set())
        columns = {place: frame[str(place)] for place in self.numeric}
        self.numeric = {
            place
            for place, cells in columns.items()
            if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
        }
        return frame

    def _parse_as(self, rows: bytes, numeric: set[int]) -> pl.DataFrame:
        schema = {str(place): pl.Float64 if place in numeric else pl.String for place in range(self.width)}
        if not rows:
            return pl.DataFrame(schema=schema)
        return pl.read_csv(
            rows,
            has_header=False,
            separator=self.delimiter,
            schema=schema,
            columns=sorted(set(self.places.values())),
            null_values=list(self.missing.words),
        )

    def _repair(self, block: bytes, regular: NDArray[np.bool_], chunk: Chunk, last: bool) -> bytes:
        """The block's rows, each well formed. Sets the chunk's lines, and what could not be read."""
        lines = io.BytesIO(block).readlines()
        kept = np.ones(len(lines), np.bool_)
        chunk.unreadable, self.unfinished = [], b""
        for start in np.flatnonzero(~regular).tolist():
            if not kept[start]:
                continue
            rest = (lines[number].decode() for number in range(start, len(lines)))
            rows = csv.reader(rest, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            try:
                lines[start] = self._well_formed(next(rows))
            except (csv.Error, ValueError) as error:
                if str(error) == "unexpected end of data" and not last:
                    self.unfinished, kept[start:] = b"".join(lines[start:]), False
                    break
                chunk.unreadable.append((self.line + start, _reason(error)))
                kept[start] = False
            else:
                kept[start], kept[start + 1 : start + rows.line_num] = bool(lines[start]), False
        numbers = np.flatnonzero(kept)
        chunk.lines = numbers + self.line
        return b"".join([lines[number] for number in numbers.tolist()])

    def _well_formed(self, cells: list[str]) -> bytes:
        """A row as Polars expects it, or nothing for a blank one."""
        if not "".join(cells).strip():
            return b""
        if len(cells) < self.named_width or "".join(cells[self.width :]).strip():
            raise ValueError(f"expected {self.width} cells as in the header, got {len(cells)}")
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter).writerow((cells + [""] * self.width)[: self.width])
        return text.getvalue().encode()


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"expected UTF-8 text; {ENCODING_ADVICE}"
    if isinstance(error, csv.Error):
        return "expected cells of at most 128 KiB, with every quote closed and line breaks only inside quotes"
    return str(error)
