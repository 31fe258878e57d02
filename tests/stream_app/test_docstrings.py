import doctest

import pytest

from stream_app.expressions import expression
from stream_app.messages import template


@pytest.mark.parametrize("module", [expression, template])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
