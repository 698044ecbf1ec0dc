"""An index of live queries, which finds the queries that a change affects. This module does no I/O.

The problem. A node may have a million live queries, and most writes affect few of them or none. Testing every query
against every change would make each write cost as much as there are listeners.

The idea. Turn the usual index around: store the queries, and look them up by document. Each **branch** of a query (one
alternative of its `or` and `in` filters) fixes the values of some fields, and allows ranges of the fields that it
orders by. A document is a point in that space, and a change is two points: the document before and after. Branches are
filed in nested tables:

    place           the collection or collection group that the query reads
      anchor        one field that every match must have
        shape       which fields the branch fixes, which array it looks in, and which fields it orders by
          values    the sort keys of the fixed values, joined
            tree    an interval tree of the branches' ranges (`intervals.py`)

A probe takes the document's values for each shape, finds their tree by hash, and collects the intervals that hold the
document's position. It costs a little for each shape that the document could fit, and nothing for each query that it
misses. Anchors keep that cheap when shapes are many, as when each user queries their own `members.<id>`: the probe then
visits only the anchors that are fields of the document. A branch that names one document is filed under its key.

An example. Three queries on `orders` have one shape, which fixes `status` and orders by `total`:

    status = "open"   tree: Q1 [100, end)   Q2 [start, 50)
    status = "paid"   tree: Q3 [100, end)

    time   before        after         the probe finds
    101    absent        open, 120     Q1, which the order enters
    103    open, 120     open, 70      Q1, which the order leaves
    105    open, 70      open, 80      nothing
    107    open, 80      paid, 200     Q3

This file assumes that:

- the caller tests each query that a probe returns. A probe never misses a query, but it ignores limits and offsets, and
  checks the inequalities of only the first ordered field;
- each value is added once, and is removed with the same query that it was added with.
"""

from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from starfire.core.documents.document import Change, Document
from starfire.core.documents.field_paths import NAME, FieldPath
from starfire.core.documents.paths import collection_prefix
from starfire.core.documents.values import Fields, is_map
from starfire.core.query.branches import branches
from starfire.core.query.query import Column, Query, element_keys, field_key, position
from starfire.services.realtime.intervals import Interval, IntervalTree

T = TypeVar("T")

_FEW_ANCHORS = 8

Place = bytes | str | None
"""What a query reads: one collection, by its key prefix; a collection group, by its id; or, if None, all descendants.
"""


class _Shape(NamedTuple):
    equal: tuple[FieldPath, ...]
    contains: FieldPath | None
    columns: tuple[Column, ...]

    @property
    def anchor(self) -> FieldPath:
        """A field that every matching document must have, under which the query is filed.

        The most deeply nested field is chosen, as a path like `members.alice` is likely to be rare.
        """
        used = [*self.equal, *filter(None, [self.contains]), *(path for path, _ in self.columns)]
        return max(used, key=len, default=NAME)


_Shapes = dict[_Shape, dict[bytes, IntervalTree[T]]]


class QueryIndex(Generic[T]):
    def __init__(self) -> None:
        self._by_name: dict[bytes, set[T]] = {}
        self._trees: dict[Place, dict[FieldPath, _Shapes[T]]] = {}
        self._intervals: dict[T, list[Interval[T]]] = {}

    def add(self, query: Query, value: T) -> None:
        for branch in branches(query):
            if branch.key is not None:
                self._by_name.setdefault(branch.key, set()).add(value)
        for place, shape, fixed, low, high in _ranges(query):
            trees = self._trees.setdefault(place, {}).setdefault(shape.anchor, {}).setdefault(shape, {})
            interval = Interval(low, high, value)
            if fixed in trees:
                trees[fixed].insert(interval)
            else:
                trees[fixed] = IntervalTree([interval])
            self._intervals.setdefault(value, []).append(interval)

    def remove(self, query: Query, value: T) -> None:
        for key in {branch.key for branch in branches(query) if branch.key is not None}:
            self._by_name[key].remove(value)
            if not self._by_name[key]:
                del self._by_name[key]
        for (place, shape, fixed, _, _), interval in zip(_ranges(query), self._intervals.pop(value, ()), strict=True):
            anchors = self._trees[place]
            shapes = anchors[shape.anchor]
            tree = shapes[shape][fixed]
            tree.remove(interval)
            if not tree.children:
                del shapes[shape][fixed]
            if not shapes[shape]:
                del shapes[shape]
            if not shapes:
                del anchors[shape.anchor]
            if not anchors:
                del self._trees[place]

    def probe(self, change: Change) -> set[T]:
        """Return the value that was added with each query that the change affects.

        Only one field's inequalities are checked, so a few unaffected queries may be included.
        """
        key = change.after.key
        found = set(self._by_name.get(key, ()))
        for place in (collection_prefix(key), change.collection, None):
            if anchors := self._trees.get(place):
                for document in (change.before, change.after):
                    if document.exists:
                        _probe(anchors, document, found)
        return found


def _ranges(query: Query) -> Iterator[tuple[Place, _Shape, bytes, bytes, bytes]]:
    for branch in branches(query):
        if branch.key is None:
            contains, element = branch.contains or (None, b"")
            shape = _Shape(tuple(path for path, _ in branch.equal), contains, branch.columns)
            fixed = b"".join(key for _, key in branch.equal) + element
            for low, high in branch.ranges:
                yield query.prefix or query.scope.collection, shape, fixed, low, high


def _probe(anchors: dict[FieldPath, _Shapes[T]], document: Document, found: set[T]) -> None:
    candidates: Iterable[FieldPath] = anchors if len(anchors) <= _FEW_ANCHORS else [NAME, *_paths(document.fields)]
    for anchor in candidates:
        if (shapes := anchors.get(anchor)) is None:
            continue
        for (equal, contains, columns), trees in shapes.items():
            fixed = b""
            for path in equal:
                fixed += field_key(document, path) or b"\xff"
            point = None
            for element in (b"",) if contains is None else element_keys(document, contains):
                if (tree := trees.get(fixed + element)) and (point := point or position(document, columns)):
                    tree.collect(point, found)


def _paths(fields: Fields, above: FieldPath = ()) -> Iterator[FieldPath]:
    for name, value in fields.items():
        yield (*above, name)
        if is_map(value):
            yield from _paths(value, (*above, name))
