"""The types in a Parquet file's footer that Polars does not tell apart: to it, a UUID is just bytes."""

from collections.abc import Iterator
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import IO, Any

from hitherto.training.files.urls import Url
from stream_app.batch.packed import read_varint, read_zigzag

# Field numbers and codes of parquet.thrift.
_SCHEMA, _PHYSICAL, _NAME, _CHILDREN, _CONVERTED, _PRECISION, _LOGICAL = 2, 1, 4, 5, 6, 8, 10
_PHYSICAL_TYPES = {3: "INT96"}
_CONVERTED_TYPES = {20: "BSON", 21: "INTERVAL"}
_LOGICAL_TYPES = {13: "BSON", 14: "UUID", 16: "VARIANT", 17: "GEOMETRY", 18: "GEOGRAPHY"}
_MAX_PRECISION = 38


def special_types(path: Path | Url) -> dict[str, str]:
    """By each column's path, with dots. Call it on a file that Polars has opened."""
    footer = BytesIO(_tail(path, 8 + int.from_bytes(_tail(path, 8)[:4], "little")))
    elements = iter(next(value for number, value in _fields(footer) if number == _SCHEMA))
    return dict(_children(next(elements), elements, ""))


def _tail(path: Path | Url, count: int) -> bytes:
    if isinstance(path, Url):
        return path.tail(count)
    with path.open("rb") as file:
        file.seek(-count, SEEK_END)
        return file.read()


def _children(
    parent: dict[int, Any], rest: Iterator[dict[int, Any]], prefix: str
) -> Iterator[tuple[str, str]]:
    for _ in range(parent.get(_CHILDREN, 0)):
        element = next(rest)
        path, precision = prefix + element[_NAME].decode(), element.get(_PRECISION, 0)
        if name := (
            _LOGICAL_TYPES.get(min(element.get(_LOGICAL) or [0]))
            or _CONVERTED_TYPES.get(element.get(_CONVERTED, 0))
            or _PHYSICAL_TYPES.get(element.get(_PHYSICAL, 0))
            or (precision > _MAX_PRECISION and f"DECIMAL of {precision} digits")
        ):
            yield path, name
        yield from _children(element, rest, f"{path}.")


def _fields(file: IO[bytes]) -> Iterator[tuple[int, Any]]:
    """A struct in Thrift's compact protocol."""
    number = 0
    while head := file.read(1)[0]:
        number = number + (head >> 4) if head >> 4 else read_zigzag(file)
        yield number, _value(file, head & 15)


def _value(file: IO[bytes], kind: int) -> Any:
    match kind:
        case 1 | 2:
            return kind == 1
        case 3:
            return file.read(1)
        case 4 | 5 | 6:
            return read_zigzag(file)
        case 8:
            return file.read(read_varint(file))
        case 9:
            size, kind = divmod(file.read(1)[0], 16)
            return [_value(file, kind) for _ in range(read_varint(file) if size == 15 else size)]
    return dict(_fields(file))
