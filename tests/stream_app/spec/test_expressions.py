import math
import random
import sqlite3
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from stream_app.batch.columns import Text, concat, take
from stream_app.errors import SpecError
from stream_app.spec.expressions import Derivation, Expression
from tests.stream_app.engine.support import to_rows

KINDS = {"x": "number", "y": "number", "s": "text", "c": "category", "t": "time", "u": "time"}


def microseconds(text):
    return datetime.fromisoformat(text).timestamp() * 1e6


ROW = {
    "x": np.array([-1.0]),
    "y": np.array([np.nan]),
    "s": Text(["Pay 50% NOW, Zoë@Mail.example"]),
    "c": Text([None]),
    "t": np.array([microseconds("2025-07-05T02:30:00Z")]),  # Friday 4 July, 22:30 in New York
    "u": np.array([microseconds("2025-07-04T02:30:00Z")]),
}


def evaluate(sql, batch=ROW, zone="UTC"):
    return [row["v"] for row in to_rows({"v": Expression(sql, KINDS, zone).evaluate(batch)}, ["v"])]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        *[(sql, None) for sql in ["1 / (x + 1)", "log1p(x)", "ln(x)", "sqrt(x)", "exp(1000)", "x % 0"]],
        *[(sql, None) for sql in ["1e308 * 10", "pow(y, 0)", "length(c)", "c || s", "cast(s as double)"]],
        ("coalesce(1 / 0, y, 4)", 4),
        ("2 + 3 * -x - 8 / 4 / 2", 4),
        ("round(-2.5) + round(1.26, 1)", -1.7),
        ("greatest(x, y, -3)", -1),
        ("is_missing(y) + (c is not null)", 1),
        ("case x when 1 then 'a' when -1 then 'b' end", "b"),
        ("lower(split_part(s, '@', 2))", "mail.example"),
        ("substr(s, 5, 2) || right(s, 2) || cast(x as text)", "50le-1"),
        ("word_count(s) * 100 + digit_count(s) * 10 + upper_count(s)", 426),
        ("contains(s, '50%') and not contains(s, '5%') and s ilike '%now, zo_@%'", 1),
        ("regexp_like(s, '@\\w+\\.example$')", 1),
        ("t - u", 86400),
        ("hour(t + 3600)", 3),
        ("t > '2025-07-05' and t < '2025-07-05 03:00'", 1),
        ("is_weekend(t)", 1),
        ("is_weekend(t at time zone 'America/New_York')", 0),
        ("is_holiday(t, 'US') * 10 + is_holiday(t at time zone 'America/New_York', 'US')", 1),
        ("days_until(t, '2025-07-01', '2025-07-15', '12-25')", 10),
        ("days_until(t, '07-04')", 364),
        ("days_until(t, '2020-01-01')", None),
        ("hour_sin(t)", pytest.approx(math.sin(math.tau * 2.5 / 24))),
        ("weekday_cos(t)", pytest.approx(math.cos(math.tau * 5 / 7))),
    ],
)
def test_value(sql, expected):
    assert evaluate(sql) == [expected]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Asia/Kathmandu", "Australia/Lord_Howe"])
def test_calendar_parts_follow_the_zone_through_clock_changes(zone):
    seconds = np.arange(1_711_000_000, 1_713_000_000, 777)
    local = [datetime.fromtimestamp(second, UTC).astimezone(ZoneInfo(zone)) for second in seconds.tolist()]
    sql = "month(t) * 1e7 + day(t) * 1e5 + weekday(t) * 1e4 + hour(t) * 100 + minute(t)"
    expected = [t.month * 1e7 + t.day * 1e5 + t.weekday() * 1e4 + t.hour * 100 + t.minute for t in local]
    assert evaluate(sql, {"t": seconds * 1e6}, zone) == expected


