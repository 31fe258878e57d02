"""What a history or reference feature may read, and the kind of its value."""

from typing import TYPE_CHECKING

from stream_app.errors import SpecError, nearest
from stream_app.spec.expressions import Expression
from stream_app.spec.sections import TEXT_KINDS, Feature, as_tuple
from stream_app.spec.streams import FRAUDS, TRANSACTIONS, Role

if TYPE_CHECKING:
    from stream_app.spec.spec import Spec

_NUMERIC_AGGREGATIONS = ("sum", "mean", "std", "min", "max")


def joined_kind(spec: Spec, name: str, key: str) -> str:
    feature = spec.joins[name]
    for needed in spec.closure(feature.lookup) & spec.prior_features.keys():
        raise SpecError(f"{key}: reads {needed!r}; reference data is found by an event's own fields alone")
    for column in (*feature.key, *feature.lookup):
        if spec.all_kinds.get(column, "id") not in TEXT_KINDS or column in spec.joins:
            raise SpecError(f'{key}: its key {column!r} must be declared as "id"')
    return spec.reference[feature.stream].fields[name].kind


def history_kind(spec: Spec, feature: Feature, key: str) -> str:
    """Also adds the feature's `where` to the spec's filters."""
    _require_readable(spec, feature, key)
    events, kinds = spec.events, spec.all_kinds
    if feature.stream == FRAUDS and not (events.label_delay or events.label_time or events.id):
        raise SpecError(f"{key}: set events.label_delay or events.label_time to say when frauds are known")
    for by, match in zip(feature.key, feature.lookup, strict=True):
        if (kinds[by] in TEXT_KINDS) != (kinds[match] in TEXT_KINDS):
            raise SpecError(f"{key}.match: {match!r} can never equal {by!r}, as only one is text")
    if feature.where:
        spec.filters[feature.where] = spec.expression(feature.where, f"{key}.where", spec.other_kinds)
        if spec.filters[feature.where].kind != "bool":
            raise SpecError(f"{key}.where: expected a condition, such as \"channel = 'web'\"")
    of = kinds[feature.of] if feature.of else "number"
    if feature.agg in _NUMERIC_AGGREGATIONS and of in TEXT_KINDS:
        raise SpecError(f"{key}.of: {feature.agg} needs a number, and {feature.of!r} is {of}")
    kind = of if feature.agg == "last" or (feature.agg in ("min", "max") and of == "time") else "number"
    if feature.default is not None and isinstance(feature.default, str) != (kind in TEXT_KINDS):
        raise SpecError(f"{key}.default: expected {'text' if kind in TEXT_KINDS else 'a number'}")
    return kind


def _require_readable(spec: Spec, feature: Feature, key: str) -> None:
    choices = [name for name, stream in spec.stream.items() if stream.role is not Role.REFERENCE]
    if feature.stream not in choices:
        raise SpecError(f"{key}.stream: {feature.stream!r} is not valid; {nearest(feature.stream, choices)}")
    filtered = Expression.names_in(feature.where) if feature.where else []
    of_event = [*feature.key, *as_tuple(feature.of), *filtered]
    of_transaction = [*feature.lookup, *(as_tuple(feature.of) if feature.agg == "seen" else ())]
    for stream, names in (feature.stream, of_event), (TRANSACTIONS, of_transaction):
        read = spec.closure(names)
        for needed in read & spec.history.keys():
            raise SpecError(f"{key}: reads {needed!r}; history is built from fields and reference data alone")
        for needed in sorted(read - {*spec.features, *spec.visible(stream)}):
            advice = "; `match` names the transaction's field" * (
                needed in feature.key and stream != feature.stream
            )
            raise SpecError(f"{key}: reads {needed!r}, which is not a field of {stream}{advice}")
