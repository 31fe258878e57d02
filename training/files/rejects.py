"""The rows that were left out: counted, and written down with their line and reason."""

import json
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Self

from hitherto.training.files.formats import STANDARD_STREAM
from hitherto.training.files.output import atomic, writing_to
from hitherto.training.files.urls import Url, locate
from hitherto.training.progress import printable
from stream_app.errors import InputError
from stream_app.values.events import GOT

REJECTS_SUFFIX = ".rejects.jsonl"

_TOLERATED_SHARE, _TOLERATED_ROWS = 0.01, 10
_NAME_LENGTH = 150  # a key can be longer than a file's name


class Rejects:
    """Collects rejected rows. As a context manager it also finishes their file and prints a summary.

    They are written beside an output, or to standard error when that output is `-`, or else only counted.
    Those of an output at a URL go to the current folder: beside it, they would break readers of its prefix.
    """

    def __init__(self, beside: Path | str | None = None) -> None:
        self._to_terminal = str(beside) == STANDARD_STREAM
        self.path = _list_for(locate(beside)) if beside and not self._to_terminal else None
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self._file: IO[bytes] | None = None
        self.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._cleanup.close()
        if failure is None:
            if self.path and not (self.invalid or self._left_out) and self.path.exists():
                self.path.unlink(missing_ok=True)
            for line in self.summary():
                print(f"warning: {line}", file=sys.stderr)

    def reset(self) -> None:
        """Forget everything, before the same input is read again."""
        self.invalid = 0
        self._left_out: Counter[str] = Counter()
        self._notes: dict[str, None] = {}
        self._causes: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}
        if self._file:
            self._file.seek(0)
            self._file.truncate()

    def note(self, text: str) -> None:
        """Something about the input that a user should know, though no row is lost by it."""
        self._notes[text] = None

    def add_invalid(self, file: str, rows: Sequence[tuple[int, str]]) -> None:
        """`rows` holds lines with their reasons."""
        with self._lock:
            self.invalid += len(rows)
            for line, reason in rows:
                cause = file, reason.partition(GOT)[0]
                self._causes[cause] += 1
                if cause not in self._examples:
                    self._examples[cause] = f"line {line}: {reason}"
            self._write({"file": file, "line": line, "reason": reason} for line, reason in rows)

    def add_left_out(self, kind: str, origins: Sequence[tuple[str, int]], reasons: Sequence[str]) -> None:
        """Rows that are repeated or unmatched are listed too, but do not count as invalid."""
        with self._lock:
            self._left_out.update([kind] * len(origins))
            self._write(
                {"file": file, "line": line, "reason": reason}
                for (file, line), reason in zip(origins, reasons, strict=True)
            )

    def judge(self, file: str | None, valid: int, invalid: int) -> None:
        """Fail if too many rows were invalid, in one file or in all."""
        rows = valid + invalid
        if invalid > max(_TOLERATED_SHARE * rows, _TOLERATED_ROWS) or (invalid and not valid):
            cause, count = next(entry for entry in self._causes.most_common() if file in (entry[0][0], None))
            raise InputError(
                printable(
                    f"{cause[0]}: {invalid:,} of the {rows:,} rows read are invalid, more than 1%"
                    f"{self._where()}. The commonest cause, in {count:,}, is as on {self._examples[cause]}"
                )
            )

    def summary(self) -> list[str]:
        lines = list(self._notes)
        if self.invalid:
            (file, _), example = next(iter(self._examples.items()))
            lines.append(
                f"left out {_rows(self.invalid, 'invalid')}{self._where()}; first in {file}, {example}"
            )
        lines += [f"left out {_rows(count, kind)}{self._where()}" for kind, count in self._left_out.items()]
        return [printable(line) for line in lines]

    def _where(self) -> str:
        return f" (listed in {self.path})" if self.path else ""

    def _write(self, rows: Iterable[dict[str, object]]) -> None:
        if not (self.path or self._to_terminal):
            return
        text = "".join(json.dumps(row) + "\n" for row in rows)
        if self.path and text:
            self._file = self._file or self._cleanup.enter_context(atomic(self.path))
            try:
                with writing_to(self.path):
                    self._file.write(text.encode())
                    self._file.flush()  # a full disk must show before the output takes its place
            except InputError:
                self.path = self._file = None
                with self._cleanup:  # which now discards the list
                    raise
        else:
            print(text, end="", file=sys.stderr, flush=True)


def _list_for(output: Path | Url) -> Path:
    if isinstance(output, Url):
        name = re.sub(r"[^A-Za-z0-9.=-]", "_", str(output).partition("://")[2])
        return Path(name[-_NAME_LENGTH:] + REJECTS_SUFFIX)
    return Path(f"{output}{REJECTS_SUFFIX}")


def _rows(count: int, adjective: str) -> str:
    return f"{count:,} {adjective} row{'' if count == 1 else 's'}"
