"""Seeded shop traffic on six partitions, with the faults that producers cause."""

import asyncio
import json
import random
import threading
from contextlib import suppress
from datetime import timedelta
from itertools import count

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.producer import open_producer
from tests.shop import START

PARTITIONS = 6
TICK_S = 0.02
SECONDS_PER_EVENT = 5
POISON_KEY = b"poison"
POISON = [b"{", b"[1]", b"\xff\xfe", None, b"", b'{"id": "x"}', b"[" * 5000, b"x" * 600_000]


def is_valid(record):
    return record.key != POISON_KEY


class Traffic:
    """Sends from a thread until the `with` block ends. The topics say what was really sent."""

    def __init__(self, address, topics, seed, rate, everything=False):
        self._everything = everything
        self._address, self._topics, self._rate = address, topics, rate
        self._random, self._numbers = random.Random(seed), count()
        self._latest = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._flow()), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join(120)

    def poison(self):
        """Records that cannot be read, one bad amount, and a repeat of a recent id."""
        bad_amount = json.dumps(self._latest | {"id": "bad", "amount": "abc"}).encode()
        records = [(POISON_KEY, value) for value in (*POISON, bad_amount)]
        asyncio.run(self._send_all([*records, (b"repeat", json.dumps(self._latest).encode())]))

    def abort(self):
        """An aborted transaction and then a committed one, from the same producer."""

        async def run():
            options = {"bootstrap_servers": self._address, "transactional_id": f"{self._topics.app}-upstream"}
            async with AIOKafkaProducer(**options) as producer:
                for end in producer.abort_transaction, producer.commit_transaction:
                    await producer.begin_transaction()
                    for partition in range(PARTITIONS):
                        event = self._latest | {"id": f"{end.__name__}-{next(self._numbers)}"}
                        value = json.dumps(event).encode()
                        await producer.send_and_wait(self._topics["transactions"], value, None, partition)
                    await end()

        asyncio.run(run())

    async def _send_all(self, records):
        async with AIOKafkaProducer(bootstrap_servers=self._address) as producer:
            for number, (key, value) in enumerate(records):
                await producer.send_and_wait(self._topics["transactions"], value, key, number % PARTITIONS)

    async def _flow(self):
        while not self._done.is_set():
            with suppress(KafkaError):
                async with open_producer(Cluster(self._address), retry_backoff_ms=500) as producer:
                    while not self._done.is_set():
                        events = [
                            event for _ in range(max(1, int(self._rate * TICK_S))) for event in self._next()
                        ]
                        sent = [
                            await producer.send(
                                self._topics[stream], json.dumps(event).encode(), key.encode()
                            )
                            for stream, key, event in events
                        ]
                        await asyncio.gather(*sent, asyncio.sleep(TICK_S))
            await asyncio.sleep(0.5)

    def _next(self):
        """A payment, and now and then each other kind of event. Merchants are customers too."""
        chance, number = self._random, next(self._numbers)
        now = START + timedelta(seconds=number * SECONDS_PER_EVENT)
        customer = f"c{chance.randrange(3000)}"
        self._latest = payment = {
            "id": f"p{number}",
            "at": (now - timedelta(seconds=chance.choice([0, 0, 0, 5, 600]))).isoformat(),
            "customer": customer,
            "merchant": f"c{chance.randrange(1000)}",
            "channel": chance.choice(["web", "shop", "phone"]),
            "amount": round(chance.lognormvariate(3.5, 1), 2),
        }
        yield "transactions", customer, payment
        if chance.random() < 0.03:
            yield "frauds", customer, payment | {"reported_at": (now + timedelta(seconds=1)).isoformat()}
        yield from self._others(number, now, payment) if self._everything else ()
        if chance.random() < 0.03:
            tier = chance.choice(["basic", "gold", "suspended"])
            yield "accounts", customer, {"customer": customer, "since": now.isoformat(), "tier": tier}

    def _others(self, number, now, payment):
        """Follow-ups name payments that are recent, about to come, or made up."""
        chance, customer = self._random, payment["customer"]

        def about():
            return f"p{number - chance.choice([0, 1, -3, 9, 50, number % 50])}" + "x" * (
                chance.random() < 0.02
            )

        at = (now + timedelta(seconds=chance.choice([1, 2, 60, -60]))).isoformat()
        if chance.random() < 0.3:
            yield (
                "auth",
                customer,
                {"id": about(), "answered_at": at, "result": chance.choice(["ok", "declined"])},
            )
        if chance.random() < 0.1:
            yield "frauds", customer, {"id": about(), "reported_at": at, "fraud": chance.random() < 0.6}
        if chance.random() < 0.2:
            login = {"login": f"l{number}", "at": at, "customer": customer, "ok": chance.random() < 0.5}
            yield from [("logins", customer, login)] * chance.choice([1, 1, 1, 2])
        if chance.random() < 0.02:
            yield "transactions", customer, {"id": f"r{number}", "refund_of": payment["id"]}
