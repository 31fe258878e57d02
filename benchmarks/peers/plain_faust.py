"""The plain design: a Faust agent with per-event table access and per-event `predict_proba`.

It is at-least-once, and its receiver counts are right only because the input has one partition.
Usage: python -m benchmarks.peers.plain_faust BROKER APP STREAM STATE_DIR MODEL
"""

import sys
from pathlib import Path
from typing import Any

import faust
import joblib
import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.peers.features import STREAMS


def main(broker: str, name: str, stream: str, state_dir: str, model: str) -> None:
    app = faust.App(
        name,
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=state_dir,
        topic_partitions=1,
        web_enabled=False,
    )
    transactions = app.topic(f"{name}.transactions", key_serializer="raw", value_serializer="json")
    scores = app.topic(f"{name}.scores", key_serializer="raw", value_serializer="json")
    steps = STREAMS[stream]
    tables = [
        (app.Table(side, value_type=bytes), key, step)
        for side, key, step in [
            ("first", steps.first_key, steps.first),
            ("second", steps.second_key, steps.second),
        ]
    ]
    pipeline = joblib.load(Path(model, "pipeline.joblib"))
    inputs = list(pipeline.feature_names_in_)
    threadpool_limits(1)  # threads only slow a prediction of one row

    @app.agent(transactions)
    async def score(events: Any) -> None:
        async for event in events.events():
            value, record = event.value, event.message
            features = steps.row(value)
            states = [step(value, features, table.get(str(value[key]))) for table, key, step in tables]
            row = pl.DataFrame(np.array([[features[name] for name in inputs]], float), inputs, orient="row")
            message = {
                "score": float(pipeline.predict_proba(row)[0, 1]),
                "source": {"partition": record.partition, "offset": record.offset},
                "features": features,
            }
            await scores.send(key=record.key, value=message)
            for (table, key, _), state in zip(tables, states, strict=True):
                table[str(value[key])] = state

    faust.Worker(app, loglevel="warning").execute_from_commandline()


if __name__ == "__main__":
    main(*sys.argv[1:])
