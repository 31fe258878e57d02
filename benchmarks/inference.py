"""The compiled model against scikit-learn and ONNX Runtime, on one thread.

Needs `pip install onnx onnxruntime`.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import onnxruntime
import polars as pl
from onnx import TensorProto, helper
from threadpoolctl import threadpool_limits

import hitherto
from benchmarks.harness import HITHERTO, note, print_table, require, run
from hitherto.training.pipeline import Recipe
from hitherto.training.replay import read_events, replay
from stream_app.batch.columns import Columns, concat, length, take
from stream_app.engine import Engine, History, Sequencer, derive
from stream_app.messages import Decoder, encode_scores
from stream_app.model import Model, Thresholds, model_frame, save_model
from stream_app.observe.observer import Observer
from stream_app.scoring.scorer import Scorer
from stream_app.spec import Spec

BATCH_ROWS = 10_000


def best(contenders: list[Callable[[], object]], repeats: int) -> list[float]:
    """The least CPU seconds of each. They take turns, so that a noisy moment hurts them alike."""
    times = np.empty((repeats, len(contenders)))
    for repeat, position in np.ndindex(times.shape):
        start = time.process_time()
        contenders[position]()
        times[repeat, position] = time.process_time() - start
    return times.min(axis=0).tolist()


def onnx_session(classifier: Any) -> onnxruntime.InferenceSession:
    """The same trees as an ONNX TreeEnsembleRegressor, in float32: ONNX Runtime's fastest form."""
    trees = [tree.nodes for (tree,) in classifier._predictors]
    nodes = np.concatenate(trees)
    tree_ids = np.repeat(np.arange(len(trees)), [len(tree) for tree in trees])
    node_ids = np.concatenate([np.arange(len(tree)) for tree in trees])
    leaves = nodes["is_leaf"] == 1
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["raw"],
        domain="ai.onnx.ml",
        n_targets=1,
        base_values=[classifier._baseline_prediction.item()],
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_featureids=nodes["feature_idx"].tolist(),
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in leaves],
        nodes_values=nodes["num_threshold"].tolist(),
        nodes_truenodeids=nodes["left"].tolist(),
        nodes_falsenodeids=nodes["right"].tolist(),
        nodes_missing_value_tracks_true=nodes["missing_go_to_left"].tolist(),
        target_treeids=tree_ids[leaves].tolist(),
        target_nodeids=node_ids[leaves].tolist(),
        target_ids=[0] * int(leaves.sum()),
        target_weights=nodes["value"][leaves].tolist(),
    )
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, classifier.n_features_in_])
    raw = helper.make_tensor_value_info("raw", TensorProto.FLOAT, [None, 1])
    graph = helper.make_graph([ensemble], "trees", [given], [raw])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("ai.onnx.ml", 3)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def compared(work: str, peer: str, seconds: list[float], rows: int, target: int) -> list[object]:
    theirs, ours = (1e6 * each / rows for each in seconds)
    return [work, peer, theirs, ours, theirs / ours, target]


def pipeline_row(model: Model, rows: Columns, repeats: int) -> list[object]:
    frame = model_frame(model.spec, rows)
    error = np.abs(model.pipeline.predict_proba(frame)[:, 1] - model.predict(rows)).max()
    require(error <= 1e-12 and not model.notes, f"the compiled model is off by {error}; {model.notes}")
    # A new batch each time, since strings keep their keys once those are worked out.
    contenders = [lambda: model.pipeline.predict_proba(frame), lambda: model.predict(take(rows, slice(None)))]
    return compared(
        f"Pipeline, {length(rows):,} rows", "scikit-learn", best(contenders, repeats), length(rows), 5
    )


def trees_row(model: Model, rows: Columns, repeats: int) -> list[object]:
    matrix, trees = model.predictor.prepare(rows), model.predictor.program.classifier
    session, feed = onnx_session(model.pipeline[-1]), {"x": np.ascontiguousarray(matrix.T, np.float32)}
    same = np.isclose(session.run(None, feed)[0][:, 0], trees.raw(matrix), atol=1e-4).mean()
    require(same > 0.99, f"ONNX Runtime agrees on only {same:.1%} of rows")  # float32 crosses a few splits
    seconds = best([lambda: session.run(None, feed), lambda: trees.raw(matrix)], repeats)
    return compared(f"Trees, {length(rows):,} rows", "ONNX Runtime", seconds, length(rows), 2)


def one_event_row(
    model: Model, past: pl.DataFrame, new: pl.DataFrame, rows: Columns, repeats: int
) -> list[object]:
    per_turn = 100
    events, frame = iter(new.to_dicts()), model_frame(model.spec, rows)
    singles = iter(frame.iter_slices(1))
    theirs: list[float] = []
    ours: list[float] = []
    with hitherto.Stream(model) as stream:
        stream.backfill(past)
        contenders = [
            lambda: theirs.extend(model.pipeline.predict_proba(next(singles))[0, 1] for _ in range(per_turn)),
            lambda: ours.extend(stream.score(next(events))["score"] for _ in range(per_turn)),
        ]
        seconds = best(contenders, repeats)
    require(np.allclose(theirs, ours, rtol=0, atol=1e-12), "single events got other scores")
    return compared("One event, ours with features", "scikit-learn", seconds, per_turn, 15)


