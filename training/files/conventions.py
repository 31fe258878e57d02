"""What a file's values show of how it is written: its decimal marks, and what `train` keeps of it all."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from stream_app.errors import InputError
from stream_app.spec import Spec
from stream_app.spec.resolved import Resolved
from stream_app.values.numbers import reading

_CLEAR_LEAD = 100


def decimal_mark(name: str, cells: pl.Series, lines: pl.Series, dot_is_likely: bool) -> str | None:
    """The mark that the cells prove, if they hold one.

    `1.234` is a decimal where `dot_is_likely`, unless other cells disprove it. `1,234` is never guessed.
    """
    rows = cells.str.contains("[.,]").arg_true()
    lead, doubt, assumed = 0, None, None
    for row, cell in zip(rows, cells[rows], strict=True):
        dot, comma = reading(cell, "."), reading(cell, ",")
        lead += (comma is None) - (dot is None)
        if abs(lead) == _CLEAR_LEAD:
            break
        if dot is None or comma is None or dot == comma:
            continue
        if dot_is_likely and "," not in cell:
            assumed = "."
        else:
            doubt = doubt or f"line {lines[row]}: {name} {cell[:40]!r} could be {dot:g} or {comma:g}"
    if doubt and not lead:
        raise InputError(f'{doubt}; name the decimal mark under [input] in the spec: `decimal = "."` or ","')
    return "." if lead > 0 else "," if lead else assumed


def refuse_stray_dots(name: str, cells: pl.Series, lines: pl.Series) -> None:
    """Under a decimal comma 1.234 is a thousand and more, which is wrong in a column that has dots."""
    if cells.dtype != pl.String or not cells.str.contains(".", literal=True).any():
        return
    dotted = cells.str.contains(r"^[+-]?[0-9]*\.[0-9]+$")
    grouped = cells.str.contains(r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$")
    if grouped.any() and (dotted & ~grouped).sum() > cells.str.contains(",", literal=True).sum():
        row = grouped.arg_true()[0]
        raise InputError(
            f"line {lines[row]}: {name} {cells[row]!r} has a thousands separator under the spec's decimal "
            "comma, but other cells have decimal dots; write the column with commas, or save it as Parquet"
        )


class Conventions:
    """What all the files of a run were found to follow."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        self._needed: set[tuple[str, str, str]] = set()

    def add(self, stream: str, table: str, name: str, found: str, needed: bool = True) -> None:
        """`table` is one of `Resolved`. It is `needed` if a lone record is misread without it."""
        self._found[stream, table, name].add(found)
        if needed:
            self._needed.add((stream, table, name))

    def applied_to(self, spec: Spec) -> Spec:
        """The spec with all that the files agree on."""
        streams: dict[str, Resolved] = defaultdict(Resolved)
        for stream, table, name in sorted(self._needed):
            if len(found := self._found[stream, table, name]) == 1:
                getattr(streams[stream], table)[name] = min(found)
        return spec.resolving(streams)

    def disagreements(self) -> Iterator[str]:
        for stream, table, name in sorted(self._needed):
            if len(found := self._found[stream, table, name]) > 1 and table != "columns":
                usual = "a decimal dot" if table == "decimals" else "ISO 8601 or epoch times"
                ways = " and ".join(map(repr, sorted(found)))
                yield f"The files write {name} in several ways ({ways}), so messages must use {usual}."
