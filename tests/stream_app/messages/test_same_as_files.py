import json

import numpy as np
import polars as pl
import pytest

from hitherto.training.replay import read_events
from stream_app.batch.columns import TIME, concat, encode
from stream_app.messages import Decoder
from stream_app.spec import parse_spec

SPEC = """
[events]
time = { field = "at", zone = "Europe/Paris" }

[fields]
account = "id"
amount = "number"
online = "bool?"
opened = "time?"
"""


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_a_value_has_the_same_bits_in_a_message_and_in_a_file(extension, tmp_path):
    spec, random = parse_spec(SPEC), np.random.default_rng(0)
    times = ["2024-03-01 06:30", "2024-03-01T12:00:00.123456+05:30", "1709280000.5", "2024-10-27T02:30:00"]
    events = [
        {
            "at": times[row // 50],
            "account": ["007", "7", "1234567890123456789"][row % 3],
            "amount": float(random.lognormal(0, 12)) if row else -0.0,
            "online": [True, False, None][row % 3],
            "opened": ["1999-12-31", None][row % 2],
        }
        for row in range(200)
    ]
    path = tmp_path / f"events.{extension}"
    getattr(pl.DataFrame(events), f"write_{extension.replace('jsonl', 'ndjson')}")(path)
    from_file = concat(read_events(path, spec))
    from_messages = Decoder(spec).decode([json.dumps(event).encode() for event in events]).batch
    for name in [*spec.fields, TIME]:
        assert encode({name: from_file[name]}) == encode({name: from_messages[name]}), name
