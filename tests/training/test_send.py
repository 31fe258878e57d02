import asyncio
import time

import numpy as np

from hitherto.training.replay import read_events
from hitherto.training.send import paced, slices
from stream_app.batch.columns import AT, STREAM, concat, length, take
from stream_app.engine import Engine
from stream_app.spec import parse_spec
from tests import shop


def test_letting_reports_overtake_within_a_slice_changes_no_feature():
    spec, frame = parse_spec(shop.SPEC), shop.payments(3000)
    parts = [
        part
        for batch in read_events(frame, spec, {"accounts": shop.accounts()})
        for part in slices(spec, batch)
    ]
    assert len(parts) < 40
    engine = Engine(spec)
    sent = concat(engine.process(take(part, np.argsort(-part[STREAM], kind="stable")))[0] for part in parts)
    expected = shop.rows_of(frame)
    assert expected["merchant_frauds_3d"].max() > 0
    assert sent["tier"].to_list() == expected["tier"].to_list()
    for name in "merchant_frauds_3d", "payments_1d", "late":
        np.testing.assert_array_equal(sent[name], expected[name])


def test_nothing_overtakes_when_the_order_is_that_of_arrival():
    spec = parse_spec(shop.SPEC.replace('time = "at"', 'time = "at"\nreceived = "seen"'))
    batch = {AT: np.zeros(6), STREAM: np.array([0.0, 1, 1, 0, 2, 0])}
    assert [part[STREAM].tolist() for part in slices(spec, batch)] == [[0], [1, 1, 0], [2, 0]]


def test_no_event_leaves_before_its_turn():
    async def collect():
        start, batches = time.monotonic(), [{AT: np.arange(70.0)}, {AT: np.arange(70.0, 200)}]
        return [(time.monotonic() - start, part) async for part in paced(batches, rate=1000)]

    released = asyncio.run(collect())
    assert concat(part for _, part in released)[AT].tolist() == list(range(200))
    assert all(length(part) and elapsed >= (part[AT][-1] - 2) / 1000 for elapsed, part in released)
