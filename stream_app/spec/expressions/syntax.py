"""From SQL text to a tree in which every operator is a call."""

import re
from collections.abc import Container
from dataclasses import dataclass

from stream_app.errors import SpecError

MAX_NESTING = 60
MAX_DEPTH = 200
WHOLE_FLOAT = r"(-?[0-9]+)\.0+"  # how pandas writes the ids of a column that has gaps

_TOKEN = re.compile(
    r"""\s+|--[^\n]*|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<string>'(?:[^']|'')*')
    |(?P<quoted>"(?:[^"]|"")+"|`[^`]+`)|(?P<word>[^\W\d]\w*)|(?P<symbol><=|>=|<>|!=|==|\|\||::|.)""",
    re.VERBOSE,
)
_COMPARISONS = ("=", "==", "!=", "<>", "<", "<=", ">", ">=", "is", "in", "between", "like", "ilike", "not")
_POWER = {"or": 1, "and": 2, **dict.fromkeys(_COMPARISONS, 4), "||": 5, "+": 6, "-": 6}
_POWER |= {"*": 7, "/": 7, "%": 7, "::": 9, "at": 9}
_SPELLINGS = {"==": "=", "<>": "!=", "||": "concat", "%": "mod"}
_CONSTANTS = {"null": None, "true": True, "false": False}
_ACROSS_ROWS = "looks across rows; declare a [history] feature, which sees only earlier events"
_CLOCK = "reads the clock, which replay could not reproduce; use the event's own time"
REFUSED = (
    dict.fromkeys(["select", "over", "exists", "avg", "mean", "sum", "count", "min", "max"], _ACROSS_ROWS)
    | dict.fromkeys(["median", "stddev", "std", "lag", "lead", "rank", "row_number", "first"], _ACROSS_ROWS)
    | dict.fromkeys(["now", "today", "current_date", "current_time", "current_timestamp"], _CLOCK)
    | dict.fromkeys(["random", "rand", "uuid"], "would differ between replay and production")
)


@dataclass(frozen=True)
class Constant:
    value: float | str | bool | None


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Node, ...]
    depth: int


Node = Constant | Name | Call


def call(function: str, *arguments: Node) -> Call:
    depth = 1 + max((argument.depth for argument in arguments if isinstance(argument, Call)), default=0)
    if depth > MAX_DEPTH:
        raise SpecError(f"more than {MAX_DEPTH} operators deep; use IN (...), or split the expression")
    return Call(function, arguments, depth)


def parse(text: str) -> Node:
    parser = _Parser(text)
    tree = parser.expression()
    parser.expect("")
    return tree


def spell(node: Node) -> str:
    """A canonical form, the same whatever the spacing and case of the text."""
    if isinstance(node, Call):
        return f"{node.function}({','.join(map(spell, node.arguments))})"
    return f"${node.name!r}" if isinstance(node, Name) else repr(node.value)


def names(node: Node) -> list[str]:
    if isinstance(node, Call):
        return list(dict.fromkeys(name for argument in node.arguments for name in names(argument)))
    return [node.name] if isinstance(node, Name) else []


def as_keys_are_read(node: Node, keys: Container[str]) -> Node:
    """Ids and categories are read without a trailing `.0`, and so is a string that one is compared with."""
    if not isinstance(node, Call):
        return node
    arguments = [as_keys_are_read(argument, keys) for argument in node.arguments]
    if node.function in ("=", "!=", "in", "nullif") and any(
        isinstance(argument, Name) and argument.name in keys for argument in arguments
    ):
        for place, argument in enumerate(arguments):
            if isinstance(argument, Constant) and isinstance(argument.value, str):
                arguments[place] = Constant(re.sub(f"^{WHOLE_FLOAT}$", r"\1", argument.value))
    return call(node.function, *arguments)


