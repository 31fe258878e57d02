"""Protobuf messages as JSON, so that one set of rules reads every format."""

import subprocess
import sys
from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from importlib.util import find_spec
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stream_app.batch.packed import read_zigzag
from stream_app.errors import InputError
from stream_app.messages.avro import as_json

Convert = Callable[[Any], Any]

_MAIN = "registered-schema.proto"
_MAX_NESTING = 32
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Confluent's registry knows these by heart, so a schema imports them without naming them as references.
_ASSUMED = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_SCALARS: dict[str, Convert] = {
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED},
    "google.protobuf.Timestamp": lambda time: _EPOCH + timedelta(0, time.seconds, time.nanos // 1000),
    "google.protobuf.Duration": lambda span: Decimal(f"{span.seconds * 10**9 + span.nanos}e-9"),
    "google.type.Date": lambda day: date(day.year, day.month, day.day),
    "google.type.Decimal": lambda number: Decimal(number.value) if number.value else None,
    "google.type.Money": lambda money: {
        "amount": Decimal(f"{money.units * 10**9 + money.nanos}e-9"),
        "currency_code": money.currency_code,
    },
    "confluent.type.Decimal": lambda d: Decimal(f"{int.from_bytes(d.value, signed=True)}e{-d.scale}"),
}


def require_protobuf() -> Path:
    """The folder that holds Google's common types."""
    try:
        if find_spec("grpc_tools") and (money := find_spec("google.type.money_pb2")):
            return Path(str(money.origin)).parents[2]
    except ImportError:
        pass
    raise InputError("Protobuf needs its compiler; install it with: pip install 'hitherto[formats]'")


def protobuf_codec(schema: str, references: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """A body starts with the way to its message type among those of the schema."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    files = descriptor_pb2.FileDescriptorSet.FromString(_compiled({**_ASSUMED, **references, _MAIN: schema}))
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)

    @lru_cache(256)
    def reader(path: tuple[int, ...]) -> tuple[Convert, Convert]:
        names, choices = [files.file[-1].package], files.file[-1].message_type
        for place in path:
            if not 0 <= place < len(choices):
                raise ValueError("it names a message type that the schema lacks")
            names, choices = [*names, choices[place].name], choices[place].nested_type
        shape = pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(shape).FromString, _converter(shape)

    def transcode(body: bytes) -> bytes:
        path, start = (0,), 1
        if body[0]:
            count = min(read_zigzag(stream := BytesIO(body)), _MAX_NESTING)
            path, start = tuple(read_zigzag(stream) for _ in range(count)), stream.tell()  # type: ignore[assignment]
        parse, convert = reader(path)
        return as_json(convert(parse(body[start:])))

    return transcode


def _compiled(sources: Mapping[str, str]) -> bytes:
    """A registry gives back each source as text, or as the descriptor in Base64 that a producer sent."""
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    described = FileDescriptorSet()
    with TemporaryDirectory(prefix="hitherto-") as name:
        folder = Path(name).resolve()
        for relative, text in sources.items():
            if not (path := (folder / relative).resolve()).is_relative_to(folder) or len(relative) > 200:
                raise ValueError(f"its reference {relative[:80]!r} is not a relative file name")
            if ";" in text or "{" in text:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
            else:
                described.file.add().ParseFromString(b64decode(text))
                described.file[-1].name = relative
        (folder / ".described").write_bytes(described.SerializeToString())
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", f"-I{require_protobuf()}"]
        command += [
            "--descriptor_set_in=.described",
            "--include_imports",
            "--descriptor_set_out=/dev/stdout",
            _MAIN,
        ]
        ran = subprocess.run(command, cwd=folder, capture_output=True)
    problem = ran.stderr.decode(errors="replace").partition("\n")[0]
    if ran.returncode:
        raise (ValueError if ".proto" in problem else OSError)(problem or "the Protobuf compiler was stopped")
    return ran.stdout


@cache
def _converter(shape: Any) -> Convert:
    """A field that cannot be absent has its default, so that an amount of 0 is not a missing one."""
    if shape.full_name in _SCALARS:
        return _SCALARS[shape.full_name]
    if shape.full_name == "google.protobuf.Struct":
        from google.protobuf.json_format import MessageToDict

        return MessageToDict
    fields = [(field.name, field.has_presence, _value_converter(field)) for field in shape.fields]

    def convert(message: Any) -> dict[str, Any]:
        return {
            name: inner(getattr(message, name)) if inner else getattr(message, name)
            for name, may_be_absent, inner in fields
            if not may_be_absent or message.HasField(name)
        }

    return convert


def _value_converter(field: Any) -> Convert | None:
    shape = field.message_type
    if shape and shape.GetOptions().map_entry:
        item = _value_converter(shape.fields_by_name["value"])
        return lambda table: {str(key): item(value) if item else value for key, value in table.items()}
    one: Convert | None = None
    if shape:
        one = lambda message: _converter(shape)(message)  # noqa: E731 (not at once, as a type may hold itself)
    elif field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        one = lambda number: names.get(number, number)  # noqa: E731
    return (lambda values: list(map(one, values) if one else values)) if field.is_repeated else one
