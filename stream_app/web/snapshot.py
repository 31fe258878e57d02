"""Everything that the console page shows, as plain data."""

import time
from collections.abc import Iterator
from itertools import chain, islice, starmap
from typing import Any

import msgspec

from stream_app.batch.columns import Columns
from stream_app.messages import encode_events
from stream_app.model import Model
from stream_app.model.drift import MIN_ROWS, Tally
from stream_app.observe.latency import Latencies
from stream_app.observe.observer import ALERTS_KEPT, SECONDS_KEPT, Observer
from stream_app.observe.watch import Health
from stream_app.scoring.scorer import DECISION, REASONS, SCORE
from stream_app.scoring.wording import in_words, meaning
from stream_app.spec import TRANSACTIONS, Spec

RECENT_S = 5
SHIFTS_SHOWN = 6
VALUE_CHARACTERS = 80


def snapshot(observer: Observer, health: Health) -> dict[str, Any]:
    model, shadow, tally = observer.scorer.model, observer.scorer.shadow, observer.tally
    now = int(time.time())
    scored = {second.start: second.scored for second in observer.seconds}
    throughput = [scored.get(start, 0) for start in range(now - SECONDS_KEPT + 1, now)]
    recent = Latencies()
    for second in observer.seconds:
        if second.start >= now - RECENT_S:
            recent.merge(second.latencies)
    shifts = sorted(
        tally.shifts() if tally.rows >= MIN_ROWS else [],
        key=lambda s: (s.alarm, s.steady, s.psi),
        reverse=True,
    )
    return {
        "app": observer.app,
        "ready": health.ready,
        "status": health.status,
        "problems": health.problems,
        "stages": observer.stages,
        "model": model.id,
        "shadow": shadow and {"model": shadow.id, **observer.shadow, **observer.shadow_alerts},
        "throughput": throughput,
        "rate": sum(throughput[-RECENT_S:]) / RECENT_S,
        "latency": {"p50": recent.quantile(0.5), "p99": recent.quantile(0.99)},
        "lags": health.lags,
        "decisions": observer.decisions,
        "rejects": observer.rejects,
        "scores": dict(zip(("edges", "trained", "live"), tally.score_histogram(), strict=True)),
        "drift": [
            {"name": s.name, "psi": float(s.psi), "alarm": bool(s.alarm), "why": s.why}
            | {"meaning": meaning(model.spec, s.name)}
            for s in shifts[:SHIFTS_SHOWN]
        ],
        "drift_note": _drift_note(model.spec, tally),
        "alerts": list(islice(chain.from_iterable(starmap(_alerts, observer.alerts)), ALERTS_KEPT)),
    }


def _drift_note(spec: Spec, tally: Tally) -> str | None:
    if tally.rows < MIN_ROWS:
        return f"Too few rows to judge: {tally.rows} of {MIN_ROWS}."
    if tally.lacks_history(spec):
        return "Most keys have no history here, unlike in training. `hitherto backfill` loads it."
    return None


def _alerts(model: Model, rows: Columns) -> Iterator[dict[str, Any]]:
    events = map(msgspec.json.decode, encode_events(model.spec, TRANSACTIONS, rows))
    outcomes = zip(rows[SCORE].tolist(), rows[DECISION].to_list(), rows[REASONS].to_list(), strict=True)
    for event, (score, decision, text) in zip(events, outcomes, strict=True):
        reasons = msgspec.json.decode(text)
        for feature in reasons["features"]:
            feature["words"] = in_words(model, feature["name"], feature["value"])
        fields = {name: _text(value) for name, value in event.items() if value is not None}
        yield {"score": score, "decision": decision, "reasons": reasons, "fields": fields}


def _text(value: object) -> str:
    return (f"{value:.15g}" if isinstance(value, float) else str(value))[:VALUE_CHARACTERS]
