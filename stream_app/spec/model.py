"""The `[model]`, `[lineage]` and `[audit]` sections."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from stream_app.errors import SpecError
from stream_app.spec.sections import TEXT_KINDS, Duration

if TYPE_CHECKING:
    from stream_app.spec.spec import Spec

Setting = bool | int | float | str


class Treatment(Struct, forbid_unknown_fields=True):
    """One `[model.columns.NAME]` table. What it leaves out follows from the input's type and values."""

    log: bool | None = None
    impute: bool | None = None
    scale: Literal["robust", "standard", "none"] | None = None
    encode: Literal["onehot", "target", "hash", "tfidf"] | None = None
    width: Annotated[int, Meta(ge=2, le=1024)] | None = None


class ModelSection(Struct, forbid_unknown_fields=True):
    inputs: list[str] = []
    classifier: Literal["boosting", "logistic"] = "boosting"
    params: dict[str, Setting] = {}
    columns: dict[str, Treatment] = {}
    select: Annotated[int, Meta(ge=1)] | None = None
    search: Annotated[int, Meta(ge=0, le=100)] = 0
    search_space: dict[str, Annotated[list[Setting], Meta(min_length=1)]] = {}
    amount: str | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    def check(self, spec: Spec) -> None:
        for position, name in enumerate(self.inputs):
            spec.require(name, "model.inputs")
            if name in self.inputs[:position]:
                raise SpecError(f"model.inputs: {name!r} is listed twice")
        for name, treatment in self.columns.items():
            spec.require(name, "model.columns", self.inputs)
            is_text = spec.kinds[name] in TEXT_KINDS
            for key in ("log", "impute", "scale") if is_text else ("encode", "width"):
                if getattr(treatment, key) is not None:
                    raise SpecError(f"model.columns.{name}.{key}: does not apply to a {spec.kinds[name]}")
        if self.search_space and not self.search:
            raise SpecError("model.search_space: also set model.search, the number of candidates to try")
        numbers = [name for name, kind in spec.kinds.items() if kind == "number"]
        if self.amount is None:
            self.amount = next((name for name in numbers if name.lower() == "amount"), None)
        else:
            spec.require(self.amount, "model.amount", numbers)


class Lineage(Struct, forbid_unknown_fields=True):
    """One `[lineage.FIELD]` table: who writes the field, and whether before or after the decision."""

    written_by: str | None = None
    known: Literal["before", "after"] = "before"
    delay: Duration | None = None

    def check(self, spec: Spec, name: str) -> None:
        spec.require(name, "lineage", [*spec.fields, *spec.joins])
        if self.known == "before":
            if self.delay:
                raise SpecError(f'lineage.{name}.delay: goes with known = "after"')
            return
        for chosen in spec.model.inputs:
            if path := self._too_early(spec, name, chosen):
                through = f" (through {' <- '.join(path)})" if len(path) > 1 else ""
                advice = "remove the input"
                if any(step in spec.history for step in path):
                    advice += f", or set lineage.{name}.delay and give the history at least that lag"
                raise SpecError(
                    f"model.inputs: {chosen!r} reads {name!r}{through}, "
                    f"which is known only after the decision; {advice}"
                )

    def _too_early(self, spec: Spec, field: str, start: str) -> list[str]:
        """A chain of features from `start` that reads the field before it is written, or an empty list."""
        paths, seen = [[start]], {start}
        for path in paths:
            name = path[-1]
            if name == field:
                return path
            if name in spec.expressions:
                reads = set(spec.expressions[name].names)
            elif feature := spec.history.get(name):
                # Old enough events have the field by now, but the key is looked up from the current one.
                settled = self.delay is not None and feature.lag.us >= self.delay.us
                reads = set(feature.lookup) if settled else spec.sources(name)
            else:
                reads = spec.sources(name)
            paths += [[*path, read] for read in sorted(reads - seen)]
            seen |= reads
        return []


class AuditSection(Struct, forbid_unknown_fields=True):
    accept: list[str] = []
    account: str | None = None

    def check(self, spec: Spec) -> None:
        for name in self.accept:
            spec.require(name, "audit.accept")
        if self.account is None:
            self.account = next(iter(account_fields(spec)), None)
        else:
            spec.require(self.account, "audit.account", account_fields(spec))


def account_fields(spec: Spec) -> list[str]:
    """The id fields that several transactions can share, those that key history first."""
    keys = [name for feature in spec.history.values() for name in feature.key]
    names = dict.fromkeys([*keys, *spec.fields])
    return [name for name in names if spec.kinds[name] == "id" and name != spec.events.id]
