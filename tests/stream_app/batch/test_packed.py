import random

import numpy as np
import pytest

from stream_app.batch.packed import Packed


@pytest.mark.parametrize("count", [0, 3, 500])
@pytest.mark.parametrize("sizes", [[0, 1, 30], [None, 0, 30]])
def test_it_reads_like_the_list_that_it_was_made_from(count, sizes):
    chance = random.Random(count)
    items = [size if size is None else chance.randbytes(size) for size in chance.choices(sizes, k=count)]
    packed = Packed.joined([items[:2], Packed.of(items[2:])])
    assert list(packed) == [packed[row] for row in range(count)] == items
    assert list(packed[1:-1]) == items[1:-1]
    assert list(packed[np.arange(count)[::-2]]) == items[::-2]


def test_selections_from_one_buffer_are_joined_with_one_copy_of_it():
    items = [b"%03d" % number for number in range(40)]
    packed = Packed.of(items)
    joined = Packed.joined([[b"first"], *(packed[start::8] for start in range(8)), [None]])
    assert list(joined) == [b"first", *(item for start in range(8) for item in items[start::8]), None]
    assert len(joined.data) == len(b"first") + len(packed.data)
