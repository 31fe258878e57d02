"""aiokafka's client, made to leave a silent broker as soon as the cluster has.

The stock client waits out its request timeout for a frozen broker, and may then ask the same broker where
to go instead. This one asks the others while it waits, and gives up on a broker that they no longer list.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import CloseReason, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from stream_app.kafka.cluster import Cluster, ConnectionFailed

STALL_TIMEOUT_S = 60
SLOW_S = 1.0  # a request that takes longer makes us ask whether its broker is still in the cluster
ASK_AGAIN_S = 0.25
ASK_ANOTHER_S = 0.3
_QUESTIONS = 2  # a connection group of its own: a broker answers one connection's requests in turn


class Client(AIOKafkaClient):
    _sync_task: asyncio.Task[None] | None

    def __init__(self, cluster: Cluster, client_id: str = "hitherto", **options: Any) -> None:
        super().__init__(**cluster.client_options() | options, client_id=client_id)
        self._serve(cluster)

    @classmethod
    def adopt(cls, client: Any, cluster: Cluster) -> None:
        """Change the client that a producer, consumer or admin client has made for itself."""
        client.__class__ = cls
        client._serve(cluster)

    def _serve(self, cluster: Cluster) -> None:
        self._settings = cluster
        self._connecting: dict[tuple[int, int], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._quickest: int | None = None

    async def bootstrap(self) -> None:
        """Also from brokers that this process has heard of, as the one that it was given may be down."""

        async def ask(address: tuple[str, int]) -> Any:
            connection = await self._connect(*address)
            try:
                return await connection.send(MetadataRequest([]))
            finally:
                connection.close()

        known = self._settings.known
        address, metadata = await _first_answer(dict.fromkeys([*known, *self._settings.addresses]), ask)
        self.cluster.update_metadata(metadata)
        nodes = {(broker.host, broker.port): broker.nodeId for broker in self.cluster.brokers()}
        known[:], self._quickest = dict.fromkeys([address, *nodes]), nodes.get(address)
        self._sync_task = self._sync_task or asyncio.create_task(self._md_synchronizer())

    async def ask_any(self, request: Any) -> Any:
        """The answer of whichever broker gives one first."""

        async def ask(node: int) -> Any:
            return await AIOKafkaClient.send(self, node, request, group=_QUESTIONS)

        nodes = [broker.nodeId for broker in self.cluster.brokers()]
        nodes.sort(key=lambda node: (node != self._quickest, random.random()))
        self._quickest, answer = await _first_answer(nodes, ask)
        return answer

    async def send(self, node_id: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        async with self._while_listed(node_id, group):
            return await super().send(node_id, request, group=group)

    async def ready(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT) -> bool:
        if (connection := self._conns.get((node_id, group))) and connection.connected():
            return True
        with suppress(errors.RequestTimedOutError):
            async with self._while_listed(node_id, group):
                return await super().ready(node_id, group=group)
        return False

    def get_random_node(self) -> int | None:
        return self._quickest if self.cluster.broker_metadata(self._quickest) else super().get_random_node()

    async def _metadata_update(self, cluster_metadata: Any, _: object) -> bool:
        """Asking after a topic must not create it, as many brokers would, with the wrong settings."""
        try:
            asked = None
            while asked != self._topics:  # one may be added while we wait
                asked = set(self._topics)
                cluster_metadata.update_metadata(await self.ask_any(MetadataRequest(list(asked), False)))
        except errors.KafkaConnectionError:
            await asyncio.sleep(ASK_AGAIN_S)
            with suppress(errors.KafkaConnectionError):
                await self.bootstrap()  # every broker may have come back at a new address
            return False
        return True

    async def fetch_all_metadata(self) -> Any:
        everything = type(self.cluster)()
        everything.update_metadata(await self.ask_any(MetadataRequest(None)))
        return everything

    async def _get_conn(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT, **_: Any) -> Any:
        """The stock client makes one connection at a time, so a frozen broker holds up the others."""
        key = node_id, group
        async with self._connecting[key]:
            if not (key in self._conns and self._conns[key].connected()):
                try:
                    if (broker := self.cluster.broker_metadata(node_id)) is None:
                        raise errors.StaleMetadata
                    self._conns[key] = await self._connect(
                        broker.host, broker.port, on_close=self._on_connection_closed
                    )
                except OSError, errors.KafkaError:
                    self.force_metadata_update()
                    return None
            return self._conns[key]

    async def _connect(self, host: str, port: int, **options: Any) -> Any:
        options |= {"client_id": self._client_id, "request_timeout_ms": self._request_timeout_ms}
        options |= {"max_idle_ms": self._connections_max_idle_ms, **self._settings.security_options()}
        return await create_conn(host, port, **options)

    @asynccontextmanager
    async def _while_listed(self, node: int, group: int) -> AsyncIterator[None]:
        limit = asyncio.timeout(None)
        timers: list[asyncio.TimerHandle] = []
        timers.append(self._loop.call_later(SLOW_S, self._look, node, limit, timers))
        try:
            async with limit:
                yield
        except TimeoutError:
            if connection := self._conns.get((node, group)):
                connection.close(reason=CloseReason.CONNECTION_TIMEOUT)
            raise errors.RequestTimedOutError from None
        finally:
            timers.pop().cancel()  # and leave no cycle, which would keep the answer in memory

    def _look(self, node: int, limit: asyncio.Timeout, timers: list[asyncio.TimerHandle]) -> None:
        if self.cluster.broker_metadata(node) is None:
            limit.reschedule(self._loop.time())
        else:
            self.force_metadata_update()
            timers[0] = self._loop.call_later(ASK_AGAIN_S, self._look, node, limit, timers)


@asynccontextmanager
async def patience(doing: str) -> AsyncIterator[None]:
    """Turn a Kafka error, or a wait with no end, into one line."""
    try:
        async with asyncio.timeout(STALL_TIMEOUT_S):
            yield
    except TimeoutError:
        raise ConnectionFailed(f"Kafka gave no answer for {STALL_TIMEOUT_S} seconds while {doing}") from None
    except errors.KafkaError as error:
        raise ConnectionFailed(f"Kafka failed while {doing}: {error}") from None


async def _first_answer[T, U](choices: Iterable[T], ask: Callable[[T], Awaitable[U]]) -> tuple[T, U]:
    """Ask each in turn, without waiting long for the one before."""
    asked: dict[asyncio.Future[U], T] = {}
    untried = list(choices)
    try:
        while untried or asked:
            if untried:
                asked[asyncio.ensure_future(ask(untried[0]))] = untried[0]
                del untried[0]
            done, _ = await asyncio.wait(
                asked, timeout=ASK_ANOTHER_S if untried else None, return_when=asyncio.FIRST_COMPLETED
            )
            for question in done:
                choice = asked.pop(question)
                with suppress(OSError, errors.KafkaError):
                    return choice, question.result()
        raise errors.KafkaConnectionError("no broker answers")
    finally:
        for question in asked:
            question.cancel()
        await asyncio.gather(*asked, return_exceptions=True)
