import asyncio
import json
from collections import defaultdict
from datetime import timedelta
from types import SimpleNamespace

from aiokafka import TopicPartition

from stream_app.batch.columns import AT
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.identity import Identities
from stream_app.kafka.topics import Topics
from stream_app.protocol.layout import Layout
from stream_app.spec import parse_spec
from stream_app.worker.inputs import Inputs
from tests import shop


class Log:
    """A reader over lists. Like the real one, it learns where a partition ends only by fetching it."""

    def __init__(self):
        self.records, self.positions, self.setbacks = defaultdict(list), {}, 0

    def add(self, stream, *hours):
        records = self.records[TopicPartition(f"shop.{stream}", 0)]
        for hour in hours:
            time = (shop.START + timedelta(hours=hour)).isoformat()
            value = json.dumps(shop.payment(hour, **{"reported_at" if stream == "frauds" else "at": time}))
            records.append(SimpleNamespace(offset=len(records), timestamp=0, key=None, value=value.encode()))

    async def partitions(self, topic):
        return [TopicPartition(topic, 0)]

    async def identities(self, _):
        return Identities("", {})

    async def start(self, _):
        return 0

    def lag(self, _):
        return 0

    async def poll(self, partitions, _):
        fetched = {source: self.records[source][self.positions[source] :] for source in partitions}
        self.positions |= {source: len(self.records[source]) for source in partitions}
        return {source: records for source, records in fetched.items() if records}


def test_a_partition_that_was_too_full_to_fetch_holds_back_later_events(monkeypatch):
    monkeypatch.setattr("stream_app.worker.inputs.MAX_BATCH", 10)
    log, spec = Log(), parse_spec(shop.SPEC)

    async def hours():
        inputs = Inputs(Layout(Cluster("127.0.0.1:1"), Topics("shop"), None, {}), log, {}, spec, {})
        log.add("transactions", *range(1, 11))
        log.add("frauds", 11, 12)
        cuts = [await inputs.next(spec, commands_only=False)]
        log.add("frauds", 13)
        log.add("transactions", 14)
        cuts += [await inputs.next(spec, commands_only=False) for _ in range(4)]
        return [(at - shop.START_US) / shop.HOUR_US for cut in cuts for at in cut.arrivals.events.get(AT, [])]

    assert asyncio.run(hours()) == list(range(1, 15))
