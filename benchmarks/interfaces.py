"""A labelled file of your own through every interface, with the spec that `init` drafts for it.

Options that this command does not know go to `init`. Each interface must give the scores of the command.
"""

import argparse
import asyncio
import json
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl

import hitherto
from benchmarks.arena import broker_at
from benchmarks.harness import HITHERTO, Child, print_table, require, run, scratch
from hitherto.training.files.rejects import Rejects
from hitherto.training.replay import read_events
from hitherto.training.send import publish
from stream_app.batch.columns import Columns, concat, length, take
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local_broker import free_port
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topics
from stream_app.messages import encode_events
from stream_app.model import Model
from stream_app.spec import TRANSACTIONS

LIVE_ROWS, REQUESTS = 100_000, 300


async def through_kafka(broker: str, app: str, model: Model, events: Columns) -> tuple[float, list[float]]:
    cluster, topics, scores = Cluster(broker), Topics(app), []
    async with Reader(cluster) as reader:
        (partition,) = await reader.partitions(topics["scores"])
        reader.positions[partition], start = 0, time.perf_counter()
        sending = asyncio.create_task(publish(cluster, topics, model.spec, [events]))
        while len(scores) < length(events):
            scores += (await reader.poll([partition])).get(partition, [])
        seconds = time.perf_counter() - start
        await sending
    return seconds, [json.loads(record.value)["score"] for record in scores]


def through_http(port: int, payloads: list[bytes]) -> tuple[float, list[float]]:
    connection, scores, start = HTTPConnection("127.0.0.1", port), [], time.perf_counter()
    for payload in payloads:
        connection.request("POST", "/score", payload, {"Content-Type": "application/json"})
        scores.append(json.load(connection.getresponse())["score"])
    return time.perf_counter() - start, scores


def measure(file: Path, drafting: list[str], broker: str, folder: Path) -> list[list[object]]:
    spec, path, scored = folder / "spec.toml", folder / "model", folder / "scored.parquet"
    walls = {"init": run([*HITHERTO, "init", file, *drafting, "-o", spec]).wall}
    start = time.perf_counter()
    model = hitherto.train(file, spec, path).model
    walls["hitherto.train"] = time.perf_counter() - start
    walls["score"] = run([*HITHERTO, "score", file, "--model", path, "-o", scored]).wall
    start = time.perf_counter()
    scores = hitherto.score(file, model)["score"]
    walls["hitherto.score"] = time.perf_counter() - start
    require(scores.equals(pl.read_parquet(scored)["score"]), "hitherto.score differs from the command")
    rows: list[list[object]] = [[name, len(scores), wall, len(scores) / wall] for name, wall in walls.items()]

    events = take(concat(read_events(file, model.spec, rejects=Rejects())), slice(LIVE_ROWS))
    require(not events["_stream"].any(), "leave out --label-delay: no reports are sent")
    payloads, first = encode_events(model.spec, TRANSACTIONS, events), length(events) - REQUESTS
    with hitherto.Stream(model) as stream:
        start = time.perf_counter()
        messages = stream.score_json(payloads)
        timed = {
            "Stream.score_json": (time.perf_counter() - start, [json.loads(m)["score"] for m in messages])
        }
    app, port = folder.name.replace("_", "-"), free_port()
    where = ["--broker", broker, "--app", app, "--state-dir", folder / "state", "--port", port]
    with Child([*HITHERTO, "worker", "--model", path, *where], log := folder / "log") as child:
        while '"ready"' not in log.read_text():
            child.check()
            time.sleep(0.1)
        timed["Kafka"] = asyncio.run(through_kafka(broker, app, model, take(events, slice(first))))
        timed["HTTP, one at a time"] = through_http(port, payloads[first:])
    for name, (wall, found) in timed.items():
        expected = scores[first if name.startswith("HTTP") else 0 :][: len(found)]
        require(np.array_equal(found, expected), f"the scores of {name} differ from the command's")
        rows.append([name, len(found), wall, len(found) / wall])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--broker", help="use this broker instead of starting one")
    options, drafting = parser.parse_known_args()
    with broker_at(options.broker) as broker, tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
        rows = measure(options.file, drafting, broker, Path(folder))
    print_table(f"Every interface: {options.file.name}", ["Interface", "Rows", "Seconds", "Rows/s"], rows)


if __name__ == "__main__":
    main()
