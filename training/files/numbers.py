"""Numbers as people write them: `$1,234.50`, `1.234,50 €`, `(12.00)`."""

import numpy as np
import polars as pl

from stream_app.columns import Numbers
from stream_app.errors import InputError

_CURRENCIES = (
    "USD EUR GBP JPY CHF CAD AUD NZD CNY HKD SGD INR BRL MXN SEK NOK DKK PLN CZK HUF RON TRY ZAR AED SAR "
    "ILS KRW IDR THB PHP MYR NGN KES ARS CLP COP"
)
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|kr\.?|zł|Kč|Rs\.?|" + _CURRENCIES.replace(" ", "|") + ")"
_SIGNED_CURRENCY = rf"^([-+(]?)\s*(?:{_CURRENCY}\s*)?([-+(]?[\d.,].*?)\s*{_CURRENCY}?(\)?)$"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    """A number with this decimal mark. Groups have three digits, or two before the last, as in India."""
    group = rf"[{_OTHER_MARK[mark]}'\u2019\s]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    return rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


class NumberColumn:
    """One column of one file. Its decimal mark is the spec's, or else the one that its cells prove."""

    def __init__(self, name: str, mark: str | None) -> None:
        self.name, self.mark = name, mark

    def read(self, cells: pl.Series, lines: pl.Series, dot_is_likely: bool) -> Numbers:
        """NaN where a cell is missing or is no number.

        `1.234` is a decimal where `dot_is_likely`, unless other cells disprove it. `1,234` is never guessed.
        """
        plain = cells.str.replace(",", ".", literal=True) if self.mark == "," else cells
        numbers = plain.cast(pl.Float64, strict=False).to_numpy() + 0.0
        is_unsure = pl.Series(np.isnan(numbers)) & cells.is_not_null()
        if self.mark != ".":
            is_unsure |= cells.str.contains(".", literal=True)
        if len(rows := is_unsure.arg_true()):
            numbers[rows.to_numpy()] = self._read_closely(cells[rows], lines[rows], dot_is_likely)
        return numbers

    def _read_closely(self, cells: pl.Series, lines: pl.Series, dot_is_likely: bool) -> Numbers:
        bare = (
            cells.str.replace("\u2212", "-", literal=True)
            .str.replace(_SIGNED_CURRENCY, "${1}${2}${3}")
            .str.replace(r"^\((.*)\)$|^(\d.*)-$", "-${1}${2}")
        )
        readings = {mark: _read(bare, mark) for mark in self.mark or ".,"}
        if self.mark is None:
            dot, comma = readings["."], readings[","]
            for_dot = (dot.is_not_null() & comma.is_null()).sum()
            for_comma = (comma.is_not_null() & dot.is_null()).sum()
            doubtful = (dot != comma).fill_null(False)
            if dot_is_likely:
                doubtful &= bare.str.contains(",", literal=True)
            if for_dot != for_comma:
                self.mark = "." if for_dot > for_comma else ","
            elif doubtful.any():
                row = doubtful.arg_true()[0]
                raise InputError(
                    f"line {lines[row]}: {self.name} {cells[row][:40]!r} could be {dot[row]:g} or "
                    f'{comma[row]:g}; name the decimal mark under [input] in the spec: `decimal = "."` or ","'
                )
        return readings[self.mark or "."].to_numpy() + 0.0


def _read(bare: pl.Series, mark: str) -> pl.Series:
    plain = bare.str.replace_all(rf"[{_OTHER_MARK[mark]}'\u2019\s]", "").str.replace(",", ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~bare.str.contains(_pattern(mark)).fill_null(False), None)
