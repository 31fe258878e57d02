"""Errors meant for users. The command line prints them without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class HithertoError(Exception):
    exit_code = 1


class CheckFailed(HithertoError):
    """A check ran and did not pass."""


class StateDamaged(HithertoError):
    """Stored data is not as it was written. The message is the cause; the remedy depends on its owner."""


class Halted(HithertoError):
    """Going on would skip or miscount events. The worker exits with this reason."""


class OffsetGone(Halted):
    """The broker no longer has the offset that we were about to read."""


class InputError(HithertoError):
    """Bad usage or bad input."""

    exit_code = 2


class SpecError(InputError):
    """A mistake in a spec."""


def is_url(name: object) -> bool:
    """Also after `Path` has made one slash of the two."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]+:/", str(name)))


def require_local(path: object, what: str) -> None:
    if is_url(path):
        raise InputError(f"{what} cannot be at a URL; give a path on this machine")


def nearest(word: str, choices: Iterable[str]) -> str:
    """Advice for a name that is not valid: the closest choice, or else all of them."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), by_lowercase, n=1):
        return f"did you mean {by_lowercase[close[0]]!r}?"
    return "choose from " + ", ".join(by_lowercase.values()) if by_lowercase else "none is declared"
