"""The syntax tree of a rules file."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from starfire.languages.rules import limits
from starfire.languages.rules.errors import Position, RulesError


class ExpressionKind(Enum):
    """The kind of an expression, which decides what `Expression.value` holds."""

    LITERAL = auto()  # The expression's `value` is the constant.
    NAME = auto()  # The expression's `value` is the variable's name.
    MEMBER = auto()  # The expression's `value` is the field's name.
    CALL = auto()  # The expression's `value` is the function's name.
    METHOD = auto()  # The expression's `value` is the method's name. The first operand is the receiver.
    OPERATOR = auto()  # The expression's `value` is the name under which `rules.library` defines the operator.
    LOGICAL = auto()  # The expression's `value` is the operand that short-circuits: True for `||`, False for `&&`.
    CONDITIONAL = auto()


@dataclass(slots=True, eq=False)
class Expression:
    kind: ExpressionKind
    value: Any
    position: Position
    operands: tuple["Expression", ...] = ()
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        # Every stage after the parser recurses over the tree, so refuse to build a tree that is too deep.
        self.depth = 1 + max((operand.depth for operand in self.operands), default=0)
        if self.depth > limits.NESTING:
            raise RulesError(self.position, f"The expression is nested more than {limits.NESTING} levels deep.")


class Name(NamedTuple):
    text: str
    position: Position


class Binding(NamedTuple):
    name: Name
    value: Expression


@dataclass(slots=True, eq=False)
class Function:
    name: Name
    parameters: tuple[Name, ...]
    bindings: tuple[Binding, ...]
    result: Expression


class Allow(NamedTuple):
    position: Position
    methods: tuple[Name, ...]
    condition: Expression | None


class Wildcard(NamedTuple):
    name: Name
    recursive: bool


class Match(NamedTuple):
    position: Position
    pattern: tuple[str | Wildcard, ...]
    body: tuple["Function | Match | Allow", ...]


class Service(NamedTuple):
    name: Name
    body: tuple[Function | Match, ...]


class File(NamedTuple):
    version: int
    functions: tuple[Function, ...]
    service: Service
