"""The `[input]` section: how a user's columns and values map to the declared fields."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from stream_app.errors import SpecError

if TYPE_CHECKING:
    from stream_app.spec.spec import Spec


class Input(Struct, forbid_unknown_fields=True):
    columns: dict[str, str] = {}
    fraud: list[str | int] = []
    genuine: list[str | int] = []
    unknown: list[str | int] = []
    missing: list[str] = field(  # values that stand for no value, besides the empty one
        default_factory=lambda: ["NULL", "null", "N/A", "n/a", "#N/A", "NaN", "nan", "\\N"]
    )
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise ValueError('delimiter must be one ASCII character, such as ";" or "\\t"')
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise ValueError(f"encoding {self.encoding!r} is unknown; try 'cp1252' or 'utf-16'") from None

    def column(self, name: str) -> str:
        """What the input calls a field. Dots lead into nested JSON objects."""
        return self.columns.get(name, name)

    def check(self, spec: Spec) -> None:
        events = spec.events
        times = [events.received, events.label_time, *(stream.time for stream in spec.stream.values())]
        names = [name for stream in spec.stream.values() for name in (*stream.fields, *stream.tested)]
        names += [name for time in times if time for name in time.fields]
        for name in self.columns:
            spec.require(name, "input.columns", [*names, *filter(None, [events.label])])
        for stream in spec.stream.values():
            for name in stream.columns:
                spec.require(name, f"{stream.key}.columns", [*names, *filter(None, [events.label])])
        words = [str(word).lower() for word in (*self.fraud, *self.genuine, *self.unknown)]
        for word in words:
            if words.count(word) > 1:
                raise SpecError(f"input: {word!r} is listed twice under fraud, genuine and unknown")
        outcomes = [*filter(None, [events.label]), *(events.label_time.fields if events.label_time else ())]
        forbidden = {simplified(self.column(name)) for name in outcomes}
        for name in spec.fields:
            if simplified(self.column(name)) in forbidden:
                raise SpecError(f"fields.{name}: would be read from the label's column, or that of its time")


def simplified(name: str) -> str:
    """A name without its case, spacing and punctuation, which do not matter."""
    return _remembered(name) if len(name) < 200 else _remembered.__wrapped__(name)


@lru_cache(maxsize=4096)
def _remembered(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()
