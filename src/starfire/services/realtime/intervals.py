"""An interval tree: a set of half-open intervals that finds those containing a point in logarithmic time.

It is a B-tree ordered by the intervals' low ends. A binary tree would visit dozens of scattered objects for each
search, and with many intervals most of those visits miss the processor's cache. Wide nodes let `bisect` do the search.
"""

import itertools
from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_CHILDREN = 32

_serials = itertools.count()
_order = attrgetter("low", "serial")


class Interval(Generic[T]):
    __slots__ = ("high", "low", "serial", "value")

    def __init__(self, low: bytes, high: bytes, value: T) -> None:
        self.low = low
        self.high = high
        self.value = value
        self.serial = next(_serials)
        """Orders intervals that share a low end, so that one of them can be found without looking at the others."""


class IntervalTree(Generic[T]):
    """A node of the tree. Its children are all intervals, or all nodes. Only a root may have no children.

    To its parent, a node looks like one interval that spans everything below it. Nodes are dropped when they are empty
    but never merged, so a tree stays as deep as its largest size required.
    """

    __slots__ = ("children", "high", "low", "lows", "reaches", "serial")

    def __init__(self, children: list[Any]) -> None:
        self.children = children
        self._summarise()

    def insert(self, interval: Interval[T]) -> None:
        self._insert(interval)
        if len(self.children) > _MOST_CHILDREN:
            self.children = self._halves()
            self._summarise()

    def remove(self, interval: Interval[T]) -> None:
        at = bisect_right(self.children, _order(interval), key=_order) - 1
        child = self.children[at]
        if isinstance(child, IntervalTree):
            child.remove(interval)
        elif child is not interval:
            raise KeyError(interval)
        if child is interval or not child.children:
            del self.children[at]
        if self.children:
            self._summarise()

    def collect(self, point: bytes, found: set[T]) -> None:
        """Add to `found` the value of each interval that contains the point."""
        at = bisect_right(self.lows, point) - 1
        while at >= 0 and point < self.reaches[at]:
            child = self.children[at]
            if point < child.high:
                if isinstance(child, IntervalTree):
                    child.collect(point, found)
                else:
                    found.add(child.value)
            at -= 1

    def _insert(self, interval: Interval[T]) -> None:
        at = bisect_left(self.children, _order(interval), key=_order)
        if isinstance(self.children[0], Interval):
            self.children.insert(at, interval)
        else:
            at = max(at - 1, 0)
            child = self.children[at]
            child._insert(interval)
            if len(child.children) > _MOST_CHILDREN:
                self.children[at : at + 1] = child._halves()
            elif interval.low > child.low and interval.high <= self.reaches[at]:
                # The new interval changes neither the child's lowest start nor its highest end, so this node's summary
                # still holds.
                return
        self._summarise()

    def _halves(self) -> list["IntervalTree[T]"]:
        middle = len(self.children) // 2
        return [IntervalTree(self.children[:middle]), IntervalTree(self.children[middle:])]

    def _summarise(self) -> None:
        self.lows = tuple([child.low for child in self.children])
        self.reaches = tuple(itertools.accumulate([child.high for child in self.children], max))
        """For each child, the greatest high end of that child and of those before it."""
        self.low, self.serial = _order(self.children[0])
        self.high = self.reaches[-1]
