"""The `[resolved.STREAM]` tables, in which `train` writes down how its files were spelled."""

import json
import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, astuple

_COMMENT = (
    "# How the files were spelled that `hitherto train` read. Scoring reads every record in the same way."
)
_TABLE = re.compile(
    rf"\n?^(?:{re.escape(_COMMENT)}\r?\n)?\[resolved\.[\w-]+\].*(?:\n(?:columns|formats|decimals)\b.*)*\n?",
    re.M,
)


class Resolved(Struct, forbid_unknown_fields=True):
    columns: dict[str, str] = {}  # by field
    formats: dict[str, str] = {}  # by a time's fields, joined by spaces
    decimals: dict[str, Literal[".", ","]] = {}

    def __or__(self, other: Resolved) -> Resolved:
        return Resolved(*(ours | theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


def with_resolved(text: str, streams: Mapping[str, Resolved]) -> str:
    """A spec's text with these tables at its end, in place of any that it has."""
    lines = []
    for stream, resolved in streams.items():
        lines.append(f"[resolved.{stream}]")
        for key, table in asdict(resolved).items():
            if pairs := ", ".join(f"{_string(name)} = {_string(value)}" for name, value in table.items()):
                lines.append(f"{key} = {{ {pairs} }}")
    text = _TABLE.sub("", text)
    return "\n".join([text.removesuffix("\n"), "", _COMMENT, *lines, ""]) if lines else text


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
