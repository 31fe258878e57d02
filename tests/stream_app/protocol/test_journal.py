from types import SimpleNamespace

import pytest

from stream_app.batch.packed import pairs_in
from stream_app.errors import Halted, InputError
from stream_app.kafka.transactions import Outbox
from stream_app.protocol import journal
from stream_app.protocol.records import ShardPart, dump, load

LARGE, SMALL = ShardPart(0, bytes(range(256)) * 10_000, None), ShardPart(1, b"small", None)


def records_of(*messages):
    outbox = Outbox()
    for message in messages:
        journal.append(outbox, "partition", message)
    pairs = pairs_in(run[:2] for run in outbox.records["partition"])
    return [SimpleNamespace(offset=offset, key=key, value=value) for offset, (key, value) in enumerate(pairs)]


def test_a_large_message_is_split_and_put_back_together_across_fetches():
    records, assembler = records_of(LARGE, SMALL), journal.Assembler()
    assert max(len(record.value) for record in records) <= 250_000
    assert assembler.feed(records[:4]) == []
    assert [(load(data, ShardPart), end) for data, end in assembler.feed(records[4:])] == [
        (LARGE, 11),
        (SMALL, 12),
    ]


def test_a_message_whose_start_has_expired_is_dropped():
    assert [data for data, _ in journal.Assembler().feed(records_of(LARGE, SMALL)[1:])] == [dump(SMALL)]


def test_a_record_from_another_producer_is_refused():
    with pytest.raises(Halted, match=r"offset 7 .* not written by a worker"):
        journal.Assembler().feed([SimpleNamespace(offset=7, key=None, value=b"{}")])


def test_an_unknown_format_version_is_refused():
    with pytest.raises(InputError, match="format version 3"):
        load(b"\x03" + dump(SMALL)[1:], ShardPart)
    with pytest.raises(InputError, match="unreadable"):
        load(dump(SMALL)[:-3], ShardPart)
