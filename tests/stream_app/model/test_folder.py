import json
import os
import subprocess
import sys

import joblib
import msgspec
import numpy as np
import pytest

from stream_app.errors import InputError
from stream_app.model import Model, folder, model_frame, read_manifest
from stream_app.model.predictor import Program
from tests.stream_app.model.helpers import SPEC, fit, make_rows, save


@pytest.fixture(scope="module")
def pipeline():
    return fit()


@pytest.fixture
def path(tmp_path, pipeline):
    def report(id):
        return {"report.html": id.encode()}

    return save(tmp_path / "model", pipeline, files=report, metrics={"auc": np.float64(0.5)}).path


@pytest.fixture
def no_unpickling(path, monkeypatch):
    monkeypatch.setattr(joblib, "load", lambda *_: pytest.fail("the pipeline was unpickled"))


def edit_manifest(path, change):
    manifest = json.loads((path / "model.json").read_text())
    change(manifest)
    (path / "model.json").write_text(json.dumps(manifest))


def test_a_saved_model_scores_like_its_joblib_file(path):
    model, rows = Model.load(path), make_rows(100, seed=1)
    expected = joblib.load(path / "pipeline.joblib").predict_proba(model_frame(model.spec, rows))[:, 1]
    np.testing.assert_allclose(model.predict(rows), expected, rtol=0, atol=1e-12)
    assert (model.spec.text, model.thresholds, model.metrics) == (SPEC, (0.3, 0.6), {"auc": 0.5})
    assert (path / "report.html").read_text() == model.id
    assert read_manifest(path).checksum == model.checksum


def test_the_id_follows_thresholds_and_rules(path, pipeline):
    same = save(path.with_name("same"), pipeline)
    stricter = save(path.with_name("stricter"), pipeline, thresholds=(0.2, 0.6))
    ruled = save(path.with_name("ruled"), pipeline, SPEC + '[decisions.block]\nbig = "amount > 9"')
    assert Model.load(path).id == same.id
    assert len({same.id, stricter.id, ruled.id}) == 3


@pytest.mark.parametrize("name", [*folder.CHECKED, folder.MANIFEST])
def test_a_truncated_or_absent_file_is_refused(path, name, no_unpickling):
    content = (path / name).read_bytes()
    (path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f"{name}.*train it again"):
        Model.load(path)
    (path / name).unlink()
    with pytest.raises(InputError, match=name):
        Model.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=2, files=[]), "has format 2"),
        (lambda m: m["thresholds"].update(review=0.9), "fails its checksum"),
    ],
)
def test_another_format_or_an_edited_manifest_is_refused(path, change, message, no_unpickling):
    edit_manifest(path, change)
    with pytest.raises(InputError, match=message):
        Model.load(path)


def test_loading_checks_the_compiled_form_against_scikit_learns_answers(path):
    manifest, files = folder.read_folder(path)
    program = folder.unpack(files[folder.PROGRAM], Program)
    wrong = msgspec.structs.replace(program.classifier, baseline=program.classifier.baseline + 1e-9)
    files[folder.PROGRAM] = folder.pack(msgspec.structs.replace(program, classifier=wrong))
    folder.write_folder(path, files, manifest.thresholds, {})
    with pytest.raises(InputError, match="does not give the scores"):
        Model.load(path)


def test_a_failed_save_leaves_the_old_model(path, pipeline, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = Model.load(path).id
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save(path, pipeline, thresholds=(0.1, 0.2))
    assert Model.load(path).id == before
    assert list(path.parent.iterdir()) == [path]


def test_only_a_model_is_replaced(path, pipeline):
    assert save(path, pipeline, thresholds=(0.1, None)).thresholds == (0.1, None)
    with pytest.raises(InputError, match="not a model folder"):
        save(path.parent, pipeline)
    assert list(path.parent.iterdir()) == [path]


def test_scoring_does_not_import_scikit_learn(path):
    code = (
        "import sys; from stream_app.model import Model; from stream_app.scoring.scorer import Scorer;"
        "Scorer(Model.load(sys.argv[1])); sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
