"""An app's health, read from Kafka alone."""

import asyncio

from msgspec import Struct

from stream_app.kafka.client import patience
from stream_app.kafka.reader import Reader
from stream_app.observe.flow import FlowMeter
from stream_app.observe.health import ALARMS, Facts, problems_of
from stream_app.observe.recent import Sampler
from stream_app.protocol.group import Member, members
from stream_app.protocol.integrity import faults_of
from stream_app.protocol.layout import HISTORY, INTAKE, Layout

LOOK_S = 0.5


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
    lag: dict[str, int]  # records not yet journalled, by input topic
    entries: int
    unscored_entries: int
    backfilled_events: int
    passed_over: dict[str, int]  # records, by stream
    waiting_followups: dict[str, int]
    problems: list[str]  # why input is not being scored
    alarms: list[str]  # what is wrong with the input that is
    codes: list[str]  # of both


async def status_of(layout: Layout) -> Status:
    """If anything waits, watch until it has moved or has stood for long enough to be a problem."""
    stages = [layout.partition(INTAKE), *layout.partitions(HISTORY)]
    async with patience("reading the app's status"), Reader(layout.cluster) as reader:
        checkpoints = [await layout.checkpoint(reader, shard) for shard in range(layout.shards)]
        faults = await faults_of(layout, reader, await layout.position(reader), deep=True)
        meter = FlowMeter(layout, reader)
        flow = first = await meter.look()
        while True:
            group = await members(layout)
            intake, *places = [_place(group, partition) for partition in stages]
            unowned = not all(place.owner for place in (intake, *places))
            facts = Facts(flow, faults=faults, workers=len(group), unowned=unowned)
            if problems_of(facts) or all(wait.since > first.at for wait in flow.waits):
                break
            await asyncio.sleep(LOOK_S)
            flow = await meter.look()
        position = flow.position
        recent = await Sampler(reader, layout.topics).look(position.offsets, None)
    found = problems_of(facts._replace(recent=recent))
    return Status(
        app=layout.topics.app,
        model=position.serving.model[:12] or None,
        shadow=position.serving.shadow and position.serving.shadow[:12],
        workers=[member.name for member in group],
        intake=intake,
        shards=[
            ShardStatus(
                place.owner,
                place.standbys,
                position.entries - saved.entries,
                saved.state_keys,
                saved.state_bytes,
            )
            for place, saved in zip(places, checkpoints, strict=True)
        ],
        lag=flow.lag,
        entries=position.entries,
        unscored_entries=flow.unscored_entries,
        backfilled_events=sum(loaded.rows for loaded in position.backfills.values()),
        passed_over=position.passed,
        waiting_followups=position.waiting,
        problems=[problem.message for problem in found if problem.code not in ALARMS],
        alarms=[problem.message for problem in found if problem.code in ALARMS],
        codes=list(dict.fromkeys(problem.code for problem in found)),
    )


def _place(group: list[Member], partition: tuple[str, int]) -> Place:
    owner = next((member.name for member in group if partition in member.active), None)
    return Place(owner, [member.name for member in group if partition in member.standby])
