"""Where in a message each field is found."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import UNSET

from stream_app.messages.values import text_of
from stream_app.spec import Spec

Finder = Callable[[list[Any]], list[Any]]  # records to one value each; UNSET where there is none


class Layout:
    """Finds names in records, and makes the record type that holds only the keys which that needs.

    A name is looked for where `[input] columns` says, and in a message without that key, under the name
    itself. A dotted name is a key if there is one, and else a path. A time that is split over several keys
    may also come whole, under those keys joined by spaces.
    """

    def __init__(self, spec: Spec) -> None:
        self._columns = spec.input.columns
        self._sources = set(self._columns.values())
        self._attributes: dict[str, str] = {}

    def finder(self, names: Sequence[str]) -> Finder:
        """For one field, or for the parts of a time."""
        if len(names) > 1:
            return _first(self._key(self.key_for(names)), _joined([self.finder([name]) for name in names]))
        name = names[0]
        mapped = self._path(self._columns.get(name, name))
        if name in self._columns and name not in self._sources:
            return _first(mapped, self._path(name))
        return mapped

    def key_for(self, names: Sequence[str]) -> str:
        """A top-level key under which `finder(names)` finds the whole value."""
        name = " ".join(names)
        return self._columns.get(name, name) if name in self._sources else name

    def record_type(self) -> type:
        """Call this after making every finder. Other keys, such as the label, are skipped unread."""
        fields: list[Any] = [(attribute, Any, UNSET) for attribute in self._attributes.values()]
        keys = {attribute: key for key, attribute in self._attributes.items()}
        return msgspec.defstruct("Record", fields, rename=keys, gc=False)

    def _key(self, key: str) -> Finder:
        get = attrgetter(self._attributes.setdefault(key, f"f{len(self._attributes)}"))
        return lambda records: list(map(get, records))

    def _path(self, path: str) -> Finder:
        if "." not in path:
            return self._key(path)
        head, *steps = path.split(".")
        find_head = self._key(head)

        def dig(records: list[Any]) -> list[Any]:
            values = find_head(records)
            for step in steps:
                values = [value.get(step, UNSET) if isinstance(value, dict) else UNSET for value in values]
            return values

        return _first(dig, self._key(path))


def _first(preferred: Finder, other: Finder) -> Finder:
    def find(records: list[Any]) -> list[Any]:
        values = preferred(records)
        if type(UNSET) not in map(type, values):
            return values
        return [b if a is UNSET else a for a, b in zip(values, other(records), strict=True)]

    return find


def _joined(parts: list[Finder]) -> Finder:
    def join(values: tuple[Any, ...]) -> Any:
        if any(value is UNSET or value is None for value in values):
            return UNSET
        try:
            return " ".join(map(text_of, values))
        except ValueError:
            return list(values)  # no kind of field accepts this, so the reason shows the parts

    return lambda records: list(map(join, zip(*(find(records) for find in parts), strict=True)))
