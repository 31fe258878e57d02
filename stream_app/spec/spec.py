"""A whole spec, with its names resolved and checked against each other."""

import json
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np
from msgspec import Struct, field

from stream_app.batch.columns import LATE, Numbers
from stream_app.errors import SpecError, nearest
from stream_app.spec.decisions import Decisions
from stream_app.spec.expressions import Derivation, Expression
from stream_app.spec.history import history_kind, joined_kind
from stream_app.spec.input import Input
from stream_app.spec.model import AuditSection, Lineage, ModelSection
from stream_app.spec.resolved import Resolved, with_resolved
from stream_app.spec.sections import (
    TEXT_KINDS,
    Events,
    Feature,
    Field,
    FollowUp,
    OtherEvents,
    Reference,
    Time,
    as_tuple,
)
from stream_app.spec.streams import FRAUDS, TRANSACTIONS, Role, streams_of

MAX_FEATURES = 1000
RESERVED = (LATE, "score", "decision", "reasons", "shadow_score", "shadow_decision")


class Document(Struct, forbid_unknown_fields=True):
    """The TOML file as written."""

    events: Events
    fields: dict[str, Field]
    version: int = 1
    input: Input = field(default_factory=Input)
    reference: dict[str, Reference] = {}
    streams: dict[str, OtherEvents] = {}
    followups: dict[str, FollowUp] = {}
    history: dict[str, Feature] = {}
    derived: dict[str, str] = {}
    descriptions: dict[str, str] = {}
    model: ModelSection = field(default_factory=ModelSection)
    lineage: dict[str, Lineage] = {}
    audit: AuditSection = field(default_factory=AuditSection)
    decisions: Decisions = field(default_factory=Decisions)
    resolved: dict[str, Resolved] = {}


