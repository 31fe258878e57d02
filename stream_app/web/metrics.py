"""The observer's figures in Prometheus's terms, worked out when they are scraped."""

from collections.abc import Callable, Iterator, Mapping
from math import nan
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_app.observe.health import CODES
from stream_app.observe.latency import EDGES_S, Latencies
from stream_app.observe.observer import Observer
from stream_app.observe.watch import Health


def registry_of(observer: Observer, health: Callable[[], Health]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Figures(observer, health))
    ProcessCollector(registry=registry)
    return registry


class _Figures(Collector):
    def __init__(self, observer: Observer, health: Callable[[], Health]) -> None:
        self._observer, self._health = observer, health

    def collect(self) -> Iterator[Metric]:
        seen, health = self._observer, self._health()
        yield GaugeMetricFamily(
            "hitherto_ready", "Whether a transaction sent now would be scored.", health.ready
        )
        codes = {problem.code for problem in health.problems}
        yield _gauge("problem", "Whether the app has this problem.", "code", {c: c in codes for c in CODES})
        lags = {stage: nan if lag is None else lag for stage, lag in health.lags.items()}
        yield _gauge("lag_records", "What waits for a stage, in the whole app.", "stage", lags)
        yield CounterMetricFamily("hitherto_scored", "Scores committed.", sum(seen.decisions.values()))
        yield CounterMetricFamily("hitherto_late", "Scores marked late.", seen.late)
        yield _counter("decisions", "Scores by decision.", "decision", seen.decisions)
        yield _counter("rejects", "Rejects committed.", "reason", seen.rejects)
        yield _counter("passed_over", "Records that were not a stream's.", "stream", seen.passed)
        yield _counter("shadow", "Shadow decisions against live ones.", "outcome", seen.shadow)
        yield _counter("shadow_alerts", "What the shadow does to the alerts.", "change", seen.shadow_alerts)
        yield _counter("checkouts", "Replies to POST /score.", "status", seen.checkouts)
        yield _histogram("latency_seconds", "From a record's timestamp to its commit.", seen.latencies())
        yield _histogram("checkout_seconds", "Time to answer POST /score.", seen.checkout_latencies)

        models = GaugeMetricFamily("hitherto_model_info", "The models being served.", labels=["role", "id"])
        for role, model in {"live": seen.scorer.model, "shadow": seen.scorer.shadow}.items():
            if model:
                models.add_metric([role, model.id], 1)
        yield models

        shifts = seen.tally.shifts() if seen.tally.rows else []
        for name, attribute, text in (
            ("drift_psi", "psi", "Population stability index against training."),
            ("drift_missing_ratio", "missing", "Share of recent values that are missing."),
            ("drift_unseen_ratio", "unseen", "Share of recent values that training did not see."),
            ("drift_alarm", "alarm", "Whether the shift is past its limit."),
        ):
            yield _gauge(name, text, "feature", {shift.name: getattr(shift, attribute) for shift in shifts})


def _counter(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"hitherto_{name}", text, labels=[label]), values)


def _gauge(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"hitherto_{name}", text, labels=[label]), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in values.items():
        family.add_metric([str(key)], float(value))
    return family


def _histogram(name: str, text: str, latencies: Latencies) -> Metric:
    buckets = list(zip(map(floatToGoString, EDGES_S), latencies.counts.cumsum().tolist(), strict=True))
    return HistogramMetricFamily(f"hitherto_{name}", text, buckets, latencies.total_s)
