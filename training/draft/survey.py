"""What each column of a file seems to hold, judged by its name and a sample of its values."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl

from hitherto.training.files.conventions import decimal_mark
from hitherto.training.files.dates import formats_that_fit, sample_of
from hitherto.training.files.series import nulls, read_series, tidy
from hitherto.training.files.sources import Table
from hitherto.training.files.tables import Chunk, Raw, Wanted
from stream_app.batch.columns import Numbers
from stream_app.errors import InputError
from stream_app.spec import Time
from stream_app.spec.input import Input
from stream_app.values.rule import FieldRule
from stream_app.values.scalars import BOOLS, DAMAGED_ID, Missing
from stream_app.values.times import times_from_text

SAMPLE_CHUNKS = 16
MAX_CATEGORIES = 200
MOSTLY = 0.9  # a few stray values do not change what a column is
EVENT_WORDS = {"transaction", "trans", "txn", "tx", "event", "order", "payment", "purchase"}

_SAMPLE_CELLS = 20_000_000
_ID_WORDS = {"id", "uuid", "guid", "iban", "pan", "ip", "email", "phone", "token", "fingerprint"}
_PARTY_WORDS = {"account", "acct", "card", "cc", "customer", "client", "user", "member", "merchant", "device"}
_PARTY_WORDS |= {"terminal", "sender", "receiver", "payer", "payee", "orig", "dest", "order", "transaction"}
_NAMING_WORDS = {"number", "num", "no", "nr", "name", "key", "ref", "hash"}
_CODE_WORDS = {"zip", "zipcode", "postcode", "postal", "mcc", "code", "bin", "type", "category", "country"}


@dataclass
class Sampled:
    """One column. Its kind is a field type, or `clock` (a time of day), or `unusable`."""

    name: str
    texts: pl.Series
    kind: str = "unusable"
    why: str = ""  # why it is unusable
    numbers: Numbers | None = None
    mark: str | None = None
    formats: list[str] = field(default_factory=list)  # for a time; empty for ISO 8601

    @cached_property
    def words(self) -> set[str]:
        return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.name)}

    @cached_property
    def present(self) -> pl.Series:
        return self.texts.drop_nulls()

    @cached_property
    def distinct(self) -> int:
        return self.present.n_unique()


@dataclass
class Survey:
    columns: dict[str, Sampled]
    whole: bool  # whether every row was seen


def survey(tables: list[Table], settings: Input) -> Survey:
    chunks = chain.from_iterable(table.read(Wanted(), settings) for table in tables)
    seen: list[Chunk] = []
    for chunk in islice(chunks, SAMPLE_CHUNKS):
        seen.append(chunk)
        if sum(len(chunk.lines) * len(chunk.columns) for chunk in seen) > _SAMPLE_CELLS:
            break
    missing = Missing(settings.missing)
    frames = [pl.DataFrame({n: _texts(raw, missing) for n, raw in chunk.columns.items()}) for chunk in seen]
    if not any(frame.height for frame in frames):
        raise InputError(f"{tables[0].name}: there are no rows that can be read")
    columns = {texts.name: Sampled(texts.name, texts) for texts in pl.concat(frames, how="diagonal")}
    for column in columns.values():
        _classify(column, settings.decimal, dot_is_likely=seen[0].delimiter != ";")
    return Survey(columns, whole=next(chunks, None) is None)


def _texts(raw: Raw, missing: Missing) -> pl.Series:
    """Values that no field can hold are left out."""
    rule, raw = FieldRule("", "text", True, missing), tidy(raw, missing)
    if isinstance(raw, list):
        texts: Any = rule.read(raw, {})
    elif raw.dtype == pl.Datetime:
        return raw.to_physical().cast(pl.Datetime(raw.dtype.time_unit)).cast(pl.String)  # type: ignore[attr-defined]
    elif raw.dtype.is_float() or raw.dtype == pl.Boolean:
        return raw.cast(pl.String)
    else:
        try:
            texts = read_series(rule, raw, {})
        except InputError:
            return nulls(len(raw))
    return texts.to_series()


def _classify(column: Sampled, mark: str | None, dot_is_likely: bool) -> None:
    present, words = column.present, column.words
    if not len(present):
        column.why = "has no plain values"
        return
    sample = sample_of(present)
    is_named_id = bool(words & _ID_WORDS or (words & _PARTY_WORDS and words <= _PARTY_WORDS | _NAMING_WORDS))
    rounded = present.filter(present.str.contains(DAMAGED_ID))
    if is_named_id and len(rounded) > len(present) / 100:
        column.why = f"a spreadsheet has rounded its ids ({rounded[0]}), which merges different accounts"
    elif _share(sample.str.contains(r"^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?$")) > MOSTLY:
        column.kind = "clock"
    elif _is_time(column, sample):
        column.kind = "time"
    elif _share(present.str.to_lowercase().is_in(list(BOOLS))) > 0.99 and not words & _ID_WORDS:
        column.kind = "bool"
    elif words & _ID_WORDS:
        column.kind = "id"
    elif words & _CODE_WORDS:
        column.kind = "category"
    elif _is_number(column, mark, dot_is_likely):
        digits = present.str.contains(r"^\d+(\.0)?$").all()
        looks_like_id = is_named_id or present.str.contains(r"^0\d|^\d{15}").any()
        column.kind = "id" if digits and looks_like_id else "number"
    elif is_named_id:
        column.kind = "id"
    elif _share(sample.str.count_matches(" ") >= 3) > 0.5:
        column.kind = "text"
    else:
        column.kind = "category" if column.distinct <= MAX_CATEGORIES else "id"


def _is_time(column: Sampled, sample: pl.Series) -> bool:
    if _share(sample.str.contains(r"\d[-/. ]\w+[-/., ]+\d|^[A-Za-z]+ \d+,? \d{4}")) < MOSTLY:
        return False
    if np.isfinite(times_from_text(sample, Time(column.name))).mean() < MOSTLY:
        column.formats = formats_that_fit(column.present)
        return bool(column.formats)
    return True


def _is_number(column: Sampled, mark: str | None, dot_is_likely: bool) -> bool:
    found = mark
    lines = pl.int_range(len(column.texts), eager=True)
    numbers = column.texts.cast(pl.Float64, strict=False).to_numpy()
    if mark == "," or not dot_is_likely or np.isfinite(numbers).sum() < len(column.present):
        try:
            found = mark or decimal_mark(column.name, column.texts, lines, dot_is_likely)
        except InputError:
            raise InputError(
                f"cannot tell whether the marks in {column.name!r} are decimal or for thousands; "
                "add --decimal . or --decimal ,"
            ) from None
        numbers = np.asarray(
            read_series(FieldRule(column.name, "number", True, Missing([]), found), column.texts, {})
        )
    if np.isfinite(numbers).sum() < MOSTLY * len(column.present):
        return False
    column.numbers, column.mark = numbers, found
    return True


def _share(flags: pl.Series) -> float:
    return int(flags.sum()) / len(flags)
