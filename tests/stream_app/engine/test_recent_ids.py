import random

import pytest

from stream_app.batch.columns import Text
from stream_app.engine.recent_ids import RecentIds
from tests.stream_app.engine.support import MemoryStore


@pytest.mark.parametrize("horizon", [1, 119, 120, 121, 3000, 10**6])
def test_an_id_is_a_repeat_for_exactly_the_horizon_also_after_restarts(horizon):
    rng, store, recent = random.Random(horizon), MemoryStore(), RecentIds(b"s", horizon)
    accepted, numbers = [], {}
    for _ in range(40):
        ids, repeats = [], []
        for row in range(rng.choice([1, 50, 2000])):
            back = rng.choice([1, horizon, horizon + 1, rng.randrange(1, 2 * horizon + 2), *[10**9] * 4])
            ids.append(id := accepted[-back] if back <= len(accepted) else f"id{len(accepted)}")
            if id in numbers and len(accepted) - numbers[id] <= horizon:
                repeats.append(row)
            else:
                numbers[id] = len(accepted)
                accepted.append(id)
        assert recent.add(Text([*ids, None, None]).keys).tolist() == repeats
        if rng.random() < 0.4:
            store.write(recent.changes())
            assert len(store) <= horizon // 120 + 2
            (recent := RecentIds(b"s", horizon)).restore(store)
