"""The model folder: a manifest, and files that are trusted only if they match it."""

import os
import shutil
from collections.abc import Callable, Mapping
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from io import BytesIO
from pathlib import Path
from platform import python_version
from secrets import token_hex
from typing import Any

import msgspec
import numpy as np

from stream_app.errors import InputError, require_local

FORMAT = 1
MANIFEST = "model.json"
PIPELINE, SPEC, PROGRAM, PROFILE = CHECKED = "pipeline.joblib", "spec.toml", "program.bin", "profile.json"
LIBRARIES = "scikit-learn", "numpy", "scipy", "joblib"  # what a pickled pipeline depends on

OtherFiles = Callable[[str], Mapping[str, bytes]]
"""Given a model's id, the files beside it that scoring does not depend on, such as its report."""


class NoModel(InputError):
    """A path that holds no model, as opposed to one that cannot be read."""


class _Versioned(msgspec.Struct):
    format: int


class ModelManifest(_Versioned):
    checksum: str
    libraries: dict[str, str]
    thresholds: dict[str, float | None]
    metrics: dict[str, Any]
    files: dict[str, str]

    @property
    def id(self) -> str:
        return self.checksum[:12]


def check_destination(path: str | Path) -> None:
    """Refuse a path at which a model cannot be written, or where it would replace something else."""
    require_local(path, "a model folder")
    path = Path(path).resolve()
    if path.exists() and not (path.is_dir() and (_is_model(path) or not any(path.iterdir()))):
        raise InputError(f"{path} exists and is not a model folder; choose another path")
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write a model under {parent}")


def write_folder(
    path: Path,
    files: Mapping[str, bytes],
    thresholds: dict[str, float | None],
    metrics: Mapping[str, Any],
    others: OtherFiles | None = None,
    libraries: dict[str, str] | None = None,
) -> None:
    """Write beside `path` and rename, so that a reader never sees part of a model.

    `libraries` are those that wrote the pipeline, if they are not the installed ones.
    """
    check_destination(path)
    path = path.resolve()
    digests = {name: sha256(files[name]).hexdigest() for name in CHECKED}
    libraries = libraries or {"python": python_version()} | {
        name: version(name) for name in ("hitherto", *LIBRARIES)
    }
    manifest = ModelManifest(
        FORMAT, _checksum(digests, thresholds), libraries, thresholds, dict(metrics), digests
    )
    text = msgspec.json.format(msgspec.json.encode(manifest, enc_hook=lambda value: value.tolist())) + b"\n"
    files = {**(others(manifest.id) if others else {}), **files, MANIFEST: text}
    new, old = (path.with_name(f".{path.name}.{token_hex(4)}") for _ in range(2))
    try:
        new.mkdir(parents=True)
        for name, content in files.items():
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            path.rename(old)
        new.rename(path)
    except OSError as error:
        raise InputError(f"cannot write the model to {path}: {error.strerror}") from None
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in new, old:
            shutil.rmtree(leftover, ignore_errors=True)


def read_manifest(path: Path) -> ModelManifest:
    require_local(path, "a model folder")
    text = _read(path, MANIFEST)
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            raise InputError(
                f"the model {path} has format {found}, and this version reads {FORMAT}; train it again"
            )
        manifest = msgspec.json.decode(text, type=ModelManifest)
    except msgspec.DecodeError as error:
        raise _damaged(path, f"{MANIFEST} cannot be read ({error})") from None
    if _checksum(manifest.files, manifest.thresholds) != manifest.checksum:
        raise _damaged(path, f"{MANIFEST} fails its checksum")
    return manifest


def read_folder(path: Path) -> tuple[ModelManifest, dict[str, bytes]]:
    """The manifest and the files that it vouches for. Nothing is unpickled here."""
    manifest = read_manifest(path)
    files = {name: _read(path, name) for name in CHECKED}
    for name, content in files.items():
        if sha256(content).hexdigest() != manifest.files.get(name):
            advice = " (to change rules, give a copy of it to `hitherto revise`)" if name == SPEC else ""
            raise _damaged(path, f"{name} fails its checksum, so it was truncated or edited{advice}")
    return manifest, files


def changed_libraries(manifest: ModelManifest) -> dict[str, tuple[str, str]]:
    """The version that wrote the pipeline and the installed one, for each library in which they differ."""
    versions = {name: (x, _installed(name)) for name, x in manifest.libraries.items() if name in LIBRARIES}
    return {name: (then, now) for name, (then, now) in versions.items() if then != now}


def other_files(path: Path) -> dict[str, bytes]:
    """The report, and whatever else scoring does not depend on."""
    names = {file.name for file in path.iterdir() if file.is_file()} - {MANIFEST, *CHECKED}
    return {name: _read(path, name) for name in names}


def pack(value: msgspec.Struct) -> bytes:
    """MessagePack, with arrays in NumPy's own format."""

    def save(array: np.ndarray) -> bytes:
        buffer = BytesIO()
        np.save(buffer, array, allow_pickle=False)
        return buffer.getvalue()

    return msgspec.msgpack.encode(value, enc_hook=save)


def unpack[T](content: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(content, type=kind, dec_hook=lambda _, saved: np.load(BytesIO(saved)))


def _installed(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "none"


def _is_model(path: Path) -> bool:
    return (path / MANIFEST).is_file() and (path / SPEC).is_file()


def _checksum(digests: dict[str, str], thresholds: dict[str, float | None]) -> str:
    return sha256(msgspec.json.encode([digests, thresholds], order="sorted")).hexdigest()


def _read(path: Path, name: str) -> bytes:
    try:
        return (path / name).read_bytes()
    except PermissionError:
        raise InputError(f"this user may not read {path / name}; change its permissions") from None
    except OSError as error:
        if not any(os.path.exists(path / part) for part in (MANIFEST, PROGRAM, PIPELINE)):
            raise NoModel(
                f"{path} is not a model folder: it has no {MANIFEST}; `hitherto train` writes one"
            ) from None
        raise _damaged(path, f"{name} cannot be read ({error.strerror})") from None


def _damaged(path: Path, why: str) -> InputError:
    return InputError(f"the model {path} is damaged: {why}; copy it again, or train it again")
