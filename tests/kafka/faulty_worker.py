"""`hitherto`, with a trap at each step of the commit.

A line on standard input sets one: `STEP SIGNAL [TOPIC]`. The signal goes to this process when it next
reaches that step, in a transaction that writes to TOPIC.
"""

import asyncio
import os
import signal
import sys
import threading
from contextvars import ContextVar

from hitherto.cli import main
from stream_app.kafka.producer import BatchProducer
from stream_app.kafka.transactions import Transactions
from stream_app.worker import changelog
from stream_app.worker.overrides.store import TablePartition

trap = []
current = ContextVar("outbox", default=None)
halving = ContextVar("halving", default=None)


def is_set(step):
    outbox = current.get()
    topics = {partition.topic for partition in outbox.records} if outbox else set()
    return trap[:1] == [step] and (step == "restoring" or (topics and topics >= set(trap[2:])))


def spring(step):
    if is_set(step):
        fire()


def fire(words=trap):
    if words:
        step, name = words[:2]
        trap.clear()
        print(f"trapped at {step}", flush=True)
        os.kill(os.getpid(), signal.Signals[name])


def install():
    commit, enqueue, end = Transactions.commit, BatchProducer.enqueue, BatchProducer.commit_transaction
    update, apply = changelog.update, TablePartition.apply

    async def trapped_commit(self, outbox):
        current.set(outbox)
        # Decided once: a trap set or cleared between two partitions would withhold records and never fire.
        words = trap[:]
        halving.set(words if words[:1] == ["half_sent"] and is_set("half_sent") else None)
        spring("computed")
        await commit(self, outbox)
        spring("committed")

    def trapped_enqueue(self, partition, *records):
        if not (words := halving.get()):
            return enqueue(self, partition, *records)
        if partition != next(iter(current.get().records)):
            return [(asyncio.Future(), 0)]
        batches = enqueue(self, partition, *records)
        batches[0][0].add_done_callback(lambda _: fire(words))
        return batches

    async def trapped_end(self):
        spring("sent")
        if is_set("committing"):
            send = self.client.send

            async def send_and_die(*args, **kwargs):
                asyncio.get_running_loop().call_later(0.0005, fire)
                await send(*args, **kwargs)
                await asyncio.Future()

            self.client.send = send_and_die
        await end(self)

    def trapped_update(table, outbox):
        update(table, outbox)
        spring("updated")

    def trapped_apply(self, changes, next_offset):
        apply(self, changes, next_offset)
        if current.get() is None:
            spring("restoring")

    Transactions.commit, BatchProducer.enqueue = trapped_commit, trapped_enqueue
    BatchProducer.commit_transaction, changelog.update = trapped_end, trapped_update
    TablePartition.apply = trapped_apply


def listen():
    for line in open(sys.stdin.fileno(), closefd=False):  # noqa: SIM115
        trap[:] = line.split()


if __name__ == "__main__":
    install()
    threading.Thread(target=listen, daemon=True).start()
    main()
