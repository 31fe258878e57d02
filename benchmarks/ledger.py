"""The ledger by itself, in a table like the worker's: its bytes, its memory, and the cost of a chargeback.

The spec is the drafted one, with a short `repeat_horizon` so that remembered ids take no memory.
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import drafted
from benchmarks.harness import print_table, require, scratch
from stream_app.batch.columns import length
from stream_app.engine import Sequencer
from stream_app.engine.store import SEQUENCER
from stream_app.messages import Decoder
from stream_app.spec import FRAUDS, parse_spec
from stream_app.storage.rocks import RocksStore
from stream_app.worker.context import LEDGER_BUFFER_MB, LEDGER_INDEX_MB
from stream_app.worker.inputs import WIDE_BATCH

STEPS, REPORTS = 5, 2000
HEADER = ["Transactions", "Resident MB", "Disk bytes each", "Changelog bytes each", "µs for a report by id"]


def resident_mb() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    total = parser.parse_args().rows
    spec = parse_spec(drafted.spec().text.replace("[events]", "[events]\nrepeat_horizon = 1000"))
    decoder, random, table, written, ids = Decoder(spec), np.random.default_rng(0), [], 0, []
    with (
        tempfile.TemporaryDirectory(dir=scratch("runs")) as folder,
        closing(RocksStore(folder, True, LEDGER_BUFFER_MB, LEDGER_INDEX_MB)) as store,
    ):
        sequencer = Sequencer(spec, store)
        for step in range(STEPS):
            rows = range(total * step // STEPS, total * (step + 1) // STEPS)
            for start in rows[::WIDE_BATCH]:
                frame = drafted.payments(total, 2, range(start, min(start + WIDE_BATCH, rows.stop)))
                ids += frame["payment_id"].sample(min(frame.height, 10), seed=start).to_list()
                sequencer.admit(decoder.decode(frame.write_ndjson().encode().splitlines()).batch)
                store.write(changes := sequencer.changes())
                written += sum(len(key) + len(value or b"") for key, value in changes if key[:1] != SEQUENCER)
            random.shuffle(ids)
            disputed, ids = ids[:REPORTS], ids[REPORTS:]
            reports = Decoder(spec, FRAUDS).from_dicts([{"payment_id": name} for name in disputed]).batch
            began = time.perf_counter()
            require(length(sequencer.admit(reports)[0]) == len(disputed), "a transaction was not found")
            report_us = 1e6 * (time.perf_counter() - began) / len(disputed)
            disk = store.db.property_int_value("rocksdb.live-sst-files-size")
            table.append([rows.stop, resident_mb(), disk / rows.stop, written / rows.stop, report_us])
    print_table("The ledger of the drafted spec", HEADER, table)


if __name__ == "__main__":
    main()
