"""Everything that the console page shows, as plain data."""

import time
from typing import Any

import msgspec

from stream_app.batch.columns import Columns, concat, take
from stream_app.messages import encode_events
from stream_app.observe.latency import Latencies
from stream_app.observe.observer import ALERTS_KEPT, SECONDS_KEPT, Observer
from stream_app.observe.watch import Health
from stream_app.scoring.scorer import DECISION, REASONS, SCORE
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
        tally.shifts() if tally.rows else [], key=lambda s: (s.alarm, s.steady, s.psi), reverse=True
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
            for s in shifts[:SHIFTS_SHOWN]
        ],
        "alerts": _alerts(model.spec, take(concat(observer.alerts), slice(ALERTS_KEPT))),
    }


def _alerts(spec: Spec, rows: Columns) -> list[dict[str, Any]]:
    if not rows:
        return []
    events = map(msgspec.json.decode, encode_events(spec, TRANSACTIONS, rows))
    return [
        {
            "score": score,
            "decision": decision,
            "reasons": reasons and msgspec.Raw(reasons),
            "fields": {name: _text(value) for name, value in event.items() if value is not None},
        }
        for event, score, decision, reasons in zip(
            events, rows[SCORE].tolist(), rows[DECISION].to_list(), rows[REASONS].to_list(), strict=True
        )
    ]


def _text(value: object) -> str:
    return (f"{value:.15g}" if isinstance(value, float) else str(value))[:VALUE_CHARACTERS]
