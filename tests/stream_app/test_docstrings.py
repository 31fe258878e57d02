import doctest

import pytest

from stream_app.messages import template
from stream_app.spec.expressions import expression


@pytest.mark.parametrize("module", [expression, template])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
