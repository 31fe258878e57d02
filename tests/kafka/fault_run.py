"""The fault run: workers under load on a broker of their own, and one fault after another.

    python -m tests.kafka.fault_run [--faults 114] [--seed 0] [--shards 4] [--workers 3]

The seed fixes the traffic and the order of faults, but not where each one lands. It exits with 1 unless
`verify` and the oracle both find nothing lost, repeated or differing. Linux only.
"""

import argparse
import asyncio
import logging
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import partialmethod
from pathlib import Path

from stream_app.control.status import members, status_of
from stream_app.kafka.local_broker import LocalBroker
from stream_app.kafka.topics import Topics
from stream_app.worker.layout import HISTORY, INTAKE
from tests.kafka.live_app import fitted, judge, layout_of, verified, with_reader
from tests.kafka.traffic import PARTITIONS, Traffic, is_valid
from tests.kafka.workers import Workers, create_topic, wait_for

SESSION_S = 2
BROKER_SETTINGS = {"group.min.session.timeout.ms": 1000, "log.cleaner.backoff.ms": 500}
EAGER_COMPACTION = {"cleanup_policy": "compact", "segment_ms": 2000, "min_cleanable_dirty_ratio": 0.01}
STEPS = ["computed", "half_sent", "sent", "committing", "committed", "updated"]
KILLS = [f"kill_when_{step}" for step in STEPS]
FAULTS = [
    *KILLS,
    *("kill_when_restoring", "kill_everyone", "suspend", "suspend_in_commit", "join", "leave"),
    *("delete_state", "corrupt_state", "fill_disk", "restart_broker", "restore_from_compacted"),
    *("abort_upstream", "send_poison"),
]


class Run:
    """Each method named in FAULTS causes that fault, makes sure that it happened, and restarts its victim."""

    def __init__(self, broker, workers, traffic, model, shards, size, seed):
        self.broker, self.workers, self.traffic, self.model = broker, workers, traffic, model
        self.shards, self.size, self.random = shards, size, random.Random(seed)
        self.running = []
        for _ in range(size):
            self.start()
        for worker in self.running:
            worker.wait_ready()
        self.layout = layout_of(broker.address, workers.app)

    def start(self, state_dir=None):
        options = "--shards", self.shards, "--session-timeout", SESSION_S, "--cache-mb", 1
        self.running.append(
            self.workers.start(
                self.model.path, *options, state_dir=state_dir, module="tests.kafka.faulty_worker"
            )
        )
        return self.running[-1]

    def restart(self, worker):
        worker.kill()
        self.running.remove(worker)
        return self.start(worker.state_dir)

    def check_alive(self):
        for worker in self.running:
            assert worker.alive, f"a worker exited by itself with {worker.wait()}:\n{worker.log[-3000:]}"

    def owner(self, role=None):
        """A worker that owns a partition of this changelog, or of either."""
        topics = {self.layout.topics[name] for name in ([role] if role else [INTAKE, HISTORY])}

        def owners():
            self.check_alive()
            group = asyncio.run(members(self.layout))
            pids = {
                int(m.name.rpartition("-")[2]) for m in group if topics & {topic for topic, _ in m.active}
            }
            ours = [worker for worker in self.running if worker.process.pid in pids]
            return len(group) == len(self.running) and len(ours) == len(pids) and ours

        return self.random.choice(wait_for(owners, "the group to settle"))

    def wait_for_progress(self):
        """Until something journalled after this call has been scored."""

        async def turns(reader):
            scored = await self.layout.next_turns(reader)
            position = await self.layout.position(reader)
            return position.turns, min(scored, default=position.turns)

        journalled, _ = with_reader(self.layout, turns)
        wait_for(
            lambda: self.check_alive() or with_reader(self.layout, turns)[1] > journalled, "scoring to resume"
        )

    def trap(self, step, signal_name):
        """Spring the trap in intake's transaction, a checkpoint's, or one with scores."""
        for _ in range(10):
            role = self.random.choice([INTAKE, HISTORY, "scores"][: 2 if step == "updated" else 3])
            worker = self.owner(INTAKE if role == INTAKE else HISTORY)
            before = worker.log.count("trapped at")
            worker.tell(f"{step} {signal_name} {self.layout.topics[role]}")
            deadline = time.monotonic() + 15
            while time.monotonic() < deadline:
                if worker.log.count("trapped at") > before:
                    return worker
                time.sleep(0.02)
            worker.tell("")  # a rebalance took its work away
        raise AssertionError(f"no worker reached the step {step}")

    def kill_when(self, step):
        self.restart(self.trap(step, "SIGKILL"))

    def kill_when_restoring(self):
        """The assignor may give a restarted worker nothing, so all are restarted and the first is caught."""
        self.delete_state()
        self.kill_everyone()
        for worker in self.running:
            worker.tell("restoring SIGKILL")
        wait_for(lambda: any("trapped at" in worker.log for worker in self.running), "a worker to restore")
        self.kill_everyone()

    def kill_everyone(self):
        for worker in self.running[:]:
            self.restart(worker)

    def suspend(self, worker=None):
        worker = worker or self.owner()
        worker.process.send_signal(signal.SIGSTOP)
        self.wait_for_progress()  # so the session has timed out, and another worker has taken over
        wait_for(
            lambda: len(asyncio.run(members(self.layout))) < len(self.running), "the session to time out"
        )
        worker.process.send_signal(signal.SIGCONT)

    def suspend_in_commit(self):
        self.suspend(self.trap(self.random.choice(["computed", "sent"]), "SIGSTOP"))

    def join(self):
        self.start().wait_ready()
        if len(self.running) > self.size + 1:
            self.leave()

    def leave(self):
        worker = self.owner()
        assert worker.stop() == 0, worker.log
        self.running.remove(worker)
        if len(self.running) < self.size:
            self.start(worker.state_dir)

    def delete_state(self):
        worker = self.owner()
        worker.kill()
        shutil.rmtree(worker.state_dir)
        self.restart(worker)

    def corrupt_state(self):
        worker = self.owner()
        worker.kill()
        patterns = "*.sst", "*.log", "MANIFEST-*", "CURRENT"
        for database in sorted(worker.state_dir.rglob("*.db")):
            files = [
                file for pattern in patterns for file in sorted(database.glob(pattern)) if file.stat().st_size
            ]
            for file in self.random.sample(files, min(2, len(files))):
                data = file.read_bytes()
                at = self.random.randrange(len(data))
                damage = self.random.choice(
                    [data[:at], data[:at] + self.random.randbytes(16) + data[at + 16 :]]
                )
                file.write_bytes(damage)
        self.restart(worker)

    def fill_disk(self):
        """A limit on the size of the worker's files fails its writes as a full disk would."""
        worker = self.owner()
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (1, 1))
        assert worker.wait() == 1, worker.log
        assert "error: cannot use the state in" in worker.log, worker.log
        self.restart(worker)

    def restart_broker(self):
        self.owner()  # a worker that is still starting would rightly exit for want of a broker
        self.broker.restart(self.random.choice([signal.SIGKILL, signal.SIGTERM]))
        self.wait_for_progress()

    def restore_from_compacted(self):
        """No worker keeps any state, so every shard comes from a changelog that has been compacted."""

        async def compacted(reader):
            for partition in self.layout.partitions(HISTORY):
                offsets = [r.offset async for records in reader.read(partition, 0, 200) for r in records]
                if len(offsets) > 190:
                    return False
            return True

        wait_for(lambda: with_reader(self.layout, compacted), "Kafka to compact the changelog")
        for worker in self.running:
            worker.kill()
            shutil.rmtree(worker.state_dir, ignore_errors=True)
        self.kill_everyone()

    def abort_upstream(self):
        self.traffic.abort()

    def send_poison(self):
        self.traffic.poison()

    def drain(self):
        def drained():
            self.check_alive()
            status = asyncio.run(status_of(self.layout))
            return not (status.problems or status.unscored_entries or any(status.lag.values()))

        wait_for(drained, "the backlog to drain", 300)


