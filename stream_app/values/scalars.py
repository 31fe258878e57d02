"""What one value means for each kind of field. Each rule raises ValueError with what it expected."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np
from msgspec import UNSET

from stream_app.spec.expressions.syntax import WHOLE_FLOAT
from stream_app.spec.input import Input
from stream_app.values.numbers import NUMBERS, PLAIN, number_of

MAX_KEY_BYTES = 1024
BLANKS = " \t\r\n"
DAMAGED_ID = r"^[0-9]+([.,][0-9]+)?[Ee]\+[0-9]+$"
BOOLS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], 1.0)
BOOLS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], 0.0)

_LABELS = BOOLS | dict.fromkeys(["fraud", "fraudulent"], 1.0) | {"nan": math.nan}
_LABELS |= dict.fromkeys(["genuine", "legit", "legitimate", "not fraud", "non-fraud"], 0.0)
_BOOLEANS = (bool, np.bool_)
_WHOLE_FLOAT = re.compile(WHOLE_FLOAT)


class Missing:
    """The values that stand for none: the empty text, and those that `[input] missing` lists."""

    def __init__(self, listed: Iterable[str]) -> None:
        words = {word.strip(BLANKS) for word in listed}
        self.numbers = {float(word) for word in words if PLAIN.fullmatch(word)}
        words |= {key_of(word) for word in words if _WHOLE_FLOAT.fullmatch(word)}
        self.words = {"", *words, *(f"{word}.0" for word in words if PLAIN.fullmatch(word))}
        # Such a word, as -999 or 1900-01-01, may also come as a number or a date.
        self.has_digits = any(map(str.isdigit, "".join(words)))

    def present(self, value: Any) -> Any:
        """The value, with text decoded and trimmed; None if it is missing."""
        if isinstance(value, bytes):
            try:
                value = value.decode()
            except UnicodeDecodeError:
                raise ValueError("expected UTF-8 text, not binary data") from None
        if isinstance(value, str):
            value = value.strip(BLANKS)
            return None if value in self.words else value
        if value is None or value is UNSET or (self.has_digits and str(value) in self.words):
            return None
        same = value == value  # NaN, NaT and pandas' NA, which the rows of a data frame hold
        if same is True or same is np.True_:
            return value
        return None if same is False or same is np.False_ or same is value else value


def bool_of(value: object) -> float:
    if isinstance(value, str) and value.lower() in BOOLS:
        return BOOLS[value.lower()]
    if isinstance(value, _BOOLEANS + NUMBERS) and value in (0, 1):
        return float(value == 1)
    raise ValueError("expected true or false")


def text_of(value: object) -> str:
    """Text as it is, and any other scalar as JSON writes it, so that 7, 7.0 and "7" agree."""
    if isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise ValueError("expected valid Unicode text")
        return str(value)
    if isinstance(value, _BOOLEANS):
        return "true" if value else "false"
    if isinstance(value, int | Integral | UUID | date | time) and not isinstance(value, datetime):
        return str(value)
    if not isinstance(value, NUMBERS):
        raise ValueError("expected text or a number")
    number = number_of(value)
    if isinstance(value, Decimal) and number:  # every digit, but not the zeros that pad it to its scale
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)


def key_of(value: object) -> str:
    """A category, or the text of an id."""
    text = text_of(value)
    if len(text.encode()) > MAX_KEY_BYTES:
        raise ValueError(f"expected at most {MAX_KEY_BYTES} bytes")
    return whole[1] if ".0" in text and (whole := _WHOLE_FLOAT.fullmatch(text)) else text


def id_of(value: object) -> str:
    """An id with all of its digits. One that has been rounded would merge different accounts."""
    if isinstance(value, float | np.floating):
        is_whole = float(value).is_integer() and abs(float(value)) < 2 << np.finfo(type(value)).nmant
    else:
        is_whole = isinstance(value, str | Integral | UUID | Decimal | date) and not isinstance(value, bool)
    if not is_whole:
        raise ValueError("expected an id: text, or a whole number that has lost no digits")
    text = key_of(value)
    if "+" in text and re.match(DAMAGED_ID, text):
        raise ValueError("expected an id, not a number that a spreadsheet has rounded, which merges accounts")
    return text


def moment_of(value: object) -> str | float:
    """A time as the text or the number that the rules for times read."""
    if isinstance(value, str):
        return text_of(value)
    if isinstance(value, datetime):  # an offset may have seconds, which ISO 8601 cannot say
        return (value if value.utcoffset() is None else value.astimezone(UTC)).isoformat()
    if isinstance(value, date):
        return f"{value.isoformat()}T00:00"
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[us]"))
    return number_of(value)


class LabelWords:
    """What a label says: 1 for fraud, 0 for genuine, and NaN for not known yet."""

    def __init__(self, settings: Input) -> None:
        listed = [(settings.fraud, 1.0), (settings.genuine, 0.0), (settings.unknown, math.nan)]
        self._meanings = _LABELS | {_spelling(word): meaning for words, meaning in listed for word in words}

    def get(self, value: object) -> float | None:
        try:
            return self._meanings.get(_spelling(value))
        except ValueError:
            return None

    def __call__(self, value: object) -> float:
        if (meaning := self.get(value)) is None:
            raise ValueError(
                "expected a label such as 1, true, yes or fraud, or their opposites; list other values as "
                "`fraud = [...]`, `genuine = [...]` or `unknown = [...]` under [input] in the spec"
            )
        return meaning

    def settled(self, value: object) -> float:
        if math.isnan(meaning := self(value)):
            raise ValueError("expected a fraud report to say fraud or genuine, or to leave the label out")
        return meaning


def _spelling(word: object) -> str:
    return key_of(word).strip().lower()
