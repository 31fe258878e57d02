"""Judge live traffic: drift, precision and recall on matured labels, and the shadow model."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import numpy as np

from stream_app.batch.columns import Columns, Text
from stream_app.control.traffic import Score, Traffic
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topics
from stream_app.model import Model
from stream_app.model.drift import MIN_ROWS, Shift, Tally
from stream_app.observe.health import Facts, problems_of
from stream_app.observe.recent import Sampler
from stream_app.protocol.layout import find_layout
from stream_app.spec.sections import TEXT_KINDS

CONFIDENCE_Z = 3


@dataclass(frozen=True)
class Limits:
    psi: float
    drop: float  # the share of a test figure that may be lost
    agreement: float
    kept: float  # the share of live alerts that the shadow must raise too


@dataclass
class Quality:
    """Reviews and declines both count as alerts."""

    rows: int
    frauds: int
    alerts: int
    caught: int
    precision: float | None
    recall: float | None

    @classmethod
    def of(cls, outcomes: Iterable[tuple[str, bool]]) -> Quality:
        counts = Counter((decision != "approve", fraud) for decision, fraud in outcomes)
        caught = counts[True, True]
        frauds, alerts = caught + counts[False, True], caught + counts[True, False]
        return cls(counts.total(), frauds, alerts, caught, _share(caught, alerts), _share(caught, frauds))


@dataclass
class ShadowComparison:
    rows: int
    failed: int
    agreement: float
    shared_alerts: int
    only_live_alerts: int  # also those on which the shadow failed
    only_shadow_alerts: int
    mean_score_gap: float | None


@dataclass
class Monitoring:
    model: str
    rows: int
    drift: list[Shift]
    tested: dict[str, float | None]
    live: Quality | None
    shadow_quality: Quality | None
    shadow: ShadowComparison | None
    alarms: list[str]
    notes: list[str]


async def inspect(
    cluster: Cluster, topics: Topics, model: Model, last: int, wait_us: float | None, limits: Limits
) -> Monitoring:
    layout = await find_layout(cluster, topics)
    topics = layout.topics if layout else topics
    async with Reader(cluster) as reader:
        # The workers' own alarms come first, since a long sample would hide what has only just begun.
        position = await layout.position(reader) if layout else None
        recent = await Sampler(reader, topics).look(position.offsets if position else {}, model)
        alarms = [problem.message for problem in problems_of(Facts(recent=recent))]
        traffic = Traffic(reader, topics, model.spec)
        latest = await traffic.latest(last)
        if not (own := [score for score in latest if score.model == model.id]):
            others = ", ".join(sorted({score.model for score in latest}))
            cause = "; ".join(alarms) or "check --app, and that a worker runs"
            raise InputError(
                f"the latest scores on {topics['scores']} are from model {others}, not from {model.id}"
                if latest
                else f"there are no scores on {topics['scores']}; {cause}"
            )
        matured = None if wait_us is None else await traffic.matured(last, wait_us)
    report = judge(model, own, matured and [pair for pair in matured if pair[0].model == model.id], limits)
    report.alarms[:0] = alarms
    return report


def judge(
    model: Model, latest: list[Score], matured: list[tuple[Score, bool]] | None, limits: Limits
) -> Monitoring:
    tally = Tally(model.profile)
    tally.add(_columns(model, latest))
    drift = [shift for shift in tally.shifts(limits.psi) if shift.rows]
    alarms = [f"{shift.name} has shifted: {shift.why}" for shift in drift if shift.alarm]
    notes = [f"fewer than {MIN_ROWS} scores are too few to show drift"] if len(latest) < MIN_ROWS else []

    tested = {name: model.metrics.get(name) for name in ("precision", "recall")}
    live = shadow_quality = None
    if matured is None:
        notes.append("precision and recall need events.label_delay in the spec, or --mature-after")
    elif not matured:
        notes.append("precision and recall wait for labels: no retained score of this model is old enough")
    elif not any(fraud for _, fraud in matured):
        notes.append("precision and recall need fraud reports, and none matches a matured score")
    else:
        live = Quality.of((score.decision, fraud) for score, fraud in matured)
        if shadowed := [(score.shadow_decision, fraud) for score, fraud in matured if score.shadow_decision]:
            shadow_quality = Quality.of(shadowed)
        for name, trials in ("precision", live.alerts), ("recall", live.frauds):
            if (goal := tested[name]) and trials and _at_most(live.caught, trials) < goal * (1 - limits.drop):
                alarms.append(f"{name} is {live.caught / trials:.1%}, against {goal:.1%} in the test")

    shadow = _compare_shadow(latest)
    if shadow and shadow.rows >= MIN_ROWS and shadow.agreement < limits.agreement:
        alarms.append(f"the shadow model makes the same decision for only {shadow.agreement:.1%} of rows")
    if shadow and shadow.only_live_alerts:
        kept, raised = shadow.shared_alerts, shadow.shared_alerts + shadow.only_live_alerts
        silent = shadow.rows >= MIN_ROWS and not kept + shadow.only_shadow_alerts
        if (0 if silent else _at_most(kept, raised)) < limits.kept:
            alarms.append(f"the shadow model drops {raised - kept:,} of the live model's {raised:,} alerts")
    return Monitoring(model.id, len(latest), drift, tested, live, shadow_quality, shadow, alarms, notes)


def _columns(model: Model, scores: list[Score]) -> Columns:
    columns: Columns = {"score": np.array([score.score for score in scores])}
    for name in model.spec.model.inputs:
        kind = model.spec.kinds[name]
        if kind != "time" and name in scores[0].features:
            values = [score.features.get(name) for score in scores]
            columns[name] = Text.of(values) if kind in TEXT_KINDS else np.array(values, np.float64)
    return columns


def _compare_shadow(scores: list[Score]) -> ShadowComparison | None:
    if not (shadowed := [score for score in scores if score.shadow_score is not msgspec.UNSET]):
        return None
    gaps = [abs(each.score - each.shadow_score) for each in shadowed if isinstance(each.shadow_score, float)]
    pairs = [(each.decision, each.shadow_decision) for each in shadowed if each.shadow_decision]
    shared = sum("approve" not in pair for pair in pairs)
    return ShadowComparison(
        rows=len(shadowed),
        failed=len(shadowed) - len(pairs),
        agreement=sum(live == shadow for live, shadow in pairs) / len(shadowed),
        shared_alerts=shared,
        only_live_alerts=sum(each.decision != "approve" for each in shadowed) - shared,
        only_shadow_alerts=sum(live == "approve" and shadow != "approve" for live, shadow in pairs),
        mean_score_gap=_share(sum(gaps), len(gaps)),
    )


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _at_most(successes: int, trials: int) -> float:
    """The upper end of Wilson's interval, so that a few unlucky cases raise no alarm."""
    square = CONFIDENCE_Z**2
    spread = CONFIDENCE_Z * math.sqrt(successes * (1 - successes / trials) + square / 4)
    return (successes + square / 2 + spread) / (trials + square)
