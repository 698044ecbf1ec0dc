"""The table of groups behind GROUP BY and aggregates. It is filled one row, or one page of items, at a time."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

from starfire.languages.sql.aggregates import Aggregate
from starfire.languages.sql.run import ENTRY_BYTES, ITEM, RUN, Evaluate, Frame
from starfire.languages.sql.turns import paced, spend
from starfire.languages.sql.values import UNDEFINED, Json, gather, order_key

_SHORT_TEXT = 256
_SCALARS = frozenset({str, int})
_FEW_KEYS = 4
_FEW_COLUMNS = 16

Column = Callable[[Frame, list[Json]], Iterable[Json]]
"""A function that evaluates one expression for each of a list of items."""


class Key(NamedTuple):
    slot: int
    evaluate: Evaluate
    column: Column


class Aggregation(NamedTuple):
    slot: int
    argument: Evaluate
    column: Column
    start: Callable[[], Aggregate]


class Grouping(NamedTuple):
    keys: list[Key]
    aggregations: list[Aggregation]


def property_column(name: str) -> Column:
    def column(_: Frame, items: list[Json]) -> list[Json]:
        # Try the quick way first, which works if every item is an object that has the property.
        with contextlib.suppress(KeyError, TypeError):
            return list(map(itemgetter(name), items))
        return [item.get(name, UNDEFINED) if type(item) is dict else UNDEFINED for item in items]

    return column


def constant_column(evaluate: Evaluate) -> Column:
    return lambda frame, items: repeat(evaluate(frame), len(items))


def computed_column(evaluate: Evaluate) -> Column:
    """Return a Column that computes each value only when it is needed, because any of the values may be large."""
    return lambda frame, items: (evaluate(frame) for frame[ITEM] in items)


class Groups:
    def __init__(self, grouping: Grouping, hold: Callable[[int], None]) -> None:
        self._keys, self._aggregations = grouping
        self._states = [aggregation.start() for aggregation in paced(self._aggregations, 2)]
        self._hold = hold
        self._numbers: dict[bytes, int] = {}
        """Each group's number, by the concatenated order keys of its GROUP BY values."""
        self._by_scalar: dict[Json, int] = {}
        """A cache of group numbers, which saves encoding a row's GROUP BY values as order keys.

        It is keyed by the values themselves, if each is a short string or an integer.
        """
        self._values: list[Json] = []
        """The GROUP BY values of all the groups in one flat list, one group after another."""
        self.is_narrow = len(self._keys) + len(self._aggregations) <= _FEW_COLUMNS
        if not self._keys:  # Aggregates without GROUP BY give a row even when nothing matches.
            self._number_of([])

    def add(self, frame: Frame) -> None:
        """Add the current row, which `frame` holds, to its group's aggregates."""
        if len(self._keys) == 1:
            group = self._number_of_one(self._keys[0].evaluate(frame))
        else:
            group = self._number_in(frame) if self._keys else 0
        states = self._states if self.is_narrow else paced(self._states, 8)
        for state, aggregation in zip(states, self._aggregations, strict=False):
            if growth := state.add(((group, aggregation.argument(frame)),)):
                self._hold(growth)

    def add_items(self, frame: Frame, items: list[Json]) -> None:
        """Add one row for each item, evaluating each expression over all the items in turn."""
        if not self._keys:
            groups = [0] * len(items)
        elif len(self._keys) > 1:
            groups = [self._number_in(frame) for frame[ITEM] in items]
        else:
            groups = self._numbers_of(self._keys[0].column(frame, items))
        for state, aggregation in zip(self._states, self._aggregations, strict=True):
            if growth := state.add(zip(groups, aggregation.column(frame, items), strict=True)):
                self._hold(growth)

    def each(self, frame: Frame, work_each: int) -> Iterator[bytes]:
        """For each group, put its GROUP BY values and results in `frame`, and yield the values as sortable bytes."""
        values = iter(self._values)
        for order, group in self._numbers.items():
            spend(work_each)
            for key in self._keys:
                frame[key.slot] = next(values)
            for aggregation, state in zip(self._aggregations, self._states, strict=True):
                frame[aggregation.slot] = state.result(group)
            yield order

    def _number_in(self, frame: Frame) -> int:
        if len(self._keys) > _FEW_KEYS:
            return self._number_of(gather(key.evaluate(frame) for key in self._keys))
        values = [key.evaluate(frame) for key in self._keys]
        for value in values:
            if not (type(value) is int or (type(value) is str and len(value) <= _SHORT_TEXT)):
                return self._number_of(gather(values))
        if (group := self._by_scalar.get(scalars := tuple(values))) is None:
            group = self._by_scalar[scalars] = self._number_of(values)
        return group

    def _numbers_of(self, values: Iterable[Json]) -> list[int]:
        if type(values) is list and _SCALARS.issuperset(map(type, values)):
            # Usually every group is already known, and then `map` finds them all without running Python code for each
            # row.
            with contextlib.suppress(KeyError):
                return list(map(self._by_scalar.__getitem__, values))
        return list(map(self._number_of_one, values))

    def _number_of_one(self, value: Json) -> int:
        if not (type(value) is int or (type(value) is str and len(value) <= _SHORT_TEXT)):
            return self._number_of([value])
        if value not in self._by_scalar:
            self._by_scalar[value] = self._number_of([value])
        return self._by_scalar[value]

    def _number_of(self, values: list[Json]) -> int:
        order = b"".join(map(order_key, values))
        if order not in self._numbers:
            self._hold(2 * len(order) + ENTRY_BYTES * (1 + len(self._states)))
            spend(4 + len(self._states))
            self._numbers[order] = len(self._numbers)
            self._values += values
            for state in self._states:
                state.add_group()
        return self._numbers[order]


def grouped(grouping: Grouping, matches: Iterator[object], frame: Frame, work_each: int) -> Iterator[object]:
    """Group the rows of a subquery. Yield once for each group, after writing the group's values into `frame`."""
    with frame[RUN].holding() as hold:
        groups = Groups(grouping, hold)
        for _ in matches:
            groups.add(frame)
        yield from groups.each(frame, work_each)
