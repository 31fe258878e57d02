"""An app's topics: what they are called, and creating those that are missing."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stream_app.errors import InputError, nearest
from stream_app.kafka.cluster import Cluster, ConnectionFailed

if TYPE_CHECKING:
    from aiokafka.admin import AIOKafkaAdminClient

    from stream_app.spec import Spec

LEGAL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
MAX_REPLICAS = 3
WEEK_MS = 7 * 24 * 3600 * 1000
LEADER_TIMEOUT_S = 30


@dataclass(frozen=True)
class Topics:
    """Names by role: `Topics("shop")["scores"]` is `shop.scores`, unless `renamed` says otherwise."""

    app: str
    renamed: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in (self.app, *self.renamed.values()):
            if not LEGAL_NAME.fullmatch(name):
                raise InputError(
                    f"{name!r} cannot name an app or topic: use up to 200 letters, digits, '.', '_' and '-'"
                )

    def __getitem__(self, role: str) -> str:
        return self.renamed.get(role, f"{self.app}.{role}")

    def check(self, roles: Iterable[str]) -> None:
        """Refuse the renaming of anything but `roles`, and one topic in two roles."""
        names = {role: self[role] for role in roles}
        for role, name in self.renamed.items():
            if role not in names:
                raise InputError(f"--topic names an unknown role {role!r}: {nearest(role, names)}")
            if len(shared := [other for other in names if names[other] == name]) > 1:
                raise InputError(f"topic {name} cannot serve as both {shared[0]} and {shared[1]}")


@dataclass(frozen=True)
class Topic:
    """A topic to create. It keeps a week of records, or with `compact` the latest record of each key."""

    name: str
    partitions: int = 1
    compact: bool = False
    retention_ms: int = WEEK_MS
    config: Mapping[str, str] = field(default_factory=dict)

    def settings(self, replicas: int) -> dict[str, str]:
        cleanup = {"cleanup.policy": "compact"} if self.compact else {"retention.ms": str(self.retention_ms)}
        return {"min.insync.replicas": str(max(1, replicas - 1)), **cleanup, **self.config}


def retention_ms(spec: "Spec") -> int:
    """How long inputs and scores are kept: a week beyond their labels' arrival, so they can be judged."""
    return WEEK_MS + (spec.events.label_delay.us // 1000 if spec.events.label_delay else 0)


async def partition_counts(admin: "AIOKafkaAdminClient") -> dict[str, int]:
    """The topics that we may see. Asking for them by name could make the broker create them."""
    return {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}


async def ensure_topics(cluster: Cluster, wanted: Iterable[Topic]) -> dict[str, int]:
    """Create the missing topics, and return how many partitions each wanted topic really has.

    Topics that exist are left as they are, so an app whose topics were made by an administrator needs
    no right to create any. A compacted topic holds state, so one that would expire it is refused.
    """
    topics = list(wanted)
    async with cluster.admin() as admin:
        existing = await partition_counts(admin)
        if missing := [topic for topic in topics if topic.name not in existing]:
            await _create(admin, missing)
        if compacted := [topic.name for topic in topics if topic.compact and topic.name in existing]:
            await _require_compaction(admin, compacted)
        for _ in range(LEADER_TIMEOUT_S * 20):
            counts = await partition_counts(admin)
            if all(counts.get(topic.name) for topic in topics):
                return {topic.name: counts[topic.name] for topic in topics}
            await asyncio.sleep(0.05)
    raise ConnectionFailed(f"new topics did not appear within {LEADER_TIMEOUT_S} seconds")


async def _create(admin: "AIOKafkaAdminClient", topics: list[Topic]) -> None:
    from aiokafka.admin import NewTopic
    from aiokafka.errors import TopicAlreadyExistsError, for_code

    replicas = min(MAX_REPLICAS, len((await admin.describe_cluster())["brokers"]))
    requests = [NewTopic(t.name, t.partitions, replicas, topic_configs=t.settings(replicas)) for t in topics]
    by_name = {topic.name: topic for topic in topics}
    for name, code, message in (await admin.create_topics(requests)).topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            topic = by_name[name]
            settings = ", ".join(f"{key}={value}" for key, value in topic.settings(replicas).items())
            raise InputError(
                f"cannot create topic {name} ({message or for_code(code).__name__}); "
                f"ask an administrator for it, with {topic.partitions} partition(s) and {settings}"
            )


async def _require_compaction(admin: "AIOKafkaAdminClient", names: list[str]) -> None:
    from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

    resources = [ConfigResource(ConfigResourceType.TOPIC, name, {"cleanup.policy": None}) for name in names]
    for response in await admin.describe_configs(resources):
        for _, _, _, name, entries in response.resources:
            for _, policy, *_ in entries:
                if policy != "compact":
                    raise InputError(f"topic {name} holds state: set cleanup.policy=compact, not {policy}")
