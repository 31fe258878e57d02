"""Named by `make bounds` alone, where it shows that the engine's own kernels check their indexes."""

import numpy as np
import pytest

from stream_app.engine.index import Index


def test_a_kernel_that_writes_past_an_array_is_stopped():
    memory = np.zeros(2, np.int64)  # so that an unchecked write harms nothing
    with pytest.raises(IndexError, match="out of bounds"):
        Index().locate(np.array([[1, 1], [2, 2]], np.uint64), memory[:1])
    assert not memory.any()
