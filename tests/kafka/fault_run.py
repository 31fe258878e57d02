"""The fault run: workers under load on three brokers of their own, and one fault after another.

    python -m tests.kafka.fault_run [--faults 300] [--seed 0] [--shards 4] [--workers 3] [--kafka-timeouts]

The seed fixes the traffic and the order of faults, but not where each one lands. It exits with 1 unless
`verify` and the oracle both find nothing lost, repeated or differing, and scoring resumed in time after each
lost broker. The mistakes that rightly stop an app are then made on the same cluster. Linux only.
"""

import argparse
import logging
import os
import random
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import pytest

from stream_app.kafka.topics import Topics
from stream_app.protocol.layout import HISTORY, INTAKE
from tests.kafka.faults import BROKER_FAULTS, FAULTS, Run
from tests.kafka.links import LinkedCluster
from tests.kafka.live_app import fitted, judge, verified
from tests.kafka.traffic import PARTITIONS, Traffic, is_valid
from tests.kafka.workers import Workers, create_topic

RESUME_S = 15
BROKER_SETTINGS = {"log.cleaner.backoff.ms": 500}
KAFKA_TIMEOUTS = {
    "broker.heartbeat.interval.ms": 2000,
    "broker.session.timeout.ms": 9000,
    "request.timeout.ms": 30_000,
}
EAGER_COMPACTION = {"cleanup_policy": "compact", "segment_ms": 2000, "min_cleanable_dirty_ratio": 0.01}
EAGER_COMPACTION |= {"unclean_leader_election_enable": "false"}


def schedule(count, seed):
    """Every kind of fault once, in a seeded order, and then again. The brokers' come every other time."""
    chance, faults = random.Random(seed), []
    for kinds in cycle([FAULTS, FAULTS[: -len(BROKER_FAULTS)]]):
        if len(faults := faults + chance.sample(kinds, len(kinds))) >= count:
            return faults[:count]


def fault_run(cluster, folder, model, faults, seed=0, shards=4, size=3, rate=300):
    """Returns the reports of `verify` and of the oracle, and the pauses after lost brokers."""
    address, topics = cluster.address, Topics(f"faults-{shards}-{seed}")
    for stream, partitions in (
        ("transactions", PARTITIONS),
        ("frauds", 2),
        ("accounts", 1),
        ("logins", 2),
        ("auth", 2),
    ):
        create_topic(address, topics[stream], partitions)
    create_topic(address, topics[HISTORY], shards, **EAGER_COMPACTION)
    create_topic(address, topics[INTAKE], 1, **EAGER_COMPACTION)

    began = time.monotonic()
    with Workers(address, topics.app, folder) as workers:
        with Traffic(address, topics, seed, rate, everything=True) as traffic:
            run = Run(cluster, workers, traffic, model, shards, size, seed)
            run.wait_for_progress()
            for number, fault in enumerate(faults, 1):
                print(
                    f"{time.monotonic() - began:6.0f} s  fault {number} of {len(faults)}: {fault}", flush=True
                )
                getattr(run, fault)()
                if run.random.random() < 0.7:  # otherwise the next fault lands during this one's recovery
                    run.wait_for_progress()
        run.drain()
        assert not any("Traceback" in worker.log for worker in workers.started)
    return verified(address, topics.app, model.path), judge(address, topics.app, model, is_valid), run.pauses


def passed(report, judged, pauses, resume_s=RESUME_S):
    agreed = (report.scores, report.rejects) == (judged["scores"], judged["rejects"]) and report.scores > 0
    agreed &= judged["withdrawn"] > 0
    resumed = all(pause <= resume_s for some in pauses.values() for pause in some)
    wrong = judged["lost"] or judged["repeated"] or judged["differing"]
    return agreed and resumed and report.passed and not wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (
        ("faults", 300),
        ("seed", 0),
        ("shards", 4),
        ("workers", 3),
        ("rate", 100),
    ):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--kafka-timeouts", action="store_true", help="Kafka's own, not the local cluster's")
    options = parser.parse_args()
    settings = BROKER_SETTINGS | (KAFKA_TIMEOUTS if options.kafka_timeouts else {})
    logging.disable()  # our own clients complain at length while a broker restarts
    faults = schedule(options.faults, options.seed)
    with tempfile.TemporaryDirectory(prefix="hitherto-faults-") as name:
        folder = Path(name)
        with LinkedCluster(folder / "kafka", settings=settings) as cluster:
            details = options.seed, options.shards, options.workers, options.rate
            report, judged, pauses = fault_run(cluster, folder, fitted(folder).everything, faults, *details)
            print(f"\n{len(faults)} faults: {dict(Counter(faults))}\nverify: {report}\noracle: {judged}")
            print(f"seconds until scoring resumed: {dict(pauses)}", flush=True)
            os.environ["HITHERTO_TEST_BROKER"] = cluster.address
            unnoticed = pytest.main(["-q", str(Path(__file__).with_name("live") / "test_mistakes.py")])
    sys.exit(0 if passed(report, judged, pauses) and not unnoticed else 1)


if __name__ == "__main__":
    main()