for _step in STEPS:
    setattr(Run, f"kill_when_{_step}", partialmethod(Run.kill_when, _step))


def schedule(count, seed):
    """Every kind of fault once, in a seeded order, and then again."""
    chance = random.Random(seed)
    rounds = -(-count // len(FAULTS))
    return [fault for _ in range(rounds) for fault in chance.sample(FAULTS, len(FAULTS))][:count]


def fault_run(broker, folder, model, faults, seed=0, shards=4, size=3, rate=300):
    """Returns the reports of `verify` and of the oracle."""
    address, topics = broker.address, Topics(f"faults-{shards}-{seed}")
    for stream, partitions in ("transactions", PARTITIONS), ("frauds", 2), ("accounts", 1):
        create_topic(address, topics[stream], partitions)
    create_topic(address, topics[HISTORY], shards, **EAGER_COMPACTION)
    create_topic(address, topics[INTAKE], 1, **EAGER_COMPACTION)

    began = time.monotonic()
    with Workers(address, topics.app, folder) as workers:
        with Traffic(address, topics, seed, rate) as traffic:
            run = Run(broker, workers, traffic, model, shards, size, seed)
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
    return verified(address, topics.app, model.path), judge(address, topics.app, model, is_valid)


def passed(report, judged):
    agreed = (report.scores, report.rejects) == (judged["scores"], judged["rejects"]) and report.scores > 0
    return agreed and report.passed and not (judged["lost"] or judged["repeated"] or judged["differing"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (
        ("faults", 6 * len(FAULTS)),
        ("seed", 0),
        ("shards", 4),
        ("workers", 3),
        ("rate", 300),
    ):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    logging.disable()  # our own clients complain at length while the broker restarts
    faults = schedule(options.faults, options.seed)
    with tempfile.TemporaryDirectory(prefix="hitherto-faults-") as name:
        folder = Path(name)
        with LocalBroker(folder / "kafka", settings=BROKER_SETTINGS) as broker:
            details = options.seed, options.shards, options.workers, options.rate
            report, judged = fault_run(broker, folder, fitted(folder).first, faults, *details)
    print(f"\n{len(faults)} faults: {dict(Counter(faults))}\nverify: {report}\noracle: {judged}")
    sys.exit(0 if passed(report, judged) else 1)


if __name__ == "__main__":
    main()
