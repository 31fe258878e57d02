"""How each streaming system is installed and started. All read APP.transactions and write APP.scores."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import polars as pl

from benchmarks.formats import WRITERS
from benchmarks.harness import HITHERTO, ROOT, cached, run, scratch
from benchmarks.peers.features import STREAMS
from benchmarks.revisions import Revision
from benchmarks.workloads import WORKLOADS, Workload

JAVA = ROOT / "benchmarks" / "peers" / "java"


class Launch(NamedTuple):
    broker: str
    app: str
    workload: Workload
    state_dir: Path


class Contender(NamedTuple):
    title: str
    command: Callable[[Launch], list[object]]
    tolerance: float = 1e-9  # of features, and of scores unless they come from float32
    scores: str = "float64"  # or "float32", or "none" if only features are checked
    workloads: Collection[str] = WORKLOADS  # those that it implements
    write: Callable[[pl.DataFrame], list[bytes]] | None = None  # its input, if that is not JSON


def hitherto(shards: int = 1) -> Contender:
    def command(launch: Launch) -> list[object]:
        return [*HITHERTO, *_worker(launch, launch.workload.model()), "--shards", shards]

    return Contender("Hitherto", command, tolerance=0)


def framed(name: str, registry: str) -> Contender:
    def command(launch: Launch) -> list[object]:
        return [*hitherto().command(launch), "--schema-registry", registry]

    return Contender(f"Hitherto, {name}", command, tolerance=0, workloads=["drafted"], write=WRITERS[name])


def earlier(revision: Revision) -> Contender:
    """It scores with a model of its own, and may add in another order."""

    def command(launch: Launch) -> list[object]:
        return [*revision.command, *_worker(launch, revision.model(launch.workload))]

    return Contender(revision.title, command, scores="none")


def plain_faust() -> Contender:
    def command(launch: Launch) -> list[object]:
        return [
            sys.executable,
            "-m",
            "benchmarks.peers.plain_faust",
            *_words(launch),
            launch.workload.model(),
        ]

    return Contender("Plain Faust", command, workloads=STREAMS)


def quix(commit_seconds: float = 30, commit_events: int = 0) -> Contender:
    def install(folder: Path) -> None:
        run([sys.executable, "-m", "venv", folder])
        run([folder / "bin" / "pip", "install", "-r", requirements])

    def command(launch: Launch) -> list[object]:
        python = _built("quix", [requirements], install) / "bin" / "python"
        model = _onnx(launch.workload.model())
        return [python, "-m", "benchmarks.peers.quix", *_words(launch), model, commit_seconds, commit_events]

    requirements = ROOT / "benchmarks" / "requirements-quix.txt"
    return Contender("Quix Streams", command, scores="float32", workloads=STREAMS)


def kafka_streams(commit_events: int) -> Contender:
    return _java("Kafka Streams", "streams", "StreamsPeer", commit_events)


def flink(commit_events: int) -> Contender:
    return _java("Flink", "flink", "FlinkPeer", commit_events)


def _java(title: str, name: str, main_class: str, commit_events: int) -> Contender:
    """A peer that is built from its own folder and the features in `common`."""
    pom = JAVA / name / "pom.xml"
    sources = sorted([*JAVA.glob("common/*.java"), *JAVA.glob(f"{name}/*.java")])

    def fetch(folder: Path) -> None:
        folder.mkdir()
        copy = shutil.copy(pom, folder)
        run(["mvn", "-q", "-B", "-f", copy, "dependency:copy-dependencies", f"-DoutputDirectory={folder}"])

    def command(launch: Launch) -> list[object]:
        jars = _built(f"{name}-jars", [pom], fetch) / "*"
        classes = _built(name, [pom, *sources], lambda to: run(["javac", "-cp", jars, "-d", to, *sources]))
        options = ["-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        return ["java", *options, "-cp", f"{classes}:{jars}", main_class, *_words(launch), commit_events]

    return Contender(title, command, scores="none")


def _worker(launch: Launch, model: Path) -> list[object]:
    where = ["--broker", launch.broker, "--app", launch.app, "--state-dir", launch.state_dir]
    return ["worker", "--model", model, *where, "--port", 0]


def _words(launch: Launch) -> list[object]:
    return [launch.broker, launch.app, launch.workload.name, launch.state_dir]


def _built(name: str, sources: list[Path], build: Callable[[Path], object]) -> Path:
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]
    return cached(scratch("peers") / f"{name}-{digest}", build)


def _onnx(model: Path) -> Path:
    """The pipeline's trees. The steps before them pass numbers through, as the check of scores confirms."""

    def export(path: Path) -> None:
        from skl2onnx import to_onnx

        pipeline = joblib.load(model / "pipeline.joblib")
        inputs = [name.rpartition("__")[2] for name in pipeline[:-1].get_feature_names_out()]
        graph = to_onnx(pipeline[-1], np.zeros((1, len(inputs)), np.float32), options={"zipmap": False})
        graph.metadata_props.add(key="inputs", value=" ".join(inputs))
        path.write_bytes(graph.SerializeToString())

    return cached(model / "trees.onnx", export)
