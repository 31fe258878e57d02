"""An app's topics: what they are called, and creating those that are missing."""

import asyncio
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stream_app.errors import InputError, nearest
from stream_app.kafka.cluster import Cluster, ConnectionFailed

if TYPE_CHECKING:
    from aiokafka.admin import AIOKafkaAdminClient

    from stream_app.spec import Spec

log = logging.getLogger(__name__)

LEGAL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
MAX_REPLICAS = 3
WEEK_MS = 7 * 24 * 3600 * 1000
LEADER_TIMEOUT_S = 30
UNCLEAN, MESSAGE_BYTES = "unclean.leader.election.enable", "max.message.bytes"
MIN_MESSAGE_BYTES = 300_000  # the longest text of an input record must fit in a record of state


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

    def check(self, spec: Spec, own_roles: Iterable[str]) -> None:
        """Refuse the renaming of an unknown role, and one topic in two roles unless each has a `where`."""
        names = {role: self[role] for role in (*spec.streams, *own_roles)}
        for role, name in self.renamed.items():
            if role not in names:
                raise InputError(f"--topic names an unknown role {role!r}: {nearest(role, names)}")
            shared = [other for other in names if names[other] == name]
            for other in shared if len(shared) > 1 else ():
                if other not in spec.stream or not spec.stream[other].where:
                    advice = f" unless {spec.stream[other].key} has a `where`" if other in spec.stream else ""
                    raise InputError(f"topic {name} cannot serve as both {shared[0]} and {shared[1]}{advice}")

    def readers(self, spec: Spec) -> dict[str, list[str]]:
        """Each input topic with its streams, both in the order that breaks ties in time."""
        streams = spec.named()
        topics = list(dict.fromkeys(map(self.__getitem__, reversed(streams))))[::-1]
        return {topic: [stream for stream in streams if self[stream] == topic] for topic in topics}


@dataclass(frozen=True)
class Topic:
    """A topic to create. It keeps a week of records, or with `compact` the latest record of each key."""

    name: str
    partitions: int = 1
    compact: bool = False
    retention_ms: int = WEEK_MS
    tuning: Mapping[str, str] = field(default_factory=dict)

    def settings(self, replicas: int) -> dict[str, str]:
        cleanup = {"cleanup.policy": "compact"} if self.compact else {"retention.ms": str(self.retention_ms)}
        safety = {"min.insync.replicas": str(max(1, replicas - 1)), UNCLEAN: "false"}
        return {**safety, **cleanup, **self.tuning}


def retention_ms(spec: Spec) -> int:
    """How long inputs and scores are kept: a week beyond their labels' arrival, so they can be judged."""
    return WEEK_MS + (spec.events.label_delay.us // 1000 if spec.events.label_delay else 0)


async def partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    """The topics that we may see. Asking for them by name could make the broker create them."""
    return {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}


async def ensure_topics(cluster: Cluster, wanted: Iterable[Topic]) -> dict[str, int]:
    """Create the missing topics, and return how many partitions each wanted topic really has.

    Topics that exist are left as they are, so an app whose topics were made by an administrator needs
    no right to create any.
    """
    topics = list(wanted)
    async with cluster.admin() as admin:
        existing = await partition_counts(admin)
        if missing := [topic for topic in topics if topic.name not in existing]:
            await _create(admin, missing, len(cluster.servers))
        for _ in range(LEADER_TIMEOUT_S * 20):
            counts = await partition_counts(admin)
            if all(counts.get(topic.name) for topic in topics):
                return {topic.name: counts[topic.name] for topic in topics}
            await asyncio.sleep(0.05)
    raise ConnectionFailed(f"new topics did not appear within {LEADER_TIMEOUT_S} seconds")


async def checked_settings(cluster: Cluster, topics: list[Topic]) -> dict[str, dict[str, str]]:
    """The settings in force on topics that a worker writes. Those that would lose its records are refused."""
    from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
    from aiokafka.errors import for_code

    async with cluster.admin() as admin:
        replicas = await _replica_counts(admin)
        (response,) = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic.name) for topic in topics]
        )
    found = {}
    for code, message, _, name, entries in response.resources:
        if code:
            raise InputError(
                f"could not check the settings of topic {name} ({message or for_code(code).__name__}): "
                "give this user the right DescribeConfigs on it"
            )
        found[name] = {key: value for key, value, *_ in entries if value is not None}
    for topic in topics:
        name, settings = topic.name, found[topic.name]
        if topic.compact and (policy := settings.get("cleanup.policy", "unknown")) != "compact":
            raise InputError(f"topic {name} holds state: set cleanup.policy=compact, not {policy}")
        if settings.get(UNCLEAN) == "true" and replicas.get(name, 1) > 1:
            raise InputError(f"topic {name} may lose committed records: set {UNCLEAN}=false on it")
        if int(settings.get(MESSAGE_BYTES, MIN_MESSAGE_BYTES)) < MIN_MESSAGE_BYTES:
            raise InputError(f"topic {name} needs {MESSAGE_BYTES} of {MIN_MESSAGE_BYTES} or more")
    if fragile := [n for n in found if replicas.get(n, 1) > 1 and found[n].get("min.insync.replicas") == "1"]:
        log.warning(
            "one lost disk can lose committed records: min.insync.replicas is 1", extra={"topics": fragile}
        )
    return found


async def _replica_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    return {
        topic["topic"]: max((len(partition["replicas"]) for partition in topic["partitions"]), default=0)
        for topic in await admin.describe_topics()
    }


async def _create(admin: AIOKafkaAdminClient, topics: list[Topic], addresses: int) -> None:
    """With three replicas, unless the cluster really is smaller: Kafka also counts brokers that are down.

    Settings that a service refuses are left out, and `checked_settings` judges what is in force instead.
    """
    from aiokafka import errors

    # ZooKeeper forgets a broker that is down, but the topics that it holds do not.
    replicas, least = MAX_REPLICAS, max([addresses, *(await _replica_counts(admin)).values()])
    refusals = errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno
    for topic in topics:
        refused: list[str] = []
        while True:
            wanted = {key: value for key, value in topic.settings(replicas).items() if key not in refused}
            code, message = await _attempt(admin, topic, replicas, wanted)
            if code == errors.InvalidReplicationFactorError.errno:
                if replicas <= least:
                    raise InputError(f"cannot give topic {topic.name} {replicas} replicas: is a broker down?")
                replicas -= 1
                continue
            more = [
                key
                for key, value in wanted.items()
                if code in refusals
                and key != "cleanup.policy"
                and (await _attempt(admin, topic, replicas, {key: value}, validate_only=True))[0] in refusals
            ]
            if not more:
                break
            refused += more
        if refused and not code:
            log.warning("Kafka refused some settings", extra={"topic": topic.name, "settings": refused})
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            settings = ", ".join(f"{key}={value}" for key, value in wanted.items())
            raise InputError(
                f"cannot create topic {topic.name} ({message or errors.for_code(code).__name__}); "
                f"ask an administrator for it, with {topic.partitions} partition(s) and {settings}"
            )


async def _attempt(
    admin: AIOKafkaAdminClient, topic: Topic, replicas: int, settings: dict[str, str], **options: bool
) -> tuple[int, str | None]:
    """Kafka's error code, and its message."""
    from aiokafka.admin import NewTopic

    request = NewTopic(topic.name, topic.partitions, replicas, topic_configs=settings)
    _, code, message = (await admin.create_topics([request], **options)).topic_errors[0]
    return code, message
