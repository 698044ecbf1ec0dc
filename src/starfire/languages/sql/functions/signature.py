"""`Function`, which wraps the Python code of a SQL function so that the code need not check its own arguments."""

from collections.abc import Callable
from typing import Any

from starfire.languages.sql.turns import spend
from starfire.languages.sql.values import INT64, NUMBERS, UNDEFINED, Json, check_size, number, size_of

Kind = Callable[[Json], Any]
"""A kind of argument: a function that checks and converts a value. If it returns UNDEFINED, so does the SQL call."""
_SHORT_TEXT = 128
_CHARACTERS_PER_UNIT = 64


def _exactly(*types: type) -> Kind:
    return lambda value: value if type(value) in types else UNDEFINED


STRING = _exactly(str)
NUMBER = _exactly(*NUMBERS)
BOOLEAN = _exactly(bool)
ARRAY = _exactly(list)
OBJECT = _exactly(dict)


def _integer(value: Json) -> Json:
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and value in INT64 else UNDEFINED


def _truncated(value: Json) -> Json:
    return int(value) if type(value) in NUMBERS else UNDEFINED


INTEGER = _integer
TRUNCATED = _truncated
DEFINED = _exactly(type(None), bool, *NUMBERS, str, list, dict)
ANY = None
"""The kind of an argument that is passed unchecked, even when it is undefined."""


class Function:
    def __init__(
        self,
        compute: Callable[..., Json],
        *kinds: Kind | None,
        optional: int = 0,
        repeats: bool = False,
        volatile: bool = False,
    ) -> None:
        self.compute = compute
        self.kinds = kinds
        self.fewest = len(kinds) - optional
        self.most = None if repeats else len(kinds)
        self.volatile = volatile
        """True if the function reads the clock or is random. It then receives the Execution before its arguments."""

    def caller(self, count: int) -> Callable[..., Json]:
        """Return a callable for a call with `count` arguments.

        The callable takes them as a list, which it may modify.
        """
        compute = self.compute
        kinds = self.kinds[:count] + self.kinds[-1:] * (count - len(self.kinds))
        checked = [(index, kind) for index, kind in enumerate(kinds) if kind is not None]

        def call(arguments: list[Json], *context: Any) -> Json:
            try:
                for index, kind in checked:
                    arguments[index] = argument = kind(arguments[index])
                    if argument is UNDEFINED:
                        return UNDEFINED
                    if type(argument) is str and len(argument) > _SHORT_TEXT:
                        spend(len(argument) // _CHARACTERS_PER_UNIT)
                result = compute(*context, *arguments)
            except (ArithmeticError, ValueError):
                # A SQL function gives undefined for arguments outside its domain, such as the square root of -1.
                return UNDEFINED
            if type(result) is float:
                return number(result)
            if type(result) is not bool:
                check_size(size_of(result))
            return result

        return call
