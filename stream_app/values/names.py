"""Which column of a file, or which key of a record, holds each field."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec import UNSET

from stream_app.spec.input import simplified

Keyed = tuple[str, list[Any]]  # a key or path, with each record's value; UNSET where it has none
Ranks = list[list[int]]  # places in a header; the best come first, and those of one list are as good


class Names:
    """A field is under the first of these that is there:

    1. the name that training found it under;
    2. its source: what `[input.columns]` calls it, or else its own name;
    3. a name that differs from its source only in case, spacing and punctuation, and is no other's source;
    4. its own name, unless that would pass for the source of a field.

    A nested value's name is its path, with dots. Two names of the same rank are an error.
    """

    def __init__(
        self,
        sources: Mapping[str, str],
        resolved: Mapping[str, str] | None = None,
        exact: Collection[str] = (),
    ) -> None:
        """The fields that are `exact` skip step 3."""
        self.sources, self._resolved = sources, resolved or {}
        self._loose = {name: simplified(source) for name, source in sources.items() if name not in exact}
        self._simple = {*map(simplified, [*sources, *sources.values(), *self._resolved.values()])}
        self._starts = {name[:size] for name in self._simple for size in range(len(name))}
        self.met: dict[str, set[str]] = {}  # what each field was found under; two at most are kept

    def reaches(self, path: str) -> bool:
        """Whether a field may be under this name, or inside it."""
        return (simple := simplified(path)) in self._simple or simple in self._starts

    def leads_on(self, path: str) -> bool:
        return simplified(path) in self._starts

    def match(self, header: Sequence[str]) -> dict[str, Ranks]:
        """The places of each field that has any."""
        exact: dict[str | None, list[int]] = {}
        loose: dict[str | None, list[int]] = {}
        sources, taken = set(self.sources.values()), set(self._loose.values())
        for place, name in enumerate(header):
            exact.setdefault(name, []).append(place)
            if name not in sources:
                loose.setdefault(simplified(name), []).append(place)
        matches = {}
        for name, source in self.sources.items():
            named = [exact.get(self._resolved.get(name)), exact.get(source), loose.get(self._loose.get(name))]
            for place in next(filter(None, named), []):
                if len(met := self.met.setdefault(name, set())) < 2:
                    met.add(header[place])
            own = exact.get(name) if simplified(name) not in taken else None
            if ranks := [rank for rank in (*named, own) if rank]:
                matches[name] = ranks
        return matches

    def key_for(self, name: str) -> str:
        """A name under which the field is found, and no other."""
        others = {simple for other, simple in self._loose.items() if other != name}
        return self.sources[name] if simplified(name) in others else name


class Rivals:
    """In place of a value that a record holds under several names of one rank."""

    PROBLEM = "expected one key that could be this field"

    def __init__(self, keys: list[str]) -> None:
        self.keys = sorted(keys)

    def __repr__(self) -> str:
        return " and ".join(map(ascii, self.keys[:2]))


def by_key(records: list[Any], is_wanted: Callable[[str], bool], prefix: str = "") -> Iterator[Keyed]:
    for key in dict.fromkeys(chain.from_iterable(records)):
        if isinstance(key, str) and is_wanted(prefix + key):
            yield prefix + key, [record.get(key, UNSET) for record in records]


def with_nested(columns: Iterable[Keyed], names: Names | None) -> Iterator[Keyed]:
    """These, and what their objects hold that may be one of the names; without names, all that they hold."""
    for path, values in columns:
        if (names is None or names.leads_on(path)) and dict in set(map(type, values)):
            objects = [value if type(value) is dict else {} for value in values]
            yield from with_nested(by_key(objects, names.reaches if names else bool, f"{path}."), names)
        yield path, values


def pick(ranks: Ranks, columns: Sequence[Keyed]) -> list[Any]:
    """Each record's value, as if its own keys were the whole header."""
    best, *others = ranks
    values = columns[best[0]][1]
    if len(best) > 1:
        keys, rows = [columns[place][0] for place in best], zip(*(columns[p][1] for p in best), strict=True)
        values = [_only(keys, row) for row in rows]
    if not others or type(UNSET) not in map(type, values):
        return values
    return [b if a is UNSET else a for a, b in zip(values, pick(others, columns), strict=True)]


def _only(keys: list[str], values: tuple[Any, ...]) -> Any:
    held = [(key, value) for key, value in zip(keys, values, strict=True) if value is not UNSET]
    return Rivals([key for key, _ in held]) if len(held) > 1 else held[0][1] if held else UNSET
