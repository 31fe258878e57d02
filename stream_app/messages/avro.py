"""Avro values as JSON, so that one set of rules reads every format."""

import json
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from typing import IO, Any

import msgspec

from stream_app.errors import InputError

# A decimal is written with all its digits. As text, it would be read by the spec's decimal mark.
as_json = msgspec.json.Encoder(decimal_format="number").encode


def require_avro() -> Any:
    try:
        import fastavro
    except ImportError:
        raise InputError("Avro needs fastavro; install it with: pip install 'hitherto[formats]'") from None
    return fastavro


def avro_codec(schema: str, references: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Each of the `references` comes after those that it needs."""
    fastavro, named = require_avro(), dict[str, Any]()
    for text in references.values():
        fastavro.parse_schema(json.loads(text), named)
    parsed, read = fastavro.parse_schema(json.loads(schema), named), fastavro.schemaless_reader

    def transcode(body: bytes) -> bytes:
        value = read(stream := BytesIO(body), parsed)
        if stream.tell() < len(body):
            raise ValueError(f"{len(body) - stream.tell()} bytes are left over")
        return as_json(value)

    return transcode


def avro_lines(file: IO[bytes]) -> Iterator[bytes]:
    """The records of a container file."""
    reader = require_avro().reader
    try:
        yield from map(as_json, reader(file))
    except Exception as error:  # fastavro's errors have no class of their own
        raise InputError(f"cannot be read as Avro: {str(error)[:200] or type(error).__name__}") from None