def one_event_profile(model: Model, past: pl.DataFrame, new: pl.DataFrame) -> list[float]:
    """The median µs of each stage that one event passes through."""
    spec, scorer = model.spec, Scorer(model)
    decoder, sequencer, history = Decoder(spec), Sequencer(spec), History(spec)
    for batch in read_events(past, spec):
        history.advance(sequencer.admit(batch)[0])
    stages: list[Callable[[Any], Any]] = [
        lambda event: decoder.from_dicts([event]).batch,
        lambda batch: (admitted := sequencer.admit(batch)[0], history.advance(admitted)),
        lambda both: derive(spec, *both),
        scorer.score,
        lambda scored: msgspec.json.decode(encode_scores(spec, model.id, scored)[0]),
    ]
    times = []
    for value in new.head(1000).to_dicts():
        for stage in stages:
            start = time.perf_counter()
            value = stage(value)
            times.append(1e6 * (time.perf_counter() - start))
    return np.median(np.reshape(times, (-1, len(stages))), axis=0).tolist()


def decision_costs(model: Model, past: pl.DataFrame, new: pl.DataFrame, repeats: int) -> list[object]:
    """JSON to JSON without Kafka, so the share is higher than in a worker, which has more else to do."""
    spec, scorer = model.spec, Scorer(model)
    payloads = new.write_ndjson().encode().splitlines()
    decoder, observer = Decoder(spec), Observer("benchmark", scorer)
    history, alerts = list(read_events(past, spec)), []

    def decide(rows: Columns) -> Columns:
        scored = scorer.score(rows)
        observer.scored(scored)
        alerts.append(scored["score"] >= model.thresholds.review)
        return scored

    def drain(score: Callable[[Columns], Columns]) -> float:
        engine = Engine(spec)
        for batch in history:
            engine.process(batch)
        start = time.process_time()
        for first in range(0, len(payloads), BATCH_ROWS):
            rows, _ = engine.process(decoder.decode(payloads[first : first + BATCH_ROWS]).batch)
            encode_scores(spec, model.id, score(rows))
        return 1e6 * (time.process_time() - start) / len(payloads)

    turns = [
        (drain(lambda rows: rows | {"score": model.predict(rows)}), drain(decide)) for _ in range(repeats)
    ]
    bare, full = np.min(turns, axis=0).tolist()
    return [f"{np.concatenate(alerts).mean():.1%}", bare, full, f"{1 - bare / full:.1%}"]


def fitted(folder: Path, spec: Spec, past: Columns, new: Columns) -> Model:
    """The default pipeline, with a review threshold that 1% of the new rows reach."""
    pipeline = Recipe.of(spec).fit(past)
    review = np.quantile(pipeline.predict_proba(model_frame(spec, new))[:, 1], 0.99)
    return save_model(folder, spec, pipeline, Thresholds(review, None), new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="simulated; the first half is fitted on")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--specs", nargs="+", default=["paysim", "paysim-preauth"])
    options = parser.parse_args()
    payments, half = hitherto.simulate(options.rows, 0), options.rows // 2
    speeds, profiles, costs, starts = [], [], [], []
    for name in options.specs:
        note(f"measuring {name}")
        spec = hitherto.load_spec(name)
        past, new = payments[:half], payments[half:].select(list(spec.fields))
        rows = concat(replay(payments, spec))
        batch = take(rows, slice(half, half + BATCH_ROWS))
        with TemporaryDirectory() as scratch, threadpool_limits(1):
            folder = Path(scratch)
            model = fitted(folder / "model", spec, take(rows, slice(half)), take(rows, slice(half, None)))
            speeds += [
                [name, *pipeline_row(model, batch, options.repeats)],
                [name, *trees_row(model, batch, options.repeats)],
                [name, *one_event_row(model, past, new, batch, options.repeats)],
            ]
            profiles.append([name, *one_event_profile(model, past, new)])
            costs.append([name, *decision_costs(model, past, new, options.repeats)])
            new.head(1000).write_csv(folder / "small.csv")
            command = [
                *HITHERTO,
                "score",
                folder / "small.csv",
                "--model",
                model.path,
                "-o",
                folder / "out.csv",
            ]
            run(command)
            starts.append([name, run(command).wall, run([*HITHERTO, "--help"]).wall])
    print_table(
        "Inference, CPU µs per row", ["Spec", "Work", "Peer", "Peer's", "Ours", "Times", "Target"], speeds
    )
    print_table(
        "Where one event's µs go", ["Spec", "Decode", "History", "Derived", "Scorer", "Result"], profiles
    )
    header = ["Spec", "Alerts", "Score alone", "With decisions, reasons and metrics", "Throughput lost"]
    print_table("JSON to JSON in one process, CPU µs per event (target: under 20% lost)", header, costs)
    print_table("Whole process, seconds", ["Spec", "Second `score` of 1,000 rows", "`--help`"], starts)


if __name__ == "__main__":
    main()