def random_sql(rng, kind, depth):
    forms = {
        "n": [
            "x",
            "y",
            "2.0",
            "0.0",
            "({n} + {n})",
            "({n} - {n} * {n})",
            "({n} / {n})",
            "abs({n})",
            "coalesce({n}, {n})",
            "nullif({n}, {n})",
            "case when {b} then {n} else {n} end",
        ],
        "t": [
            "s",
            "c",
            "'ab'",
            "''",
            "coalesce({t}, {t})",
            "({t} || {t})",
            "nullif({t}, {t})",
            "case when {b} then {t} end",
        ],
        "b": [
            "x < y",
            "s = c",
            "c like '_b%'",
            "s like '%a%é'",
            "({b} and {b})",
            "({b} or not {b})",
            "{n} >= {n}",
            "{t} <> {t}",
            "{n} between {n} and {n}",
            "{t} not in ('a', 'ab', 'é')",
            "{n} in (0, -1)",
            "{t} is null",
        ],
    }[kind]
    form = rng.choice(forms if depth else forms[:4])
    while "{" in form:
        at = form.index("{")
        form = form[:at] + random_sql(rng, form[at + 1], depth - 1) + form[at + 3 :]
    return form


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_sqlite_for_any_batch_size(seed):
    rng, database = random.Random(seed), sqlite3.connect(":memory:")
    numbers, texts = (
        [None, 0.0, -1.0, 2.0, 0.3],
        [None, "", "a", "ab", "éb", "aaé", "a long name over 15 bytes é"],
    )
    rows = [(*rng.choices(numbers, k=2), *rng.choices(texts, k=2)) for _ in range(40)]
    database.execute("create table events (x, y, s, c)")
    database.executemany("insert into events values (?, ?, ?, ?)", rows)
    x, y, s, c = zip(*rows, strict=True)
    batch = {"x": np.array(x, float), "y": np.array(y, float), "s": Text.of(s), "c": Text(pl.Series(c))}
    for _ in range(150):
        sql = random_sql(rng, rng.choice("ntb"), 3)
        expected = [value for (value,) in database.execute(f"select {sql} from events")]
        assert evaluate(sql, batch) == expected, sql
        assert evaluate(sql, take(batch, slice(7, 8))) == expected[7:8], sql
        assert evaluate(sql, take(batch, slice(0))) == [], sql
    database.close()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("x / avg(x)", "looks across rows"),
        ("abs(x) over ()", "looks across rows"),
        ("(select 1)", "looks across rows"),
        ("x in (select y)", "looks across rows"),
        ("t - now()", "reads the clock"),
        ("current_date", "reads the clock"),
        ("random()", "would differ"),
        ("log1pp(x)", "did you mean 'log1p'"),
        ("c = 7", "single quotes"),
        ("x +", "expected a value, found the end"),
        ("x; y", "found ';'"),
        ("abs(x, y)", "too many"),
        ("is_holiday(t, 'Narnia')", "ISO 3166"),
        ("regexp_like(s, '(')", "regex"),
        ("(" * 500 + "x" + ")" * 500, "nested more than"),
        (" + ".join(["x"] * 5000), "operators deep"),
    ],
    ids=lambda value: value[:20],
)
def test_refused(sql, message):
    with pytest.raises(SpecError, match=message):
        Expression(sql, KINDS)


def test_the_deepest_allowed_expression_and_a_long_list_run():
    assert evaluate(" + ".join(["x"] * 200)) == [-200]
    assert evaluate(f"x in ({', '.join(map(str, range(-1, 20_000)))})") == [1]


def test_expressions_run_together_give_what_each_gives_alone():
    chance = np.random.default_rng(0)
    batch = {
        "x": chance.choice([-2.0, 0.0, 0.5, 1e308, np.nan], 700),
        "s": Text(chance.choice(["", "a", "A", "a" * 40, None], 700).tolist()),
    }
    written = {
        "double": "x * 2",
        "small": "lower(s)",
        "ratio": "1 / x + ln(x)",
        "both": "double > ratio or small != s",
        "empty": "s = '' and x between -1 and 1",
        "constant": "1 + 2",
    }
    kinds, expressions, expected = dict(KINDS), {}, dict(batch)
    for name, sql in written.items():
        expressions[name] = Expression(sql, kinds)
        kinds[name] = expressions[name].kind
        rows = [expressions[name].evaluate(take(expected, slice(row, row + 1))) for row in range(700)]
        expected |= concat({name: row} for row in rows)
    assert to_rows(Derivation(expressions).add_to(batch), written) == to_rows(expected, written)


@pytest.mark.parametrize("wrapper", ["({} between 0 and 1)", "nullif({}, 7)", "(if({}, s, c) = s)"])
def test_a_part_that_is_read_twice_is_run_once(wrapper):
    sql = "(x < 0)"
    for _ in range(28):
        sql = wrapper.format(sql)
    assert evaluate(sql) == [1]
