"""Saving and loading a model."""

import tomllib
from collections.abc import Mapping
from functools import cached_property
from io import BytesIO
from pathlib import Path
from pickle import PicklingError
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_app.batch.columns import Columns
from stream_app.errors import InputError
from stream_app.model import folder
from stream_app.model.drift import PROFILE_ROWS, Profile, profile_of, profiled
from stream_app.model.frame import thin
from stream_app.model.predictor import Predictor, Program
from stream_app.spec import Spec, parse_spec
from stream_app.spec.decisions import TRAINING_KEYS, Decisions


class Thresholds(NamedTuple):
    """The lowest scores that are reviewed and declined. None is never."""

    review: float | None
    decline: float | None

    @property
    def set(self) -> dict[str, float]:
        return {name: at for name, at in self._asdict().items() if at is not None}

    def under(self, decisions: Decisions) -> Thresholds:
        """With those that the spec fixes in place of the chosen ones."""
        return Thresholds(
            self.review if decisions.review is None else decisions.review,
            self.decline if decisions.decline is None else decisions.decline,
        )


class Model:
    """A model folder, checked and held in memory."""

    def __init__(self, path: Path, manifest: folder.ModelManifest, files: dict[str, bytes]) -> None:
        self.path = path
        self.checksum = manifest.checksum
        self.id = manifest.id
        self.metrics = manifest.metrics
        self.spec = parse_spec(files[folder.SPEC].decode())
        self.thresholds = Thresholds(**manifest.thresholds).under(self.spec.decisions)
        self.profile = msgspec.json.decode(files[folder.PROFILE], type=Profile)
        self._manifest, self._pickled = manifest, files[folder.PIPELINE]
        self.predictor = Predictor(folder.unpack(files[folder.PROGRAM], Program), lambda: self._unpickled)
        self.notes = self.predictor.program.notes

    def __repr__(self) -> str:
        return f"<Model {self.id} from {self.path}>"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load a folder that you trust: a pipeline is a pickle, and a checksum only detects accidents."""
        model = cls(Path(path), *folder.read_folder(Path(path)))
        model._check(model.predictor, "the model")
        return model

    @cached_property
    def pipeline(self) -> Any:
        """The fitted scikit-learn pipeline. It is read on demand, since that import takes a second."""
        whole = msgspec.structs.replace(self.predictor.program, width=0, classifier=None, block=0)
        self._check(Predictor(whole, lambda: self._unpickled), "the pipeline of the model")
        return self._unpickled

    @cached_property
    def _unpickled(self) -> Any:
        from stream_app.model.unpickling import unpickle

        return unpickle(self._pickled)

    def _check(self, predictor: Predictor, what: str) -> None:
        """The probe rows decide. Library versions only explain why they fail."""
        changed = folder.changed_libraries(self._manifest) if predictor.delegates else {}
        try:
            if not predictor.agrees():
                problem = "does not give the scores it gave when saved"
            elif changed and predictor is self.predictor and not predictor.ignores_batching():
                problem = "gives a row other scores alone than in a batch"
            else:
                return
        except ImportError as error:
            problem = f"needs code that cannot be imported ({error})"
        except Exception as error:
            problem = f"cannot score its probe rows ({type(error).__name__}: {' '.join(str(error).split())})"
        versions = "".join(
            f"; it was written with {name} {then}, and {now} is installed"
            for name, (then, now) in changed.items()
        )
        pins = "".join(f" {name}=={then}" for name, (then, _) in changed.items())
        remedy = f"train it again, or install{pins}" if changed else "train it again"
        raise InputError(f"{what} {self.path} {problem}{versions}; {remedy}")

    def predict(self, rows: Columns) -> np.ndarray:
        return self.predictor.predict(rows)

    def explain(self, rows: Columns) -> tuple[float, np.ndarray]:
        return self.predictor.explain(rows)


def save_model(
    path: str | Path,
    spec: Spec,
    pipeline: Any,
    thresholds: Thresholds,
    sample: Columns,
    files: folder.OtherFiles | None = None,
    metrics: Mapping[str, Any] | None = None,
) -> Model:
    """Write a model folder. `sample` holds recent rows, typical of the traffic that the model will meet."""
    import joblib

    from stream_app.model.compiler import compile_pipeline, pin_batch_size

    sample = thin({name: sample[name] for name in profiled(spec) if name in sample}, PROFILE_ROWS)
    predictor = pin_batch_size(compile_pipeline(spec, pipeline, sample).program, pipeline)
    pickled = BytesIO()
    try:
        joblib.dump(pipeline, pickled)
    except PicklingError as error:
        raise InputError(f"the pipeline cannot be saved; define its steps in a module: {error}") from None
    contents = {
        folder.PIPELINE: pickled.getvalue(),
        folder.SPEC: spec.text.encode(),
        folder.PROGRAM: folder.pack(predictor.program),
        folder.PROFILE: msgspec.json.encode(profile_of(spec, sample, predictor.predict(sample))),
    }
    chosen = {name: None if x is None else float(x) for name, x in thresholds._asdict().items()}
    folder.write_folder(Path(path), contents, chosen, metrics or {}, files)
    return Model.load(path)


def revise_model(
    source: Path,
    spec: Spec,
    path: Path,
    files: folder.OtherFiles | None = None,
    metrics: Mapping[str, Any] | None = None,
) -> Model:
    """Write a copy of a model with the `[decisions]` and `[descriptions]` of another spec.

    The source's report and metrics describe its own thresholds, so they are not copied.
    """
    manifest, contents = folder.read_folder(source)
    trained = parse_spec(contents[folder.SPEC].decode())
    spec = spec.resolving({s: found for s, found in trained.resolved.items() if s in spec.streams})
    before, after = tomllib.loads(contents[folder.SPEC].decode()), tomllib.loads(spec.text)
    for section in sorted({*before, *after} - {"decisions", "descriptions"}):
        if before.get(section) != after.get(section):
            raise InputError(f"[{section}] differs from the model's, which needs `hitherto train`")
    for key in TRAINING_KEYS:
        if getattr(trained.decisions, key) != getattr(spec.decisions, key):
            raise InputError(f"decisions.{key} is used by `hitherto train`; here, set `review` or `decline`")
    contents[folder.SPEC] = spec.text.encode()
    folder.write_folder(path, contents, manifest.thresholds, metrics or {}, files, manifest.libraries)
    return Model.load(path)
