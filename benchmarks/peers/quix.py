"""Quix Streams, exactly-once, with RocksDB state and changelogs.

The input is keyed by the first account and has one partition, so `group_by` needs no repartition topic. The
model runs in ONNX Runtime, once per checkpoint: a sink is flushed inside the checkpoint's transaction, and
this one writes through the application's own producer.
Usage: python -m benchmarks.peers.quix BROKER APP STREAM STATE_DIR ONNX_FILE COMMIT_SECONDS COMMIT_EVENTS
"""

import sys
from operator import itemgetter
from typing import Any

import numpy as np
import onnxruntime
import orjson
from quixstreams import Application
from quixstreams.sinks import BaseSink
from quixstreams.state.rocksdb import RocksDBOptions

from benchmarks.peers.features import STREAMS, Values


class Scores(BaseSink):
    def __init__(self, producer: Any, topic: str, model: str) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model, options)
        self.inputs = itemgetter(*self.session.get_modelmeta().custom_metadata_map["inputs"].split())
        self.producer, self.topic = producer, topic
        self.waiting: list[tuple[bytes, Values, int, int]] = []

    def add(
        self, value: Any, key: Any, timestamp: int, headers: Any, topic: str, partition: int, offset: int
    ) -> None:
        self.waiting.append((value["key"], value["features"], partition, offset))

    def flush(self) -> None:
        waiting, self.waiting = self.waiting, []
        if not waiting:
            return
        rows = np.array([self.inputs(features) for _, features, _, _ in waiting], np.float32)
        scores = self.session.run(["probabilities"], {"X": rows})[0][:, 1].tolist()
        for (key, features, partition, offset), score in zip(waiting, scores, strict=True):
            message = {
                "score": score,
                "source": {"partition": partition, "offset": offset},
                "features": features,
            }
            self.producer.produce(self.topic, orjson.dumps(message), key)

    def on_paused(self) -> None:
        self.waiting = []


def main(broker: str, name: str, stream: str, state_dir: str, model: str, seconds: str, events: str) -> None:
    quick = float(seconds) < 1
    app = Application(
        broker,
        consumer_group=name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=float(seconds),
        commit_every=int(events),
        consumer_poll_timeout=min(float(seconds), 1),
        state_dir=state_dir,
        rocksdb_options=RocksDBOptions(use_fsync=False),
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={
            "linger.ms": 5 if quick else 100,
            "retry.backoff.ms": 5,
            "compression.type": "lz4",
        },
        broker_availability_timeout=0,
        loglevel="WARNING",
    )
    steps = STREAMS[stream]

    def first(event: Values, key: bytes, _time: int, _headers: Any, state: Any) -> None:
        event["key"], event["features"] = key, steps.row(event)
        state.set_bytes("s", steps.first(event, event["features"], state.get_bytes("s")))

    def second(event: Values, state: Any) -> None:
        state.set_bytes("s", steps.second(event, event["features"], state.get_bytes("s")))

    frame = app.dataframe(app.topic(f"{name}.transactions")).update(first, stateful=True, metadata=True)
    frame = frame.group_by(steps.second_key).update(second, stateful=True)
    frame.sink(Scores(app._producer, f"{name}.scores", model))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
