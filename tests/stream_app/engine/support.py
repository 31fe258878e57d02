import math

import numpy as np

from stream_app.batch.columns import UNTIMED, Text
from stream_app.engine import Engine
from stream_app.spec import TEXT_KINDS, parse_spec

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86400 * 10**6

HEADER = """
[fields]
account = "id"
payee = "id?"
device = "category?"
amount = "number"
fee = "number?"

[reference.accounts]
by = "holder"
match = "account"
time = "valid_from"
fields = { status = "category?", ceiling = "number?" }
"""


class MemoryStore(dict):
    def __bool__(self):
        return True

    def get(self, keys):
        return [dict.get(self, key) for key in keys]

    def scan(self, start, limit):
        return sorted(item for item in self.items() if item[0] >= start)[:limit]

    def write(self, changes):
        for key, value in changes:
            if value is None:
                self.pop(key, None)
            else:
                self[key] = value


def make_spec(features, events="", rest=""):
    """`features` maps each name to the inside of its inline table."""
    history = "\n".join(f"{name} = {{ {body} }}" for name, body in features.items())
    return parse_spec(
        f'[events]\ntime = "at"\nlabel_delay = "1h"\n{events}\n{HEADER}\n[history]\n{history}\n{rest}'
    )


def to_batch(spec, events):
    batch = {"_stream": np.array([event.get("_stream", 0) for event in events], float)}
    batch["_at"] = np.array([UNTIMED if event["_at"] is None else event["_at"] for event in events], float)
    batch["_time"] = np.where([bool(event.get("_by_id")) for event in events], np.nan, batch["_at"])
    if any(genuine := [event.get("_genuine") for event in events]):
        batch["_genuine"] = np.array(genuine, float)
    for stream in spec.streams:
        for name, field in spec.schema(stream).items():
            values = [event.get(name) for event in events]
            batch[name] = Text(values) if field.kind in TEXT_KINDS else np.array(values, float)
    return batch | {"at": batch["_time"]}


def to_rows(columns, names):
    lists = [
        columns[name].to_list()
        if isinstance(columns[name], Text)
        else [None if math.isnan(value) else value for value in columns[name].tolist()]
        for name in names
    ]
    return [dict(zip(names, values, strict=True)) for values in zip(*lists, strict=True)]


def run(spec, events, engine=None):
    rows, _ = (engine or Engine(spec)).process(to_batch(spec, events))
    return to_rows(rows, [*spec.features, "late"])
