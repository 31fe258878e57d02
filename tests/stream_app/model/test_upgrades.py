"""Models under other library versions, and the reasons that a worker gives for not opening one."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import sklearn.base
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from stream_app.errors import InputError
from stream_app.model import Model, read_manifest, revise_model
from stream_app.scoring.catalog import ModelCatalog
from stream_app.spec import parse_spec
from tests.stream_app.model.helpers import SPEC, fit, make_rows, save, usual_columns
from tests.stream_app.model.test_folder import edit_manifest

OLD, ROWS = "1.0.99", make_rows(200, seed=1)
BOTH_VERSIONS = f"written with scikit-learn {OLD}, and {version('scikit-learn')} is installed.*learn=={OLD}$"
STRICTER = SPEC + "[decisions]\nreview = 0.1\n"


def from_another_version(path, pipeline):
    """A model whose manifest and pickle both name a version that is not installed, and its scores."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", OLD)
        scores = save(path, pipeline).predict(ROWS)
    edit_manifest(path, lambda manifest: manifest["libraries"].update({"scikit-learn": OLD}))
    return path, scores


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return from_another_version(tmp_path_factory.mktemp("compiled"), fit())


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    pipeline = fit(usual_columns(), RandomForestClassifier(3, max_depth=4, random_state=0))
    return from_another_version(tmp_path_factory.mktemp("forest"), pipeline)


def break_class(monkeypatch, kind, how):
    """What a new version of a class may do to an old pickle."""
    honest = kind.predict_proba
    if how == "moved":
        monkeypatch.delattr(sys.modules[kind.__module__], kind.__name__)
    else:
        changed = {
            "other scores": lambda self, X: honest(self, X) + 1e-9,
            "new attribute": lambda self, X: self.added_in_this_version_,
            "batch matters": lambda self, X: honest(self, X) + 1e-14 * (len(X) == 1),
        }
        monkeypatch.setattr(kind, "predict_proba", changed[how])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["compiled", "forest"])
def test_a_model_from_another_version_scores_and_is_revised(kind, request, tmp_path):
    path, scores = request.getfixturevalue(kind)
    model = ModelCatalog([path]).model(read_manifest(path).checksum)
    revised = revise_model(path, parse_spec(STRICTER), tmp_path)
    assert model.predict(ROWS).tobytes() == revised.predict(ROWS).tobytes() == scores.tobytes()
    assert list(model.pipeline.classes_) == [0, 1]
    assert read_manifest(tmp_path).libraries["scikit-learn"] == OLD


def test_a_compiled_model_scores_and_is_revised_without_scikit_learn(compiled, tmp_path):
    path, _ = compiled
    (tmp_path / "spec.toml").write_text(STRICTER)
    code = "import sys; sys.modules.update(sklearn=None, joblib=None); from hitherto.cli import main; main()"
    words = ["revise", path, "--spec", tmp_path / "spec.toml", "-o", tmp_path / "new"]
    subprocess.run([sys.executable, "-c", code, *words], check=True)
    assert Model.load(tmp_path / "new").thresholds.review == 0.1


@pytest.mark.parametrize("how", ["moved", "other scores", "new attribute", "batch matters"])
def test_a_step_that_fails_its_probe_rows_names_both_versions(forest, how, monkeypatch):
    path, _ = forest
    break_class(monkeypatch, RandomForestClassifier, how)
    with pytest.raises(InputError, match=f"is here but cannot be opened.*{BOTH_VERSIONS}"):
        ModelCatalog([path]).model(read_manifest(path).checksum)


@pytest.mark.parametrize("how", ["moved", "other scores", "new attribute"])
def test_a_compiled_model_outlives_its_pickle(compiled, how, monkeypatch):
    path, scores = compiled
    break_class(monkeypatch, HistGradientBoostingClassifier, how)
    model = Model.load(path)
    with pytest.raises(InputError, match=f"the pipeline of the model.*{BOTH_VERSIONS}"):
        _ = model.pipeline
    assert np.array_equal(model.predict(ROWS), scores)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda file: file.write_text(json.dumps({"format": 2})), "has format 2"),
        (lambda file: file.write_text(""), "model.json cannot be read"),
        (lambda file: file.unlink(), "model.json cannot be read"),
        (lambda file: edit_manifest(file.parent, lambda m: m["thresholds"].clear()), "fails its checksum"),
        (lambda file: file.with_name("program.bin").write_text(""), "program.bin fails its checksum"),
    ],
)
def test_a_model_that_cannot_be_opened_is_not_called_absent(compiled, damage, reason, tmp_path):
    path, _ = compiled
    library, checksum = ModelCatalog([tmp_path]), read_manifest(path).checksum
    (tmp_path / "notes").mkdir()
    with pytest.raises(InputError, match="is not at --model"):
        library.model(checksum)
    damage(shutil.copytree(path, tmp_path / "broken") / "model.json")
    with pytest.raises(InputError, match=f"broken.*{reason}"):
        library.model(checksum)
    shutil.copytree(path, tmp_path / "whole")
    assert library.model(checksum).path == tmp_path / "whole"
