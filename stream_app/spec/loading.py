"""From TOML text to a Spec, with errors that name the key and the nearest valid choice."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from stream_app.errors import SpecError, nearest, require_local
from stream_app.spec.sections import Duration, Field, Time
from stream_app.spec.spec import Document, Spec

BUILTIN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}
FORMAT_VERSION = 1
MAX_BYTES = 10_000_000


def load_spec(source: str | Path) -> Spec:
    """Read a TOML file, or the built-in spec of that name."""
    require_local(source, "a spec")
    path = Path(source) if Path(source).is_file() else BUILTIN.get(str(source))
    if path is None:
        raise SpecError(f"{source}: no such spec file or built-in spec; {nearest(str(source), BUILTIN)}")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SpecError(f"larger than the limit of {MAX_BYTES:,} bytes for a spec")
        return parse_spec(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise SpecError(f"{source}: not UTF-8 text; save the spec as UTF-8") from None
    except (OSError, SpecError) as error:
        raise SpecError(f"{source}: {error}") from None


def parse_spec(text: str) -> Spec:
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SpecError(f"not valid TOML: {error}") from None
    if table.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise SpecError(f"version: this release reads spec version {FORMAT_VERSION}; upgrade Hitherto")
    return Spec(_convert(table, inspect.type_info(Document), ""), text)


def _convert(value: Any, shape: inspect.Type, key: str) -> Any:
    """Convert from the leaves up, because msgspec's own errors do not say which entry of a table is wrong."""
    for option in shape.types if isinstance(shape, inspect.UnionType) else [shape]:
        if isinstance(option, inspect.LiteralType) and isinstance(value, str) and value not in option.values:
            raise SpecError(f"{key}: {value!r} is not valid; {nearest(value, map(str, option.values))}")
        if isinstance(option, inspect.DictType) and isinstance(value, dict):
            return {name: _convert(item, option.value_type, f"{key}.{name}") for name, item in value.items()}
        if (parse := _PARSERS.get(getattr(option, "cls", None))) and not isinstance(value, dict):
            try:
                return parse(value if isinstance(value, list) and parse is Time else str(value))
            except (TypeError, ValueError) as error:
                raise SpecError(f"{key}: {error}") from None
        if isinstance(option, inspect.StructType) and isinstance(value, dict):
            return _convert_table(value, option, key)
    return value


_PARSERS: dict[Any, Any] = {Duration: Duration, Field: Field.parse, Time: Time}


def _convert_table(table: dict[str, Any], shape: inspect.StructType, key: str) -> Any:
    prefix = f"{key}." if key else ""
    shapes = {field.encode_name: field.type for field in shape.fields}
    for name in table:
        if name not in shapes:
            raise SpecError(f"{prefix}{name}: unknown key; {nearest(name, shapes)}")
    converted = {name: _convert(item, shapes[name], prefix + name) for name, item in table.items()}
    try:
        return msgspec.convert(converted, shape.cls)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        problem = re.sub(r"^Object missing required field (.*)", r"\1 is required", problem)
        place = (prefix + place.rstrip("`")).rstrip(".") or "spec"
        raise SpecError(f"{place}: {problem[0].lower()}{problem[1:]}") from None
