"""Random tables, and every way in which files and messages may spell them."""

import csv
import json
import warnings
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from random import Random
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
from sklearn.linear_model import LogisticRegression

import hitherto

SPEC = """
[events]
id = "id"
time = "paid_at"
label = "is_fraud"

[fields]
card_id = "id"
device_type = "category?"
amount = "number"
fee = "number?"
is_online = "bool?"

[history]
payments = { by = "card_id", agg = "count", window = "3d" }
spent = { by = "card_id", agg = "sum", of = "amount", window = "3d" }
devices = { by = "card_id", agg = "distinct", of = "device_type", window = "3d" }
on_device = { by = "device_type", agg = "count" }
last_paid = { by = "card_id", agg = "last", of = "paid_at" }

[model]
inputs = ["amount", "fee", "device_type", "is_online", "payments", "spent", "devices", "on_device"]
"""
NAMES = ["id", "paid_at", "card_id", "device_type", "amount", "fee", "is_online"]
CARDS = [*map(str, range(12)), "007", "12345678901234567890", "Zoë", "a b", "7.5"]
DEVICES = ["phone", "Phone", "smart tv", "NA", "2", "2.5", None, None]
_MISSING = ["", " ", "N/A", "n/a", "NULL", "null", "NaN", "#N/A", "\\N"]
_KEYS = [str, str.upper, lambda name: name.title().replace("_", ""), lambda name: name.replace("_", " ")]


class Spellings:
    """A seed fixes the table, and the date format and decimal mark of the file that a model is trained on."""

    def __init__(self, seed, rows=400):
        self.random = random = Random(seed)
        self.format = ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S"][seed % 3]
        self.mark = ".,"[seed % 2]
        self.rows = [
            {
                "id": str(number),
                "paid_at": datetime(2024, 3, 1, tzinfo=UTC) + timedelta(seconds=second),
                "card_id": random.choice(CARDS),
                "device_type": random.choice(DEVICES),
                "amount": random.randrange(-5000, 300_000) / 100,
                "fee": random.choice([None, 0.0, 3.0, random.randrange(1000) / 100]),
                "is_online": random.choice([True, False, None]),
            }
            for number, second in enumerate(sorted(random.sample(range(20 * 86_400), rows)))
        ]

    def train(self, folder):
        path = folder / "past.csv"
        header = [*map(self._key, NAMES), "is_fraud"]
        lines = [
            [self._text(name, value, local=True) for name, value in row.items()] + [int(number % 4 == 0)]
            for number, row in enumerate(self.rows)
        ]
        self._write_csv(path, [header, *lines])
        with warnings.catch_warnings(action="ignore"):  # the labels are noise, and the audit says so
            return hitherto.train(path, SPEC, folder / "model", estimator=LogisticRegression()).model

    def tables(self, folder):
        header = list(map(self._key, NAMES))
        texts = [[self._text(name, value) for name, value in row.items()] for row in self.rows]
        as_text = pl.DataFrame(texts, header, orient="row")
        typed = pl.DataFrame(self.rows).with_columns(
            pl.col("id").cast(pl.Int64).cast(pl.Decimal(38, 10)),
            pl.col("paid_at").dt.convert_time_zone("Asia/Kolkata"),
            pl.col("card_id").cast(pl.Binary),
            pl.col("device_type").cast(pl.Categorical),
            pl.col("amount").cast(pl.String).cast(pl.Decimal(12, 4)),
        )
        self._write_csv(folder / "in.csv", [header, *texts])
        (folder / "in.jsonl").write_bytes(b"\n".join(self.messages()))
        as_text.write_parquet(folder / "text.parquet")
        typed.rename(self._key).write_parquet(folder / "typed.parquet")
        files = [folder / name for name in ("in.csv", "in.jsonl", "text.parquet", "typed.parquet")]
        mixed = [[self._python(name, value) for name, value in row.items()] for row in self.rows]
        return [*files, as_text, pd.DataFrame(mixed, columns=header, dtype=object)]

    def messages(self):
        return [json.dumps(self._record(row, self._json)).encode() for row in self.rows]

    def dicts(self):
        return [self._record(row, self._python) for row in self.rows]

    def assert_read(self, scored):
        """A scored table holds the values that were spelled."""
        assert scored.select(NAMES).to_dicts() == self.rows

    def _write_csv(self, path, lines):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=self.random.choice(",;\t|")).writerows(lines)

    def _key(self, name):
        return self.random.choice(_KEYS)(name)

    def _record(self, row, spell):
        record = {}
        for name, value in self.random.sample(list(row.items()), len(row)):
            if value is None and self.random.random() < 0.3:
                continue
            if name == "card_id" and self.random.random() < 0.3:
                record["card"] = {"id": spell(name, value), "brand": "x"}
            else:
                record[self._key(name)] = spell(name, value)
        return record

    def _python(self, name, value):
        ways = [value, self._json(name, value)]
        if value is None:
            ways += [float("nan"), pd.NA]
        elif isinstance(value, float):
            ways.append(Decimal(f"{value:.4f}"))
        elif isinstance(value, datetime):
            ways += [value.replace(tzinfo=None), pd.Timestamp(value).tz_convert("America/Lima")]
        elif isinstance(value, str):
            ways.append(value.encode())
        return self.random.choice(ways)

    def _json(self, name, value):
        ways = [self._text(name, value)]
        if isinstance(value, datetime):
            ways += [int(value.timestamp()) * 1000 ** self.random.randrange(4), value.timestamp()]
        elif isinstance(value, bool):
            ways += [value, int(value)]
        elif isinstance(value, str) and value.isdigit() and value == str(int(value)):
            ways += [int(value), float(value) if len(value) < 15 else value]
        else:
            ways.append(value)
        return self.random.choice(ways)

    def _text(self, name, value, local=False):
        """`local` keeps to the date format and the decimal mark."""
        if value is None:
            return self.random.choice(_MISSING)
        if isinstance(value, bool):
            ways = ["true", "T", "Yes", "1", "1.0"] if value else ["FALSE", "f", "no", "0", "0.0"]
        elif isinstance(value, float):
            grouped, plain = f"{value:,.2f}", f"{value:.2f}"
            ways = [plain, grouped, f"{grouped} €", f"({grouped[1:]})" if value < 0 else f"${grouped}"]
            ways = [way.translate(str.maketrans(".,", ",.")) if self.mark == "," else way for way in ways]
            ways += [] if local else [plain, f"{value:e}"]
        elif isinstance(value, datetime):
            paris = value.astimezone(ZoneInfo("Europe/Paris"))
            others = [
                f"{value:%Y-%m-%d %H:%M:%S}",
                f"{value:%Y%m%dT%H%M%SZ}",
                value.astimezone(timezone(timedelta(minutes=330))).isoformat(timespec="milliseconds"),
                f"{paris.isoformat()}[Europe/Paris]",
                str(int(value.timestamp())),
            ]
            ways = [value.strftime(self.format)] * 3 + ([] if local else others)
        else:
            ways = [value, f"{value}.0"] if value.isdigit() else [value]
        return self.random.choice(["{}", "{}", " {} "]).format(self.random.choice(ways))


def assert_same_as_table(messages, scored):
    """Score messages have the bits of a scored table."""
    assert [(m["id"], m["score"]) for m in messages] == scored.select("id", "score").rows()
    for name in messages[0]["features"]:
        found = [message["features"][name] for message in messages]
        if scored[name].dtype == pl.Datetime:
            found = [text and datetime.fromisoformat(text) for text in found]
        assert found == scored[name].to_list(), name
