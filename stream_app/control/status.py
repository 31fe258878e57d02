"""An app's health, read from Kafka alone."""

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from msgspec import Struct

from stream_app.worker.layout import COMMANDS, HISTORY, INTAKE, Layout
from stream_app.worker.overrides.assignment import roles_in
from stream_app.worker.reader import Reader
from stream_app.worker.records import CHECKPOINT_KEY, Checkpoint, Position, Serving, load


class Member(Struct):
    name: str
    active: set[tuple[str, int]]
    standby: set[tuple[str, int]]


class Place(Struct):
    owner: str | None
    standbys: list[str]


class ShardStatus(Place):
    unsaved_entries: int  # journal entries since its last checkpoint
    state_records: int
    state_bytes: int


class Status(Struct):
    app: str
    model: str | None
    shadow: str | None
    workers: list[str]
    intake: Place
    shards: list[ShardStatus]
    lag: dict[str, int]  # offsets not yet journalled, by input topic
    entries: int
    unscored_entries: int
    backfilled_events: int
    problems: list[str]


async def members(layout: Layout) -> list[Member]:
    """The workers in the app's consumer group. During a rebalance they have no roles."""
    async with layout.cluster.admin() as admin:
        (response,) = await admin.describe_consumer_groups([layout.topics.app])
    found = []
    for _, name, _, _, assignment in response.groups[0][5]:
        user_data = ConsumerProtocolMemberAssignment.decode(assignment).user_data if assignment else None
        found.append(Member(name, *roles_in(user_data)))
    return sorted(found, key=lambda member: member.name)


async def status_of(layout: Layout) -> Status:
    group = await members(layout)

    def place(role: str, number: int) -> tuple[str | None, list[str]]:
        partition = layout.partition(role, number)
        owner = next((member.name for member in group if partition in member.active), None)
        return owner, [member.name for member in group if partition in member.standby]

    async with Reader(layout.cluster) as reader:
        # Read backwards along the path of an event, so that no stage seems ahead of the one that feeds it.
        next_turns = await layout.next_turns(reader)
        stored = [await reader.latest(partition, CHECKPOINT_KEY) for partition in layout.partitions(HISTORY)]
        position = await layout.position(reader) or Position(Serving(""))
        lag = {topic: await _lag(reader, topic, position) for topic in position.offsets}
    checkpoints: list[Checkpoint] = [load(value, Checkpoint) if value else Checkpoint() for value in stored]
    shards = [
        ShardStatus(
            *place(HISTORY, number), position.entries - saved.entries, saved.state_keys, saved.state_bytes
        )
        for number, saved in enumerate(checkpoints)
    ]
    intake = Place(*place(INTAKE, 0))

    problems = []
    if not group:
        problems.append("no worker is running")
    elif not all(stage.owner for stage in (intake, *shards)):
        problems.append("the workers are rebalancing")
    if position.backfilling:
        problems.append("live input is waiting for a backfill to finish; if it was interrupted, run it again")
    if not lag.get(layout.topics[COMMANDS]):
        lag.pop(layout.topics[COMMANDS], None)
    return Status(
        app=layout.topics.app,
        model=position.serving.model[:12] or None,
        shadow=position.serving.shadow and position.serving.shadow[:12],
        workers=[member.name for member in group],
        intake=intake,
        shards=shards,
        lag=lag,
        entries=position.entries,
        unscored_entries=sum(len(range(turn, position.turns, layout.shards)) for turn in next_turns),
        backfilled_events=sum(loaded.rows for loaded in position.backfills.values()),
        problems=problems,
    )


async def _lag(reader: Reader, topic: str, position: Position) -> int:
    total = 0
    for partition in await reader.partitions(topic):
        read = position.offsets[topic].get(partition.partition, 0)
        total += max(0, await reader.end(partition) - read)
    return total
