"""Consumer groups, for which Kafka is asked only who the members are and to note their offsets."""

from collections.abc import Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.commit import OffsetCommitRequest

from stream_app.kafka.client import Client
from stream_app.kafka.cluster import Cluster

REBALANCE_TIMEOUT_S = 30
HEARTBEATS_PER_SESSION = 8


class GroupMember(AIOKafkaConsumer):
    def __init__(self, cluster: Cluster, group: str, name: str, assignor: Any, session_s: float) -> None:
        super().__init__(
            **cluster.client_options() | {"request_timeout_ms": (REBALANCE_TIMEOUT_S + 10) * 1000},
            client_id=name,
            group_id=group,
            partition_assignment_strategy=[assignor],
            enable_auto_commit=False,
            session_timeout_ms=int(session_s * 1000),
            heartbeat_interval_ms=int(session_s * 1000 / HEARTBEATS_PER_SESSION),
            rebalance_timeout_ms=REBALANCE_TIMEOUT_S * 1000,
        )
        Client.adopt(self._client, cluster)

    async def commit_any(self, offsets: Mapping[str, Mapping[int, int]]) -> bool:
        """`commit` would take only assigned partitions, and would take a refusal as a reason to rejoin."""
        if (group := self._coordinator).coordinator_id is None:
            return False
        topics = [(topic, [(*place, "") for place in places.items()]) for topic, places in offsets.items()]
        request = OffsetCommitRequest(group.group_id, group.generation, group.member_id, -1, topics)
        response = await self._client.send(group.coordinator_id, request)
        return not any(code for _, partitions in response.topics for _, code in partitions)


async def assignments(cluster: Cluster, group: str) -> list[tuple[str, bytes | None]]:
    """Each member's name, and what the assignor sent it."""
    async with cluster.admin() as admin:
        (response,) = await admin.describe_consumer_groups([group])
    decode = ConsumerProtocolMemberAssignment.decode
    return [(name, sent and decode(sent).user_data) for _, name, _, _, sent in response.groups[0][5]]
