"""Going on after an input topic was replaced or lost its end. Only an operator can know where."""

from aiokafka import TopicPartition

from stream_app.errors import InputError
from stream_app.kafka.reader import Reader, describe
from stream_app.kafka.transactions import Outbox, Transactions
from stream_app.protocol.integrity import input_faults
from stream_app.protocol.layout import INTAKE, REJECTS, SCORES, Layout, read_position
from stream_app.protocol.records import POSITION_KEY, Position, Resumed, dump


async def resume_inputs(layout: Layout, offsets: dict[TopicPartition, int]) -> list[str]:
    """Move the stored position of the inputs at fault, and of no others. Returns what was done."""
    async with Reader(layout.cluster) as reader:
        await _moved(layout, reader, offsets)  # refuse before fencing out a worker
        async with Transactions(layout.cluster, f"{layout.topics.app}.intake") as transactions:
            position, done = await _moved(layout, reader, offsets)
            ends = {
                layout.topics[role]: {
                    p.partition: await reader.end(p, False) for p in layout.partitions(role)
                }
                for role in (SCORES, REJECTS)
            }
            position.resumed = Resumed(
                position.entries, await layout.next_turns(reader), position.offsets, ends
            )
            outbox = Outbox()
            outbox.add(layout.partition(INTAKE), [POSITION_KEY], [dump(position)])
            await transactions.commit(outbox)
    return done


async def _moved(
    layout: Layout, reader: Reader, offsets: dict[TopicPartition, int]
) -> tuple[Position, list[str]]:
    position = await read_position(reader, layout.topics, committed=False)
    faults = await input_faults(layout, reader, position, deep=True) if position else []
    if not position or not (faults := [fault for fault in faults if fault.kind != "expired"]):
        raise InputError(f"no input of {layout.topics.app} was replaced or cut short: nothing to do")
    done, unused, cleared = [], dict(offsets), set[str]()
    for kind, topic, number, words, role in faults:
        if kind == "replaced":
            position.inputs[role] = name, _ = layout.topics[role], ""
            if (name == topic and topic not in cleared) or all(
                other != topic for other, _ in position.inputs.values()
            ):
                position.offsets.pop(topic, None)
                position.marks.pop(topic, None)
                cleared.add(topic)
            done.append(
                f"{name} is read from {'where it stands' if name in position.offsets else 'its beginning'}"
            )
            given = [source for source in unused if source.topic == name]
        elif (source := TopicPartition(topic, number)) in offsets:
            position.marks.get(topic, {}).pop(source.partition, None)
            given = [source]
        else:
            raise InputError(words)
        for source in given:
            offset = unused.pop(source)
            if source not in await reader.partitions(source.topic) or not (
                await reader.start(source) <= offset <= await reader.end(source, committed=False)
            ):
                raise InputError(f"--at: {describe(source)} has no offset {offset}")
            position.offsets.setdefault(source.topic, {})[source.partition] = offset
            done.append(f"{describe(source)} is read from offset {offset}")
    if unused:
        raise InputError(f"--at: nothing is wrong with {describe(next(iter(unused)))}")
    return position, done