class Spec:
    def __init__(self, document: Document, text: str) -> None:
        self.text, self.resolved, self.descriptions = text, document.resolved, document.descriptions
        self.events, self.input, self.model = document.events, document.input, document.model
        self.lineage, self.audit, self.decisions = document.lineage, document.audit, document.decisions
        self.reference, self.history, self.derived = document.reference, document.history, document.derived
        self.fields = self._declared_fields(document.fields)
        self.stream = streams_of(
            self.events, self.fields, self.reference, document.streams, document.followups
        )
        self.streams = tuple(self.stream)
        self.joins = self._joins()
        self.prior_features = self.joins | self.history  # those that History computes
        self.features = [*self.joins, *self.history, *self.derived]
        self._check_names()
        self.other_kinds = self._other_kinds()  # of the fields that only history can read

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
            self.require(stream, "resolved", self.streams)
        for name in self.descriptions:
            self.require(name, "descriptions", [*self.all_kinds, *self.streams])

    def resolved_for(self, stream: str) -> Resolved:
        """A fraud report is spelled as its transaction is."""
        own = self.resolved.get(stream) or Resolved()
        return self.resolved_for(TRANSACTIONS) | own if stream == FRAUDS else own

    def resolving(self, resolved: Mapping[str, Resolved]) -> Spec:
        """This spec, comments and all, with those of these findings on which it is silent."""
        from stream_app.spec.loading import parse_spec

        both = {**self.resolved, **{s: found | self.resolved_for(s) for s, found in resolved.items()}}
        return self if both == self.resolved else parse_spec(with_resolved(self.text, both))

    @property
    def all_kinds(self) -> dict[str, str]:
        return self.kinds | self.other_kinds

    def schema(self, stream: str) -> dict[str, Field]:
        """The columns that a stream's records carry, besides their times."""
        return self.stream[stream].fields

    def visible(self, stream: str) -> dict[str, Field]:
        """The fields that history can read of a stream's events."""
        return (self.fields if self.stream[stream].role is Role.FOLLOW_UP else {}) | self.schema(stream)

    def time_of(self, stream: str) -> Time:
        """What the column TIME is read from."""
        declared = self.stream[stream]
        return declared.time if declared.time and declared.role is not Role.FOLLOW_UP else self.events.time

    def named(self, *roles: Role) -> list[str]:
        """The streams with these roles, or else all, in the order that breaks ties in time."""
        chosen = [stream for stream in self.stream.values() if stream.role in roles or not roles]
        chosen.sort(key=lambda stream: (stream.role.value, stream.name == FRAUDS))
        return [stream.name for stream in chosen]

    def can_withdraw(self, stream: str) -> bool:
        return self.stream[stream].role is Role.FOLLOW_UP and bool(self.events.id)

    def effective_time(self, stream: str, times: Numbers, known: Numbers | None = None) -> Numbers:
        """When follow-ups take effect: at `known`, else after their delay, else NaN.

        It is always after the transaction itself, which therefore cannot see its own in any order.
        """
        delay = self.stream[stream].delay
        assumed = times + (delay.us if delay else np.nan)
        return np.maximum(assumed if known is None else np.where(np.isnan(known), assumed, known), times + 1)

    @cached_property
    def history_fields(self) -> set[str]:
        """What history is built from, with what tells events apart."""
        keys = {name for join in self.joins.values() for name in join.key}
        ids = filter(None, (stream.id for stream in self.stream.values()))
        later = (
            name for stream in self.named(Role.FOLLOW_UP) if stream != FRAUDS for name in self.schema(stream)
        )
        return {*self.closure(self.prior_features), *keys, *ids, *later}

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
        for stream in self.stream.values():
            if stream.role in (Role.UNSCORED, Role.FOLLOW_UP) and stream.name != FRAUDS:
                definitions[stream.key] = stream.id or ""
        for name, feature in self.prior_features.items():
            where = feature.where and self.filters[feature.where].canonical
            inputs = sorted(self.closure(self._needs[name]))
            definitions[name] = json.dumps(
                [
                    [feature.stream, feature.agg, feature.key, feature.lookup, feature.of, where],
                    [feature.window and feature.window.us, feature.lag.us, feature.ties],
                    [self._describe(needed, feature.stream) for needed in inputs],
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
        if name in self.other_kinds:
            raise SpecError(f"{key}: {name!r} is not a field of the transaction, so only history can read it")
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

    def _describe(self, name: str, stream: str) -> list[object]:
        if name in self.expressions:
            return [name, self.expressions[name].canonical]
        declared = self.fields.get(name) if stream in self.reference else self.visible(stream).get(name)
        return [name, self.all_kinds[name] in TEXT_KINDS, declared is None or declared.optional]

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
            for name in table.fields:
                if name in joins:
                    raise SpecError(f"reference.{stream}.fields.{name}: the name is used twice")
                joins[name] = Feature(table.by, "last", name, match=table.match, stream=stream)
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

    def _other_kinds(self) -> dict[str, str]:
        """A name is one column in every stream that has it."""
        kinds: dict[str, str] = {name: declared.kind for name, declared in self.fields.items()}
        for stream in map(self.stream.__getitem__, self.named(Role.UNSCORED, Role.FOLLOW_UP)):
            for name, declared in stream.fields.items():
                if name in {*self.features, *RESERVED, self.events.label} or name.startswith("_"):
                    raise SpecError(f"{stream.key}.fields.{name}: the name is already in use or reserved")
                if kinds.setdefault(name, declared.kind) != declared.kind:
                    raise SpecError(
                        f'{stream.key}.fields.{name}: elsewhere it is declared as "{kinds[name]}"'
                    )
        return {name: kind for name, kind in kinds.items() if name not in self.fields}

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
                others = self.other_kinds if name in self.history else ()
                self.require(needed, self._key(name), [*self.fields, *self.features, *others])
        try:
            order = list(TopologicalSorter(self._needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            raise SpecError(f"{self._key(cycle[0])}: depends on itself ({' <- '.join(cycle)})") from None
        for name in order:
            if name in self.derived:
                self.expressions[name] = self.expression(self.derived[name], self._key(name))
                self.kinds[name] = self.expressions[name].kind
            elif name in self.joins:
                self.kinds[name] = joined_kind(self, name, self._key(name))
            elif name in self.history:
                self.kinds[name] = history_kind(self, self.history[name], self._key(name))
