"""The `[decisions]` section: thresholds, rules, and allow and block lists."""

from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from stream_app.errors import SpecError

if TYPE_CHECKING:
    from stream_app.spec.expressions import Expression
    from stream_app.spec.spec import Spec

MAX_RULES = 1000
TRAINING_KEYS = "review_rate", "review_capacity", "review_precision", "decline_precision"

Score = Annotated[float, Meta(ge=0, le=1)]
Share = Annotated[float, Meta(gt=0, le=1)]


class Rule(Struct, forbid_unknown_fields=True):
    when: str
    then: Literal["review", "decline"]


class Condition(NamedTuple):
    """A rule or a list, compiled."""

    name: str
    action: str  # review, decline, allow or block
    expression: Expression


class Decisions(Struct, forbid_unknown_fields=True):
    # How training chooses the thresholds. A capacity or a precision takes the place of the rate.
    review_rate: Share = 0.01
    review_capacity: Annotated[float, Meta(gt=0)] | None = None
    review_precision: Share | None = None
    decline_precision: Share = 0.9
    # Fixed thresholds, in place of the chosen ones.
    review: Score | None = None
    decline: Score | None = None

    reasons: Annotated[int, Meta(ge=0, le=20)] = 3
    rules: dict[str, Rule] = {}
    allow: dict[str, str] = {}
    block: dict[str, str] = {}

    def check(self, spec: Spec) -> None:
        if self.review_capacity is not None and self.review_precision is not None:
            raise SpecError("decisions: set review_capacity or review_precision, not both")
        if self.review is not None and self.decline is not None and self.review > self.decline:
            raise SpecError("decisions.review: must not be above decisions.decline")
        if len(self.rules) + len(self.allow) + len(self.block) > MAX_RULES:
            raise SpecError(f"decisions: at most {MAX_RULES} rules and lists; one IN list holds many values")
        self.conditions(spec)

    def conditions(self, spec: Spec) -> list[Condition]:
        written = [
            *((f"block.{name}", name, "block", text) for name, text in self.block.items()),
            *((f"allow.{name}", name, "allow", text) for name, text in self.allow.items()),
            *((f"rules.{name}.when", name, rule.then, rule.when) for name, rule in self.rules.items()),
        ]
        conditions: dict[str, Condition] = {}
        for key, name, action, text in written:
            if name in conditions:
                raise SpecError(f"decisions.{key}: another rule or list is named {name!r}")
            expression = spec.expression(text, f"decisions.{key}", extra={"score": "number"})
            if expression.kind != "bool":
                raise SpecError(f'decisions.{key}: expected a condition, such as "amount > 5000"')
            conditions[name] = Condition(name, action, expression)
        return list(conditions.values())
