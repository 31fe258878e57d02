"""A whole spec, with its names resolved and checked against each other."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np
from msgspec import Struct, field

from stream_app.batch.columns import LATE, Numbers
from stream_app.errors import SpecError, nearest
from stream_app.spec.decisions import Decisions
from stream_app.spec.expressions import Derivation, Expression
from stream_app.spec.input import Input
from stream_app.spec.model import AuditSection, Lineage, ModelSection
from stream_app.spec.resolved import Resolved, with_resolved
from stream_app.spec.sections import TEXT_KINDS, Events, Feature, Field, Reference, Time, as_tuple

TRANSACTIONS, FRAUDS = "transactions", "frauds"
REPORTED_AT = "reported_at"
MAX_FEATURES = 1000
RESERVED = (LATE, "score", "decision", "reasons", "shadow_score", "shadow_decision")
_NUMERIC_AGGREGATIONS = ("sum", "mean", "std", "min", "max")


class Document(Struct, forbid_unknown_fields=True):
    """The TOML file as written."""

    events: Events
    fields: dict[str, Field]
    version: int = 1
    input: Input = field(default_factory=Input)
    reference: dict[str, Reference] = {}
    history: dict[str, Feature] = {}
    derived: dict[str, str] = {}
    model: ModelSection = field(default_factory=ModelSection)
    lineage: dict[str, Lineage] = {}
    audit: AuditSection = field(default_factory=AuditSection)
    decisions: Decisions = field(default_factory=Decisions)
    resolved: dict[str, Resolved] = {}


class Spec:
    def __init__(self, document: Document, text: str) -> None:
        self.text, self.resolved = text, document.resolved
        self.events, self.input, self.model = document.events, document.input, document.model
        self.lineage, self.audit, self.decisions = document.lineage, document.audit, document.decisions
        self.reference, self.history, self.derived = document.reference, document.history, document.derived
        self.streams = (TRANSACTIONS, FRAUDS, *self.reference)
        self.fields = self._declared_fields(document.fields)
        self.joins = self._joins()
        self.prior_features = self.joins | self.history  # those that History computes
        self.features = [*self.joins, *self.history, *self.derived]
        self._check_names()

        self.kinds: dict[str, str] = {name: declared.kind for name, declared in self.fields.items()}
        self.expressions: dict[str, Expression] = {}  # derived features, each after those that it reads
        self.filters: dict[str, Expression] = {}  # by the text of `where`
        self._resolve()
        self.kinds = {name: self.kinds[name] for name in [*self.fields, *self.features]} | {LATE: "bool"}
        self.derivation = self.derivation_of(self.expressions)

        for section in (self.input, self.model, self.audit, self.decisions):
            section.check(self)
        for name, lineage in self.lineage.items():
            lineage.check(self, name)
        for stream in self.resolved:
            self.require(stream, "resolved", [TRANSACTIONS, *self.reference])

    def resolved_for(self, stream: str) -> Resolved:
        """A fraud report is spelled as its transaction is."""
        return self.resolved.get(TRANSACTIONS if stream == FRAUDS else stream) or Resolved()

    def resolving(self, resolved: Mapping[str, Resolved]) -> Spec:
        """This spec, comments and all, with those of these findings on which it is silent."""
        from stream_app.spec.loading import parse_spec

        both = {**self.resolved, **{s: found | self.resolved_for(s) for s, found in resolved.items()}}
        return self if both == self.resolved else parse_spec(with_resolved(self.text, both))

    def schema(self, stream: str) -> dict[str, Field]:
        """The columns that a stream's events carry, besides their times."""
        if stream not in self.reference:
            return self.fields
        table = self.reference[stream]
        return dict.fromkeys(as_tuple(table.by), Field("id")) | table.fields

    def time_of(self, stream: str) -> Time:
        table = self.reference.get(stream)
        return table.time if table and table.time else self.events.time

    def report_time(self, times: Numbers, known: Numbers | None = None) -> Numbers:
        """When fraud reports take effect: at `known`, else after the label delay, else NaN.

        It is always after the transaction itself, which therefore cannot see its own report in any order.
        """
        delay = self.events.label_delay
        assumed = times + (delay.us if delay else np.nan)
        return np.maximum(assumed if known is None else np.where(np.isnan(known), assumed, known), times + 1)

    def derivation_of(self, names: Container[str]) -> Derivation:
        """What computes the derived features among these names, which must include all that they read."""
        return Derivation({name: derived for name, derived in self.expressions.items() if name in names})

    def sources(self, name: str) -> set[str]:
        """The transaction and reference fields that a feature is computed from."""
        return self.closure([name]) & {*self.fields, *self.joins}

    def closure(self, names: Iterable[str]) -> set[str]:
        """These names, and every field and feature that they read, directly or not."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._needs.get(name, ())
        return found

    @property
    def history_definitions(self) -> dict[str, str]:
        """Everything that stored state depends on, in a canonical form."""
        events = self.events
        definitions = {
            "events.id": f"{events.id} {events.repeat_horizon}" if events.id else "",
            "events.time": json.dumps([events.time.fields, events.time.unit and events.time.unit.us]),
            "events.lateness": f"{events.lateness.us} {events.max_delay.us}",
        }
        for name, feature in self.prior_features.items():
            where = feature.where and self.filters[feature.where].canonical
            inputs = sorted(self.closure(self._needs[name]))
            definitions[name] = json.dumps(
                [
                    [feature.stream, feature.agg, feature.key, feature.lookup, feature.of, where],
                    [feature.window and feature.window.us, feature.lag.us, feature.ties],
                    [self._describe(needed) for needed in inputs],
                ]
            )
        return definitions

    def require(self, name: str, key: str, choices: Iterable[str] | None = None) -> None:
        """Refuse a name that is not among the choices: by default, the fields and features."""
        choices = [*self.fields, *self.features, LATE] if choices is None else list(choices)
        if name in choices:
            return
        if name == self.events.label:
            raise SpecError(f"{key}: {name!r} is the label, which reaches features only as fraud reports")
        raise SpecError(f"{key}: {name!r} is not declared; {nearest(name, choices)}")

    def expression(self, text: str, key: str, extra: Mapping[str, str] | None = None) -> Expression:
        """Compile SQL over the fields and features, naming the spec key in any error."""
        kinds = {**self.kinds, **(extra or {})}
        for name in self._names_in(text, key):
            self.require(name, key, [*self.fields, *self.features, *kinds])
        keys = {name for name, kind in kinds.items() if kind in ("id", "category")} - self.derived.keys()
        try:
            return Expression(text, kinds, self.events.zone or "UTC", keys)
        except SpecError as error:
            raise SpecError(f"{key}: {error}") from None

    def _describe(self, name: str) -> list[object]:
        if name in self.expressions:
            return [name, self.expressions[name].canonical]
        return [name, self.kinds[name] in TEXT_KINDS, self.fields[name].optional]

    def _declared_fields(self, declared: dict[str, Field]) -> dict[str, Field]:
        events = self.events
        implied = {events.id: Field("id")} if events.id else {}
        if len(events.time.fields) == 1:
            implied[events.time.fields[0]] = Field("number" if events.time.unit else "time")
        fields = {name: kind for name, kind in implied.items() if name not in declared} | declared
        if events.id and (fields[events.id].kind not in TEXT_KINDS or fields[events.id].optional):
            raise SpecError(f'events.id: declare {events.id!r} as "id"; every event needs one')
        for name in (events.label, *(events.label_time.fields if events.label_time else ())):
            if name in fields:
                raise SpecError(f"fields.{name}: the label and its time are not fields; remove this line")
        return fields

    def _joins(self) -> dict[str, Feature]:
        """Each reference field as the history feature that it amounts to: the last value under a key."""
        joins: dict[str, Feature] = {}
        for stream, table in self.reference.items():
            if stream in (TRANSACTIONS, FRAUDS) or not re.fullmatch(r"[A-Za-z0-9_-]+", stream):
                raise SpecError(f"reference.{stream}: choose another name, of letters, digits, _ and -")
            for name in table.fields:
                if name in joins:
                    raise SpecError(f"reference.{stream}.fields.{name}: the name is used twice")
                joins[name] = Feature(table.by, "last", name, match=table.match, stream=stream)  # type: ignore[arg-type]
        return joins

    def _check_names(self) -> None:
        if len(self.fields) + len(self.features) > MAX_FEATURES:
            raise SpecError(f"a spec may declare at most {MAX_FEATURES} fields and features")
        taken = {*RESERVED, self.events.label}
        for name in [*self.fields, *self.features]:
            if name in taken or name.startswith("_"):
                raise SpecError(
                    f"{self._key(name)}: the name is already in use or reserved "
                    f"({', '.join(RESERVED)}, and names that start with _); choose another"
                )
            taken.add(name)

    def _key(self, name: str) -> str:
        section = "derived" if name in self.derived else "history" if name in self.history else "fields"
        stream = self.joins[name].stream if name in self.joins and section == "fields" else None
        return f"reference.{stream}.fields.{name}" if stream else f"{section}.{name}"

    def _names_in(self, text: str, key: str) -> list[str]:
        try:
            return Expression.names_in(text)
        except SpecError as error:
            raise SpecError(f"{key}: {error}") from None

    def _resolve(self) -> None:
        """Give every feature its kind, after the features that it reads."""
        self._needs = {name: self._names_in(text, self._key(name)) for name, text in self.derived.items()}
        for name, feature in self.history.items():
            filtered = self._names_in(feature.where, f"history.{name}.where") if feature.where else []
            self._needs[name] = [*feature.key, *feature.lookup, *as_tuple(feature.of), *filtered]
        self._needs |= {name: list(feature.lookup) for name, feature in self.joins.items()}
        for name, needs in self._needs.items():
            for needed in needs:
                self.require(needed, self._key(name), [*self.fields, *self.features])
        try:
            order = list(TopologicalSorter(self._needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            raise SpecError(f"{self._key(cycle[0])}: depends on itself ({' <- '.join(cycle)})") from None
        for name in order:
            if name in self.derived:
                self.expressions[name] = self.expression(self.derived[name], self._key(name))
                self.kinds[name] = self.expressions[name].kind
            elif name not in self.fields:
                self.kinds[name] = self._stateful_kind(name)

    def _stateful_kind(self, name: str) -> str:
        key = self._key(name)
        feature = self.joins.get(name) or self.history[name]
        for needed in self.closure(self._needs[name]) & {*self.history, *self.joins}:
            raise SpecError(f"{key}: reads {needed!r}; history is built from an event's own fields alone")
        if name in self.joins:
            for column in (*feature.key, *feature.lookup):
                if self.kinds.get(column, "id") not in TEXT_KINDS or column in self.joins:
                    raise SpecError(f'{key}: its key {column!r} must be declared as "id"')
            return self.reference[feature.stream].fields[name].kind
        if feature.stream == FRAUDS and not (self.events.label_delay or self.events.label_time):
            raise SpecError(
                f"{key}: set events.label_delay or events.label_time to say when frauds are known"
            )
        for by, match in zip(feature.key, feature.lookup, strict=True):
            if (self.kinds[by] in TEXT_KINDS) != (self.kinds[match] in TEXT_KINDS):
                raise SpecError(f"{key}.match: {match!r} can never equal {by!r}, as only one is text")
        if feature.where:
            self.filters[feature.where] = self.expression(feature.where, f"{key}.where")
            if self.filters[feature.where].kind != "bool":
                raise SpecError(f"{key}.where: expected a condition, such as \"channel = 'web'\"")
        of = self.kinds[feature.of] if feature.of else "number"
        if feature.agg in _NUMERIC_AGGREGATIONS and of in TEXT_KINDS:
            raise SpecError(f"{key}.of: {feature.agg} needs a number, and {feature.of!r} is {of}")
        kind = of if feature.agg == "last" or (feature.agg in ("min", "max") and of == "time") else "number"
        if feature.default is not None and isinstance(feature.default, str) != (kind in TEXT_KINDS):
            raise SpecError(f"{key}.default: expected {'text' if kind in TEXT_KINDS else 'a number'}")
        return kind
