"""What one present value means for each kind of field. Each rule raises ValueError with what it expected."""

import math
import re
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from uuid import UUID

import numpy as np

MAX_KEY_BYTES = 1024
DAMAGED_ID = r"^[0-9]+([.,][0-9]+)?[Ee]\+[0-9]+$"
BOOLS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], 1.0)
BOOLS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], 0.0)

_DECIMAL = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([Ee][+-]?[0-9]+)?")
_BOOLEANS = (bool, np.bool_)
_EXACT = (str, int, Integral, UUID, Decimal)
_NUMBERS = (float, int, Decimal, Real)


def number_of(value: object) -> float:
    """A finite number, or text that holds one in plain decimal notation."""
    number = math.nan
    if type(value) is float:
        number = value
    elif isinstance(value, str):
        if _DECIMAL.fullmatch(value):
            number = float(value)
    elif isinstance(value, _NUMBERS) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
    if not math.isfinite(number):
        raise ValueError("expected a finite number")
    return number + 0.0


def bool_of(value: object) -> float:
    if isinstance(value, str) and value.lower() in BOOLS:
        return BOOLS[value.lower()]
    if isinstance(value, _BOOLEANS + _NUMBERS) and value in (0, 1):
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
    if isinstance(value, _EXACT):
        return str(value)
    if isinstance(value, _NUMBERS):
        number = number_of(value)
        return str(int(number)) if _is_exact_integer(number) else repr(number)
    raise ValueError("expected text or a number")


def category_of(value: object) -> str:
    text = text_of(value)
    if len(text.encode()) > MAX_KEY_BYTES:
        raise ValueError(f"expected at most {MAX_KEY_BYTES} bytes")
    return text


def id_of(value: object) -> str:
    """An id with all of its digits. One that has been rounded would merge different accounts."""
    if type(value) is str and value.isascii() and len(value) <= MAX_KEY_BYTES and "+" not in value:
        return value
    if not isinstance(value, _EXACT) or isinstance(value, bool):
        if not isinstance(value, float) or not _is_exact_integer(value):
            raise ValueError("expected an id: text, or a whole number that has lost no digits")
        value = int(value)
    text = category_of(value)
    if "+" in text and re.match(DAMAGED_ID, text):
        raise ValueError("expected an id, not a number that a spreadsheet has rounded, which merges accounts")
    return text


def moment_of(value: object) -> str | float:
    """A time as the text or the number that the rules for times read."""
    if isinstance(value, str):
        return text_of(value)
    if isinstance(value, date):
        return value.isoformat() if hasattr(value, "hour") else f"{value.isoformat()}T00:00"
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[us]"))
    return number_of(value)


def _is_exact_integer(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53
