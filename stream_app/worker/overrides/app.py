"""A Faust app that keeps Faust's group, assignor, tables and agents, and moves the records itself.

Stock Faust acknowledges an event whose agent raised, commits offsets after a failed send, restores a table
one record at a time, and hangs if its changelog ends in a transaction marker. So here Faust's consumer only
holds the group membership. It fetches nothing, and Faust's producer is never started.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Any

import faust
from aiokafka.errors import ConsumerStoppedError, KafkaError
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from mode import Service

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.group import GroupMember
from stream_app.protocol.records import Offsets
from stream_app.worker.overrides import FAUST_LOG
from stream_app.worker.overrides.store import BatchStore, BatchTable


class MembershipThread(driver.AIOKafkaConsumerThread):
    """Heartbeats have their own thread, so a long batch does not cost a worker its shards."""

    logger = FAUST_LOG

    def _create_worker_consumer(self, transport: Any) -> GroupMember:
        app: Any = self.app
        name, session_s = app.conf.broker_client_id, app.conf.broker_session_timeout
        return GroupMember(app.cluster, app.conf.id, name, app.assignor, session_s)

    async def on_partitions_assigned(self, assigned: Any, generation_id: int = 0) -> None:
        consumer = self._ensure_consumer()
        consumer.pause(*consumer.assignment())  # Faust's own pause would still let aiokafka prefetch
        await super().on_partitions_assigned(assigned, generation_id)

    @Service.task
    async def _poll(self) -> None:
        """aiokafka reports group errors through a poll, and leaves the group when there is none."""
        app: Any = self.app
        while not self.should_stop:
            try:
                await self._ensure_consumer().getmany(timeout_ms=1000)
            except ConsumerStoppedError:
                return
            except KafkaError as error:
                if not error.retriable:
                    self.parent_loop.call_soon_threadsafe(app.on_group_error, error)
                    return


class MembershipConsumer(driver.Consumer):
    logger = FAUST_LOG

    def _new_consumer_thread(self) -> MembershipThread:
        return MembershipThread(self, loop=self.loop, beacon=self.beacon)

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust would warn that this consumer fetches nothing."""


class MembershipTransport(driver.Transport):
    Consumer = MembershipConsumer


class SelfRestoringTables(TableManager):
    """Leaves out Faust's recovery service. A partition's owner restores it, after fencing the last owner."""

    logger = FAUST_LOG

    async def on_start(self) -> None:
        await self._update_channels()

    async def on_rebalance(self, *_: Any) -> None:
        """The worker acts on the assignment when Faust signals it, just after this."""

    def on_partitions_revoked(self, revoked: Any) -> None:
        """Work goes on through a rebalance: it is fencing that keeps two owners apart."""


class WithoutProducer(BootStrategy):
    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = WithoutProducer
    logger = FAUST_LOG

    def __init__(
        self,
        name: str,
        cluster: Cluster,
        member: str,
        tables: Path,
        standbys: int,
        session_timeout_s: float,
        on_group_error: Callable[[Exception], None],
    ) -> None:
        super().__init__(
            name,
            broker=cluster.faust_url,
            broker_client_id=member,
            broker_session_timeout=session_timeout_s,
            datadir=tables.parent,
            tabledir=tables,
            table_standby_replicas=standbys,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            Table=BatchTable,
            TableManager=SelfRestoringTables,
        )
        self.cluster, self.on_group_error = cluster, on_group_error

    def add_table(self, name: str, changelog: str, partitions: int) -> BatchStore:
        topic = self.topic(changelog, partitions=partitions, acks=False, value_serializer="raw")
        table: Any = self.Table(name, partitions=partitions, changelog_topic=topic)
        return table.data

    async def run_agent(self, agent: Callable[[Any], Any], batches: AsyncGenerator[Any]) -> None:
        """Run an agent over a stream in which each event is a whole batch.

        The stream pulls, so nothing queues up ahead of the agent. Its errors reach the caller: Faust's
        supervisor would restart it at the next event, with memory that no longer matches Kafka.
        """
        actor: Any = faust.Agent(agent, app=self, channel=self.channel())(stream=self.stream(batches))
        try:
            await actor
        finally:
            await actor.stream.stop()
            await batches.aclose()
            actor.stream.beacon.detach(self.beacon)

    async def publish_offsets(self, offsets: Offsets) -> bool:
        """For Kafka's lag tools alone; nothing reads them back. Returns whether Kafka took them."""
        thread: Any = self.consumer._thread  # type: ignore[attr-defined]
        try:
            commit = thread._ensure_consumer().commit_any(offsets)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(commit, thread.thread_loop))
        except KafkaError:
            return False

    def _new_transport(self) -> MembershipTransport:
        return MembershipTransport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """The store makes its own."""

    async def _producer_flush(self, logger: Any) -> None:
        """There is no producer to flush."""
