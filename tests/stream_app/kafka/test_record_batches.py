import random

import pytest
from aiokafka.record import MemoryRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from stream_app.batch.packed import Packed
from stream_app.kafka.record_batches import MAX_BATCH_BYTES, batches_of, carried

# Either side of each length at which a varint grows, and of the size of a batch.
SIZES = [None, 0, 1, 55, 63, 64, 8180, 8191, 8192, 449_950, 899_900, (1 << 20) - 1, 1 << 20]


def built_by_aiokafka(records, timestamp):
    builder = DefaultRecordBatchBuilder(2, 0, 1, 77, 3, 1234, 1 << 30)
    for offset, record in enumerate(records):
        builder.append(offset, timestamp, *record)
    return bytes(builder.build())


@pytest.mark.parametrize("seed", range(12))
def test_batches_have_the_bytes_that_aiokafka_gives_them(seed):
    chance = random.Random(seed)
    sizes, count = (SIZES, chance.randint(1, 30)) if seed % 3 else (SIZES[:6], 30_000)

    def item(choices):
        return None if (size := chance.choice(choices)) is None else chance.randbytes(size)

    def headers():
        return [(f"name-{n}", item(SIZES[:6])) for n in range(chance.choice([0, 0, 1, 3]))]

    records = [(item(sizes[:8]), item(sizes), headers()) for _ in range(count)]
    cut = chance.randint(0, count)
    columns = zip(*((key, value, carried(named)) for key, value, named in records), strict=True)
    for batch in batches_of(*(Packed.joined([items[:cut], items[cut:]]) for items in columns)):
        batch._set_producer_state(77, 3, 1234)
        data, count = bytes(batch._build()), batch.record_count()
        timestamp = next(iter(MemoryRecords(data).next_batch())).timestamp
        assert data == built_by_aiokafka(records[:count], timestamp)
        assert len(data) <= MAX_BATCH_BYTES or count == 1
        records = records[count:]
    assert not records
