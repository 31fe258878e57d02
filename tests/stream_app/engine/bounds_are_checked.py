"""Named by `make bounds` alone, where it shows that the engine's own kernels check their indexes."""

import numpy as np
import pytest

from stream_app.engine.bloom import _sift


def test_a_kernel_that_writes_past_an_array_is_stopped():
    memory = np.zeros(2, bool)  # so that an unchecked write harms nothing
    with pytest.raises(IndexError, match="out of bounds"):
        _sift(~np.zeros(1, np.uint64), np.array([[1, 1], [2, 2]], np.uint64), False, memory[:1])
    assert memory.tolist() == [True, False]
