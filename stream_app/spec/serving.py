"""Whether production can deliver all that a spec's decisions read in files."""

from stream_app.errors import SpecError
from stream_app.spec.spec import Spec
from stream_app.spec.streams import FRAUDS


def require_servable(spec: Spec) -> None:
    """Whatever scores live, or prepares to, calls this first."""
    if problems := unservable(spec):
        raise SpecError(problems[0])


def unservable(spec: Spec) -> list[str]:
    rules = [name for condition in spec.decisions.conditions(spec) for name in condition.expression.names]
    readers = list(dict.fromkeys([*spec.model.inputs, *rules]))
    problems = []
    for field, lineage in spec.lineage.items():
        if lineage.known == "after" and field in spec.fields:
            problems += [
                f"lineage.{field}: this spec cannot go live. {reader!r} reads {field!r}, which is known only "
                "after the decision: files hold it, but a live transaction does not. It has to arrive as a "
                "follow-up, a later fact sent by the transaction's id. Move it from [fields] and [lineage] "
                'to a [followups.NAME] table, give its history stream = "NAME" and no lag, and train again'
                for reader in readers
                if field in _read_from_transactions(spec, reader)
            ][:1]
    reads_reports = any(
        spec.history[name].stream == FRAUDS for name in spec.closure(readers) & {*spec.history}
    )
    reported_at = (spec.stream[FRAUDS].time or spec.events.time).fields[0]
    if reads_reports and reported_at in spec.fields and not spec.events.label_time:
        problems.append(
            f"fields.{reported_at}: this spec cannot go live. A live fraud report takes effect at its "
            f"{reported_at!r}, and in files it does not. Give the field another name, read it through "
            "[input.columns] from another key, and train again"
        )
    return problems


def _read_from_transactions(spec: Spec, name: str) -> set[str]:
    """A fraud report repeats the fields later on, so what history reads from reports can be delivered."""
    if name in spec.expressions:
        reads = spec.expressions[name].names
    elif name in spec.history and spec.history[name].stream == FRAUDS:
        return spec.closure(spec.history[name].lookup)
    else:
        return spec.closure([name])
    return set().union(*(_read_from_transactions(spec, read) for read in reads))
