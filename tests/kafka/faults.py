"""Each kind of fault that the fault run causes."""

import asyncio
import random
import resource
import shutil
import signal
import time
from collections import defaultdict
from functools import partialmethod

import numpy as np

from stream_app.batch.columns import AT, encode
from stream_app.control.status import status_of
from stream_app.protocol.group import members
from stream_app.protocol.layout import COMMANDS, HISTORY, INTAKE, JOURNAL, MANIFEST, digest_of
from stream_app.protocol.records import Backfill, dump
from tests.kafka import workers as kafka
from tests.kafka.live_app import layout_of, with_reader
from tests.kafka.workers import wait_for

SESSION_S = 2
STEPS = ["computed", "half_sent", "sent", "committing", "committed", "updated"]
KILLS = [f"kill_when_{step}" for step in STEPS]
BROKER_FAULTS = ["freeze_broker", "kill_leader", "kill_coordinator", "roll_brokers", "cut_link"]
FAULTS = [
    *KILLS,
    *("kill_when_restoring", "kill_everyone", "suspend", "suspend_in_commit", "join", "leave"),
    *(
        "delete_state",
        "corrupt_state",
        "flip_bit",
        "restore_old_state",
        "fill_disk",
        "restore_from_compacted",
    ),
    *("abort_upstream", "send_poison", "send_bad_backfill", "delete_manifest"),
    *BROKER_FAULTS,
]


class Run:
    """Each method named in FAULTS causes that fault, makes sure that it happened, and restarts its victim."""

    def __init__(self, cluster, workers, traffic, model, shards, size, seed):
        self.cluster, self.workers, self.traffic, self.model = cluster, workers, traffic, model
        self.shards, self.size, self.random = shards, size, random.Random(seed)
        self.running, self.pauses = [], defaultdict(list)
        for _ in range(size):
            self.start()
        for worker in self.running:
            worker.wait_ready()
        self.layout = layout_of(cluster.address, workers.app)

    def start(self, state_dir=None):
        options = "--shards", self.shards, "--session-timeout", SESSION_S, "--cache-mb", 1
        if len(self.workers.started) % 2:
            options += "--broker", self.cluster.linked_address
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
        """A trapped worker stops itself. A signal from here could come first, and it would stop twice."""
        if not worker:
            (worker := self.owner()).process.send_signal(signal.SIGSTOP)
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

    def flip_bit(self):
        """In a file that is read long after the worker has opened it."""
        worker = self.owner(INTAKE)
        assert worker.stop() == 0, worker.log
        file = self.random.choice(sorted(worker.state_dir.rglob("intake*/*.sst")))
        data = bytearray(file.read_bytes())
        data[self.random.randrange(len(data) // 2)] ^= 1 << self.random.randrange(8)
        file.write_bytes(data)
        self.restart(worker)

    def restore_old_state(self):
        """Every worker comes back with a folder from a backup."""
        for worker in self.running:
            worker.kill()
            if worker.state_dir.exists():
                shutil.copytree(worker.state_dir, worker.state_dir.with_suffix(".old"))
        self.kill_everyone()
        self.wait_for_progress()
        for worker in self.running:
            worker.kill()
            shutil.rmtree(worker.state_dir, ignore_errors=True)
            if (old := worker.state_dir.with_suffix(".old")).exists():
                old.rename(worker.state_dir)
        self.kill_everyone()

    def delete_manifest(self):
        """The next worker to start writes it again."""
        self.owner()
        kafka.delete_topic(self.cluster.address, self.layout.topics[MANIFEST])
        self.restart(self.random.choice(self.running)).wait_ready()

    def send_bad_backfill(self):
        request, digest = f"bad-{self.random.random()}", digest_of(self.layout.manifest.definitions)
        chunk = Backfill(request, "job", digest, None, 0, encode({AT: np.zeros(3)}), True)
        kafka.produce(self.cluster.address, self.layout.topics[COMMANDS], [dump(chunk)])
        answer = wait_for(
            lambda: with_reader(self.layout, self.layout.position).verdicts.get(request), "a no"
        )
        assert answer.refusal

    def lose_broker(self, choose, how):
        """Time how long it takes until a payment sent to each partition afterwards has been scored."""

        async def ends(reader):
            partitions = self.layout.partitions("transactions")
            return {each.partition: await reader.end(each, committed=False) for each in partitions}

        async def passed(reader):
            offsets = (await self.layout.position(reader)).offsets[self.layout.topics["transactions"]]
            return all(offsets[number] > end for number, end in sent.items())

        self.owner()  # a worker that is still starting may rightly exit for want of a broker
        self.wait_for_progress()
        node, began = self.cluster.nodes[choose()], time.monotonic()
        node.process.send_signal(how)
        sent = with_reader(self.layout, ends)
        wait_for(lambda: self.check_alive() or with_reader(self.layout, passed), "intake to resume")
        self.wait_for_progress()
        self.pauses[how.name].append(round(time.monotonic() - began, 1))
        print(f"{'':10}scoring resumed after {self.pauses[how.name][-1]} s", flush=True)
        if how == signal.SIGSTOP:
            node.process.send_signal(signal.SIGCONT)
        else:
            node.restart()
        self.wait_for_replicas()

    def wait_for_replicas(self):
        def in_sync():
            self.check_alive()
            return all(kafka.all_in_sync(node.address, 3) for node in self.cluster.nodes.values())

        wait_for(in_sync, "every replica to catch up")

    def leader(self):
        topic = self.layout.topics[self.random.choice([JOURNAL, INTAKE, HISTORY, "scores", "transactions"])]
        return self.random.choice(kafka.leaders(self.cluster.address, topic))

    def coordinator(self):
        stage = self.random.choice(["", ".intake"])
        return kafka.coordinator(self.cluster.address, self.workers.app + stage, transactional=bool(stage))

    def freeze_broker(self):
        self.lose_broker(self.random.choice([self.leader, self.coordinator]), signal.SIGSTOP)

    def kill_leader(self):
        self.lose_broker(self.leader, signal.SIGKILL)

    def kill_coordinator(self):
        self.lose_broker(self.coordinator, signal.SIGKILL)

    def roll_brokers(self):
        self.owner()
        for node in self.cluster.nodes.values():
            node.restart(signal.SIGTERM)
            self.wait_for_replicas()

    def cut_link(self):
        """Some workers' packets vanish for longer than their session."""
        self.owner()
        while not any(self.cluster.linked_address in worker.process.args for worker in self.running):
            self.restart(self.running[0])
            self.owner()
        with self.cluster.cut():
            wait_for(lambda: len(asyncio.run(members(self.layout))) < len(self.running), "a session to end")
            time.sleep(self.random.uniform(0, 4))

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
            waits = status.unscored_entries or any(status.lag.values()) or status.waiting_followups
            return not (status.problems or waits)

        wait_for(drained, "the backlog to drain", 300)


for _step in STEPS:
    setattr(Run, f"kill_when_{_step}", partialmethod(Run.kill_when, _step))
