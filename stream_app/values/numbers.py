"""Numbers as programs and people write them: `1234.5`, `$1,234.50`, `1.234,50 €`, `(12.00)`."""

import math
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real

NUMBERS = (float, int, Decimal, Real)
PLAIN = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([Ee][+-]?[0-9]+)?")

_CODES = (
    "USD EUR GBP JPY CHF CAD AUD NZD CNY HKD SGD INR BRL MXN SEK NOK DKK PLN CZK HUF RON TRY ZAR AED SAR "
    "ILS KRW IDR THB PHP MYR NGN KES ARS CLP COP"
)
_SIGNS = "$\xa2-\xa5\u058f\u060b\u09f2\u09f3\u0af1\u0bf9\u0e3f\u17db"
_SIGNS += "\u20a0-\u20cf\ufdfc\uff04\uffe0\uffe1\uffe5\uffe6"
_CURRENCY = rf"(?:[A-Z]{{0,2}}[{_SIGNS}]|kr\.?|zł|Kč|Rs\.?|{_CODES.replace(' ', '|')})"
_AMOUNT = re.compile(rf"([-+(]?)\s*(?:{_CURRENCY}\s*)?([-+(]?[0-9.,].*?)\s*{_CURRENCY}?(\)?)")
_NEGATIVE = re.compile(r"\((.*)\)|([0-9].*)-")
_LONGEST = 100  # keeps the search for a currency quick
_BASE64 = re.compile(r"(?![a-z]+$)([A-Za-z0-9+/]{4}){0,7}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")
_SEPARATORS = {".": r"[,'\u2019\s]", ",": r"[.'\u2019\s]"}


def _pattern(mark: str) -> re.Pattern[str]:
    """A number with this decimal mark. Groups have three digits, or two before the last, as in India."""
    group = _SEPARATORS[mark]
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    number = rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(number.replace(r"\d", "[0-9]"))


_PATTERNS = {mark: _pattern(mark) for mark in _SEPARATORS}


def reading(text: str, mark: str) -> float | None:
    """The number that a text is under a decimal mark."""
    if PLAIN.fullmatch(text) and (mark == "." or "." not in text):
        return float(text)
    if len(text) > _LONGEST or not (parts := _AMOUNT.fullmatch(text.replace("\u2212", "-"))):
        return None
    bare = "".join(parts.groups())
    if negative := _NEGATIVE.fullmatch(bare):
        bare = f"-{negative[1] or negative[2]}"
    if not _PATTERNS[mark].fullmatch(bare):
        return None
    return float(re.sub(_SEPARATORS[mark], "", bare).replace(",", "."))


def number_of(value: object, mark: str | None = None) -> float:
    """A finite number. Where no mark is known it is a dot, but `1,234` is never guessed."""
    number = None
    if type(value) is float:
        number = value
    elif isinstance(value, str):
        number = reading(value, mark or ".")
        if number is None and PLAIN.fullmatch(value):  # programs write 12.50 where people write 12,50
            number = float(value)
        if mark is None and "," in value and reading(value, ",") is not None:
            raise ValueError("expected a finite number (a comma needs `decimal` under [input] in the spec)")
    elif isinstance(value, NUMBERS) and not isinstance(value, bool):
        with suppress(OverflowError):
            number = float(value)
    if number is None or not math.isfinite(number):
        raise ValueError(f"expected a finite number{_advice(value, mark)}")
    return number + 0.0


def _advice(value: object, mark: str | None) -> str:
    text = value.get("value") if isinstance(value, dict) and "scale" in value else value
    if isinstance(text, str) and _BASE64.fullmatch(text) and not PLAIN.fullmatch(text):
        return " (if this is a decimal in Base64, set Debezium's decimal.handling.mode to string)"
    return (
        f" with the decimal mark {mark!r}" if mark and isinstance(value, str) and {*value} & {*".,"} else ""
    )
