"""Facts in, named problems out: the one judgement behind `status`, /ready, /metrics and the console."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from stream_app.kafka.reader import describe
from stream_app.observe.flow import Flow, Wait
from stream_app.observe.recent import Recent

STUCK_S = 5
MIN_RECORDS = 10  # fewer say nothing about most of the traffic

Code = Literal[
    "starting",
    "kafka_unreachable",
    "topic_lost",
    "no_worker",
    "rebalancing",
    "backfill_unfinished",
    "open_transaction",
    "registry_unreachable",
    "stalled",
    "mostly_rejected",
    "mostly_late",
    "input_missing",
]
CODES: tuple[Code, ...] = get_args(Code)
ALARMS: tuple[Code, ...] = ("mostly_rejected", "mostly_late", "input_missing")  # about data, not progress


class Problem(Struct):
    code: Code
    message: str
    blocking: bool = True  # a transaction sent now would wait; otherwise a load balancer should go on


class Facts(NamedTuple):
    """Each is left out by whoever cannot know it."""

    flow: Flow | None = None
    recent: Recent | None = None
    silence: str | None = None  # why Kafka cannot be read
    faults: Sequence[str] = ()  # topics that are no longer what the app read or wrote
    starting: Mapping[str, str] | None = None  # this worker's stages, until they all run
    workers: int | None = None  # in the consumer group
    unowned: bool = False  # some stage has no worker


def problems_of(facts: Facts) -> list[Problem]:
    """Causes come before what follows from them."""
    found = [Problem("topic_lost", fault) for fault in facts.faults]
    if facts.silence:
        found.append(Problem("kafka_unreachable", facts.silence))
    if facts.starting is not None:
        doing = ", ".join(f"{stage} is {state}" for stage, state in facts.starting.items())
        found.append(Problem("starting", f"this worker is not serving yet: {doing or 'joining its group'}"))
    if facts.workers == 0:
        found.append(Problem("no_worker", "no worker is running"))
    elif facts.unowned:
        found.append(Problem("rebalancing", "the workers are rebalancing"))
    if facts.flow:
        found += _waiting(facts.flow)
    if facts.recent:
        found += _alarms(facts.recent)
    return found


def _waiting(flow: Flow) -> Iterator[Problem]:
    def stuck(wait: Wait) -> str | None:
        return f"for at least {flow.at - wait.since:.0f} seconds" if flow.at - wait.since >= STUCK_S else None

    if flow.position.backfilling:
        message = "live input is waiting for a backfill to finish; if it was interrupted, run it again"
        yield Problem("backfill_unfinished", message)
    elif flow.position.obstacle:
        yield Problem("registry_unreachable", f"input is waiting: {flow.position.obstacle}")
    elif flow.intake and (long := stuck(flow.intake)):
        yield Problem("stalled", f"{flow.intake.size:,} record(s) wait, and intake has taken none {long}")
    for number, wait in flow.scorers.items():
        if long := stuck(wait):
            message = f"{wait.size:,} journal entries wait for scorer-{number}, which has scored none {long}"
            yield Problem("stalled", f"{message}: it, or a shard that feeds it, is hung or recovering")

    held = {source: wait for source, wait in flow.held.items() if stuck(wait)}
    for source, wait in held.items():
        yield Problem(
            "open_transaction",
            f"a producer's open transaction has held {wait.size:,} record(s) on {describe(source)} "
            f"{stuck(wait)}; that producer must commit or abort it",
            blocking=source in flow.entrances and all(each in held for each in flow.entrances),
        )


def _alarms(recent: Recent) -> Iterator[Problem]:
    for topic, (records, rejects) in recent.inputs.items():
        if _most(rejects.total(), records):
            message = f"{rejects.total()} of the latest {records} records on {topic} were rejected"
            yield Problem("mostly_rejected", f"{message}, most often as {rejects.most_common()[0][0]}", False)
    if recent.strangers >= MIN_RECORDS:
        message = (
            f"the latest {recent.strangers} records on the transactions topic lack what events.where tests"
        )
        yield Problem("input_missing", f"{message}, so all were passed over", False)
    if _most(recent.late, recent.scores):
        message = f"{recent.late} of the latest {recent.scores} scores are marked late and may lack history"
        yield Problem("mostly_late", f"{message}; check the producers' clocks", False)
    for each in recent.presence:
        if each.vanished:
            message = f"{each.name} is missing in {each.rows - each.present} of the latest {each.rows} rows"
            yield Problem("input_missing", f"{message}, against {1 - each.trained:.0%} in training", False)


def _most(part: int, whole: int) -> bool:
    return whole >= MIN_RECORDS and 2 * part > whole
