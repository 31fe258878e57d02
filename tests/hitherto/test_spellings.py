"""However a table is spelled, `score` and `Stream` give it the same features."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hitherto
from tests.spellings import Spellings, assert_same_as_table


@pytest.mark.parametrize("seed", range(6))
def test_every_spelling_gives_the_same_bits(seed, tmp_path):
    table = Spellings(seed)
    model = table.train(tmp_path)
    expected = hitherto.score(pl.DataFrame(table.rows), model)
    table.assert_read(expected)

    for source in table.tables(tmp_path):
        scored = hitherto.score(source, model)
        scored = scored if isinstance(scored, pl.DataFrame) else pl.from_pandas(scored)
        assert_frame_equal(scored, expected, check_exact=True, check_dtypes=False)

    with hitherto.Stream(model) as stream:
        assert_same_as_table(list(map(json.loads, stream.score_json(table.messages()))), expected)
    with hitherto.Stream(model) as stream:
        assert_same_as_table([json.loads(*stream.score_json([one])) for one in table.messages()], expected)
    with hitherto.Stream(model) as stream:
        assert_same_as_table(stream.score_many(table.dicts()), expected)
