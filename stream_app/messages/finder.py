"""Finding each field in JSON objects and dicts.

While payloads hold only keys that have been met before, they are parsed into a struct made for those keys.
That only saves time: what a record means follows from its own keys.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw

from stream_app.messages.records import Reject, parse
from stream_app.values.names import Keyed, Names, by_key, pick, with_nested

Found = dict[str, list[Any]]  # by field, each record's value; a field that no record holds may be left out

_MAX_KEYS = 256  # that are remembered, besides four for each field
_FITS_STRUCT = re.compile(r'[^"\\\x00-\x1f]{1,200}')
_keys_of = msgspec.json.Decoder(dict[str, Raw]).decode
_value_of = msgspec.json.Decoder(float_hook=float).decode  # 1e999 is then for its field to refuse


class _Shape(NamedTuple):
    keys: frozenset[str]
    decode: Callable[[bytes], Any]  # raises ValidationError on any other key
    getters: dict[str, Callable[[Any], Any]]

    def columns(self, records: list[Any]) -> list[Keyed]:
        return [(key, list(map(get, records))) for key, get in self.getters.items()]


class FieldFinder:
    def __init__(self, names: Names) -> None:
        self._names, self._limit = names, _MAX_KEYS + 4 * len(names.sources)
        self._match = lru_cache(maxsize=32)(names.match)
        self._direct = lru_cache(maxsize=32)(self._direct_keys)
        self._shape = self._shape_of([])

    def in_payloads(self, payloads: Sequence[bytes | None]) -> tuple[Found, list[Reject]]:
        """The fields of the payloads that are JSON objects, and a reject for each of the others."""
        shape = self._shape
        with suppress(msgspec.ValidationError):
            records, rejects = parse(payloads, shape.decode, give_up=msgspec.ValidationError)
            if direct := self._direct(tuple(shape.getters)):
                return {name: list(map(shape.getters[key], records)) for name, key in direct}, rejects
            return self._find(records, shape.columns), rejects
        keys: dict[str, Any] = {}
        records, rejects = parse(payloads, partial(self._any_object, keys))
        if not shape.keys.issuperset(new := list(filter(_FITS_STRUCT.fullmatch, keys))):
            self._shape = self._shape_of(list(dict.fromkeys([*new, *shape.keys]))[: self._limit])
        return self.in_dicts(records), rejects

    def in_dicts(self, records: list[dict[str, Any]]) -> Found:
        keys = tuple(dict.fromkeys(chain.from_iterable(records)))
        if len(keys) <= self._limit and (direct := self._direct(keys)):
            return {name: [record.get(key, UNSET) for record in records] for name, key in direct}
        return self._find(records, partial(by_key, is_wanted=self._names.reaches))

    def _direct_keys(self, keys: tuple[str, ...]) -> list[tuple[str, str]]:
        """Each field's key, in the usual case that none has a choice of keys or could be nested."""
        if not all(isinstance(key, str) and not self._names.leads_on(key) for key in keys):
            return []
        places = {name: set(chain(*ranks)) for name, ranks in self._match(keys).items()}
        direct = [(name, keys[place]) for name, some in places.items() for place in some]
        return direct if len(direct) == len(places) else []

    def _any_object(self, keys: dict[str, Any], payload: bytes) -> dict[str, Any]:
        """Other keys, such as the label, are skipped unread."""
        keys.update(record := _keys_of(payload))
        return {key: _value_of(raw) for key, raw in record.items() if self._names.reaches(key)}

    def _shape_of(self, keys: list[str]) -> _Shape:
        attributes = {f"f{place}": key for place, key in enumerate(keys)}
        read = {name: key for name, key in attributes.items() if self._names.reaches(key)}
        fields: list[Any] = [(name, Any if name in read else Raw, UNSET) for name in attributes]
        struct = msgspec.defstruct("Record", fields, rename=attributes, gc=False, forbid_unknown_fields=True)
        getters: dict[str, Any] = {key: attrgetter(name) for name, key in read.items()}
        return _Shape(frozenset(keys), msgspec.json.Decoder(struct).decode, getters)

    def _find(self, records: list[Any], columns_of: Callable[[list[Any]], Iterable[Keyed]]) -> Found:
        paths = with_nested(columns_of(records), self._names)
        columns = list(paths if len(records) < 2 else islice(paths, self._limit + 1))
        if len(records) > 1 and len(columns) > self._limit:  # a table of every key would be too large
            each = [self._find([record], columns_of) for record in records]
            return {name: [one.get(name, [UNSET])[0] for one in each] for name in set(chain(*each))}
        matches = self._match(tuple([path for path, _ in columns]))
        return {name: pick(ranks, columns) for name, ranks in matches.items()}
