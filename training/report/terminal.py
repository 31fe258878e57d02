"""The same results as lines of plain text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hitherto.training.report.page import FOLD_KINDS, figure

if TYPE_CHECKING:
    from hitherto.training.audit.run import Audit


def finding_lines(audit: Audit) -> Iterator[str]:
    yield from map(str, audit.findings)
    yield from (f"accepted: {', '.join(found.features)}: {found.message}" for found in audit.accepted)
    if not audit.findings:
        yield f"Audit: no findings on {len(audit.lineage)} inputs."
    elif (without := audit.pr_auc["without_suspects"]) is not None:
        yield (
            f"Without {', '.join(audit.suspects)}, PR-AUC on time folds is {without:.3f} "
            f"instead of {figure(audit.pr_auc['time_ordered'])}."
        )


def audit_lines(audit: Audit) -> Iterator[str]:
    yield from finding_lines(audit)
    yield ""
    yield "PR-AUC on the same validation rows"
    yield from (
        f"  {value:.3f}  {FOLD_KINDS[key]}" for key, value in audit.pr_auc.items() if value is not None
    )
    yield ""
    yield "Inputs: PR-AUC lost when shuffled, and source fields"
    sources = {entry["input"]: entry["sources"] for entry in audit.lineage}
    width = max(map(len, sources))
    for name, loss in audit.importances.items():
        yield f"  {loss:z6.3f}  {name:{width}}  {', '.join(map(_source, sources[name]))}"


def _source(source: dict[str, str | None]) -> str:
    declared = ", ".join(filter(None, (source["written_by"], source["known"])))
    return f"{source['field']} ({declared})" if declared else str(source["field"])


def training_lines(metrics: dict[str, Any]) -> Iterator[str]:
    yield from (f"note: {note}" for note in metrics["notes"])
    yield ""
    for title, part in (("Fitted", metrics["fitted"]), ("Tested", metrics["test"])):
        if part:
            yield "{} on {rows:,} rows ({frauds:,} frauds), {first} to {last}".format(title, **part)
    folds = metrics["time_folds"]
    spread = "" if folds["pr_auc_std"] is None else f" ± {folds['pr_auc_std']:.3f}"
    baseline = f"logistic baseline {folds['logistic_pr_auc']:.3f}"
    yield f"Time folds: PR-AUC {folds['pr_auc']:.3f}{spread} ({baseline})"
    yield from evaluation_lines(metrics)


def evaluation_lines(metrics: dict[str, Any]) -> Iterator[str]:
    shown = metrics["test"] or metrics["validation"]
    yield (
        f"{'Test' if metrics['test'] else 'Validation'}: PR-AUC {shown['pr_auc']:.3f}, "
        f"ROC AUC {shown['roc_auc']:.3f}, precision {shown['daily_review']['precision']:.1%} "
        f"at {shown['daily_review']['capacity']:,} reviews a day"
    )
    for name, point in shown["decisions"].items():
        if point["alert_rate"] is None:
            yield f"  {name} from {point['threshold']:.3g}: not measured; train again for its figures"
            continue
        money = "" if point["money_share"] is None else f", {point['money_share']:.1%} of fraud money"
        yield (
            f"  {name} from {point['threshold']:.3g}: {point['alert_rate']:.2%} of rows, "
            f"precision {figure(point['precision'], '.1%')}, recall {point['recall']:.1%}{money}"
        )
