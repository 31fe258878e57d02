"""Which columns hold the time of a transaction, and how it is written."""

import numpy as np
import polars as pl

from hitherto.training.draft.choices import Options, only, take
from hitherto.training.draft.survey import EVENT_WORDS, MOSTLY, Sampled
from hitherto.training.files.dates import SERIAL_DAYS, date_format, formats_that_fit
from stream_app.batch.columns import Numbers
from stream_app.errors import InputError
from stream_app.spec import Duration, Time, load_spec
from stream_app.spec.input import simplified
from stream_app.values.times import times_from_text

_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "dt", "epoch", "step", "at"}
_CALENDAR = ["year", "month", "day", "hour", "minute", "second"]
_EARLIEST_EPOCH = 5e8  # 1985; a smaller number more likely counts from some other start


def find_time(columns: dict[str, Sampled], options: Options) -> tuple[Time, Numbers]:
    is_paysim = set(load_spec("paysim").fields) <= set(columns)
    parts = [take(columns, name, "--time") for name in options.time or _time_columns(columns)]
    names = [part.name for part in parts]
    texts = pl.select(pl.concat_str([part.texts for part in parts], separator=" ")).to_series()
    unit, format = (
        options.time_unit or ("1h" if is_paysim and names == ["step"] else None),
        options.time_format,
    )
    numbers = texts.cast(pl.Float64, strict=False).drop_nulls()
    if unit or format:
        pass
    elif len(numbers) > MOSTLY * len(texts):
        if (numbers < _EARLIEST_EPOCH).any() and not numbers.is_between(*SERIAL_DAYS).all():
            raise InputError(
                f"cannot tell what the numbers in {names[0]!r} count; "
                "add --time-unit (such as 1s or 1h), or --time-format (such as %Y%m%d)"
            )
    elif len(parts) > 1 or parts[0].formats:
        format = one_format(" and ".join(names), formats_that_fit(texts.drop_nulls()), None)
    try:
        time = Time(
            names if len(names) > 1 else names[0], Duration(unit) if unit else None, format, options.zone
        )
    except ValueError as error:
        raise InputError(f"time: {error}") from None
    lines = pl.int_range(1, len(texts) + 1, eager=True)
    times = times_from_text(texts, time, None if unit or format else date_format(time, texts, lines))
    if np.isfinite(times).mean() < MOSTLY:
        example = texts.filter(np.isnan(times))[0]
        raise InputError(f"cannot read the time {example!r:.60}; add --time-format, such as '%d/%m/%y %H:%M'")
    return time, times


def _time_columns(columns: dict[str, Sampled]) -> list[str]:
    by_simple_name = {simplified(name): name for name in columns}
    clocks = [column.name for column in columns.values() if column.kind == "clock"]
    times = [column for column in columns.values() if column.kind == "time"]
    if not times and set(_CALENDAR[:3]) <= set(by_simple_name):
        return [by_simple_name[part] for part in _CALENDAR if part in by_simple_name] + clocks[:1]
    times = times or [
        column for column in columns.values() if column.words & _TIME_WORDS and column.kind != "bool"
    ]
    time = only(
        [column for column in times if column.words & EVENT_WORDS] or times,
        "the time of the transaction",
        "name it with --time COLUMN (repeat the option if the date and the time of day are apart)",
    )
    is_date = not time.present.str.contains(":").any()
    return [time.name, *clocks] if is_date and len(clocks) == 1 else [time.name]


def one_format(name: str, formats: list[str], given: str | None) -> str | None:
    if len(formats) > 1 and given not in formats:
        choices = " or ".join(f"--time-format '{format}'" for format in formats[:2])
        raise InputError(f"cannot tell whether the dates in {name!r} are day-first; add {choices}")
    return given if given in formats else next(iter(formats), None)