class _Parser:
    def __init__(self, text: str) -> None:
        found = [(token.lastgroup, token.group()) for token in _TOKEN.finditer(text) if token.lastgroup]
        self.tokens = [("end", ""), *reversed(found)]
        self.nesting = 0

    def peek(self) -> str:
        return self.tokens[-1][1].lower()

    def accept(self, word: str) -> bool:
        if found := self.peek() == word:
            self.tokens.pop()
        return found

    def expect(self, *words: str) -> None:
        for word in words:
            if not self.accept(word):
                raise self.unexpected(repr(word) if word else "an operator or the end")

    def unexpected(self, wanted: str) -> SpecError:
        if self.peek() in ("over", "select"):
            return SpecError(f"{self.peek().upper()} {REFUSED[self.peek()]}")
        return SpecError(f"expected {wanted}, found {repr(self.tokens[-1][1]) if self.peek() else 'the end'}")

    def expression(self, above: int = 0) -> Node:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise SpecError(f"nested more than {MAX_NESTING} levels deep")
        left = self.operand()
        while _POWER.get(self.peek(), 0) > above:
            left = self.infix(left)
        self.nesting -= 1
        return left

    def infix(self, left: Node) -> Node:
        operator = self.tokens.pop()[1].lower()
        power = _POWER[operator]
        match operator:
            case "not":
                if self.peek() not in ("in", "between", "like", "ilike"):
                    raise self.unexpected("IN, BETWEEN or LIKE")
                return call("not", self.infix(left))
            case "is":
                negated = self.accept("not")
                self.expect("null")
                return call("not", call("is_missing", left)) if negated else call("is_missing", left)
            case "in":
                self.expect("(")
                return call("in", left, *self.arguments())
            case "between":
                low = self.expression(power)
                self.expect("and")
                return call("between", left, low, self.expression(power))
            case "at":
                self.expect("time", "zone")
                return call("at_time_zone", left, self.operand())
            case "::":
                return self.cast(left)
        return call(_SPELLINGS.get(operator, operator), left, self.expression(power))

    def operand(self) -> Node:
        sort, text = self.tokens[-1]
        word = text.lower()
        if sort == "end" or word == "select" or (sort == "symbol" and word not in "(-+"):
            raise self.unexpected("a value")
        self.tokens.pop()
        if sort == "number":
            return Constant(float(text))
        if sort in ("string", "quoted"):
            inner = text[1:-1].replace(text[0] * 2, text[0])
            return Constant(inner) if sort == "string" else Name(inner)
        if word in _CONSTANTS:
            return Constant(_CONSTANTS[word])
        match word:
            case "(":
                inside = self.expression()
                self.expect(")")
                return inside
            case "+":
                return self.expression(8)
            case "-":
                value = self.expression(8)
                if isinstance(value, Constant) and isinstance(value.value, float):
                    return Constant(-value.value)
                return call("-", Constant(0.0), value)
            case "not":
                return call("not", self.expression(3))
            case "case":
                return self.case()
        if word in REFUSED and (self.peek() == "(" or word.startswith("current_")):
            raise SpecError(f"{word}() {REFUSED[word]}")
        return self.function(word) if self.accept("(") else Name(text)

    def function(self, name: str) -> Node:
        if name != "cast":
            return call(name, *self.arguments())
        value = self.expression()
        self.expect("as")
        value = self.cast(value)
        self.expect(")")
        return value

    def cast(self, value: Node) -> Node:
        if self.tokens[-1][0] != "word":
            raise self.unexpected("a type")
        return call("cast", value, Constant(self.tokens.pop()[1].lower()))

    def arguments(self) -> list[Node]:
        found = [] if self.peek() == ")" else [self.expression()]
        while self.accept(","):
            found.append(self.expression())
        self.expect(")")
        return found

    def case(self) -> Node:
        subject = None if self.peek() == "when" else self.expression()
        if isinstance(subject, Call) and "if(" in spell(subject):
            raise SpecError("a CASE cannot be the subject of another; give it a name under [derived]")
        branches: list[tuple[Node, Node]] = []
        while self.accept("when") or not branches:
            test = self.expression()
            self.expect("then")
            branches.append((call("=", subject, test) if subject else test, self.expression()))
        result = self.expression() if self.accept("else") else Constant(None)
        self.expect("end")
        for test, value in reversed(branches):
            result = call("if", test, value, result)
        return result
