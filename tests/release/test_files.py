"""Specs, models and `Stream` folders of each release open with this code, and give the release's results."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hitherto
from tests.release.in_python import MODELS, SPECS, feed, open_stream, replayed, scored
from tests.release.stored import ARCHIVES, assert_same, unpack


@pytest.fixture(scope="module", params=ARCHIVES)
def folder(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_gives_the_same_features(folder, name):
    released = pl.read_parquet(folder / "results" / f"spec-{name}.parquet")
    assert_frame_equal(replayed(folder, name).select(released.columns), released, check_exact=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_scores_decisions_and_reasons(folder, name):
    released = pl.read_parquet(folder / "results" / f"model-{name}.parquet")
    assert_frame_equal(scored(folder, name).select(released.columns), released, check_exact=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_id_and_its_pipeline(folder, name):
    """Scoring with a compiled model never reads the pickle, which names this project's own classes."""
    path = folder / "models" / name
    model, manifest = hitherto.load(path), json.loads((path / "model.json").read_text())
    assert model.id == manifest["checksum"][:12]
    released = pl.read_parquet(folder / "results" / f"model-{name}.parquet")
    inputs = released.select(list(model.pipeline.feature_names_in_))
    inputs = inputs.with_columns(
        pl.col(pl.String).fill_null(""), pl.exclude(pl.String).cast(pl.Float64).fill_null(float("nan"))
    )
    assert model.pipeline.predict_proba(inputs)[:, 1] == pytest.approx(
        released["score"].to_numpy(), abs=1e-12
    )


def test_a_stream_goes_on_from_its_folder(folder):
    story, outcomes = json.loads((folder / "story.json").read_text()), []
    for stretch in "upgraded", "last":  # the second opens what this code made of the folder
        with open_stream(folder, folder / "stream") as stream:
            outcomes += feed(stream, story[stretch])
    assert_same(outcomes, json.loads((folder / "results/stream.json").read_text()))
