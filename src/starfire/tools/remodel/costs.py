"""Estimates the requests that a workload operation becomes under a document design, and their cost. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from starfire.tools.remodel.design import Copy, Design, Placement
from starfire.tools.remodel.operations import Join, Read, Rollup, Test, Use, WorkloadOperation, Write
from starfire.tools.remodel.prices import Prices
from starfire.tools.remodel.schema import Table

_RANGE_SHARE = 0.25
"""The share of rows that are assumed to pass a filter other than equality, such as a range."""
_LISTED_VALUES = 5


class CostStep(NamedTuple):
    verb: Literal["read", "query", "count", "create", "replace", "delete", "derive"]
    table: Table
    units: float
    """The step's total cost, over all the `times` that it runs."""
    tests: tuple[Test, ...] = ()
    times: float = 1
    documents: float = 1
    spans: bool = False
    """True if the step is a query that visits every partition."""
    order: tuple[tuple[str | Rollup, bool], ...] = ()
    limit: int | None = None
    together: tuple[Table, ...] = ()
    """Other tables whose documents the same query reads, because they share the partition."""


class Estimate(NamedTuple):
    steps: list[CostStep]
    remainder: list[str]

    @property
    def units(self) -> float:
        return sum(step.units for step in self.steps)


def needed_columns(read: Read, join: Join) -> list[str]:
    """Return the columns that a read needs from a join's parent table, apart from those that the join matches."""
    wanted = set(join.parent.columns)
    for other in read.joins:
        wanted.update(other.columns if other.child is join.parent else ())
        wanted.update(other.parent_columns if other.parent is join.parent else ())
    return [name for name in join.parent.table.columns if name in wanted and name not in join.parent_columns]


def _equal(tests: Sequence[Test]) -> dict[str, str]:
    return {each.column: each.value for each in tests if each.operator == "="}


def _implied(read: Read, use: Use) -> Iterator[tuple[tuple[Use, Test], Test]]:
    """Yield the filters on the table `use` that follow from equality filters on the tables joined to it.

    If `a.x = b.y` is the join, then `b.y = 1` implies `a.x = 1`. Each result is the other table with its filter, and
    then the implied filter.
    """
    for join in read.joins:
        sides = [(join.child, join.columns), (join.parent, join.parent_columns)]
        for (own, columns), (other, theirs) in (sides, sides[::-1]):
            for test in other.tests if own is use and not other.is_optional else ():
                if test.operator == "=" and test.column in theirs:
                    yield (other, test), test._replace(column=columns[theirs.index(test.column)])


class Estimator:
    def __init__(self, design: Design, prices: Prices) -> None:
        self._design = design
        self._sizes = design.sizes
        self._prices = prices

    def operation(self, operation: WorkloadOperation) -> Estimate:
        reads = [self._read(read) for read in operation.reads]
        steps = [step for read in reads for step in read.steps]
        steps += [step for write in operation.writes for step in self._write(operation, write)]
        # Count identical steps once. For example, reading a row and reading its embedded rows are the same request.
        return Estimate(
            list(dict.fromkeys(steps)), list(dict.fromkeys(each for read in reads for each in read.remainder))
        )

    # The methods below estimate the cost of reads.

    def _read(self, read: Read) -> Estimate:
        ways = [read]
        if read.shortcut and all(each in self._design[each.relation.parent].rollups for each in read.rollups):
            ways.insert(0, read.shortcut)
        starts = [(way, use) for way in ways for use in [each for each in way.uses if not each.is_optional] or way.uses]
        return min((self._walk(way, use) for way, use in starts), key=lambda each: each.units)

    def _walk(self, read: Read, start: Use) -> Estimate:
        """Estimate a read that begins with the table `start`, and follows the joins to the other tables.

        A table that no join reaches is read separately.
        """
        is_ordered = all(use is start for use, _, _ in read.order) and not self._design.embedding(start.table)
        implied = dict(_implied(read, start))
        others = [(use, test) for use in read.uses if use is not start and not use.is_optional for test in use.tests]
        is_filtered_later = not implied.keys() >= set(others)
        tests = list(dict.fromkeys([*implied.values(), *start.tests]))
        limit = read.limit if is_ordered and not is_filtered_later and not read.remainder else None
        step, matches = self._find(start.table, tests, limit, read.only_counts)
        if is_ordered and step.verb == "query":
            step = step._replace(order=tuple((by, descends) for _, by, descends in read.order))
        steps, rows = [step], {start: matches}
        known = {start: _equal(tests)}
        remainder = read.remainder + ["sort"] * (not is_ordered and bool(read.order))
        # The tables that are not read, because their columns were copied into another table's documents. Any copies
        # that these tables hold are therefore unavailable.
        unread: set[Use] = set()
        while len(rows) < len(read.uses):
            join = next((each for each in read.joins if (each.child in rows) != (each.parent in rows)), None)
            if join is None:
                use = next(each for each in read.uses if each not in rows)
                step, rows[use] = self._find(use.table, use.tests)
                steps.append(step)
                known[use] = _equal(use.tests)
                continue
            upward = join.child in rows
            origin, use = (join.child, join.parent) if upward else (join.parent, join.child)
            pairs = list(zip(join.columns, join.parent_columns, strict=True))
            pairs = pairs if upward else [(theirs, own) for own, theirs in pairs]
            is_fixed = all(name in known[origin] for name, _ in pairs)
            link = [Test(own, "=", known[origin].get(name, f"@{name}")) for name, own in pairs]
            known[use] = _equal(use.tests + link * is_fixed)
            times = 1 if is_fixed else min(rows[origin], self._sizes.rows[use.table] if upward else rows[origin])
            step, matches = self._find(use.table, link + use.tests)
            rows[use] = times * matches
            if self._is_at_hand(read, join, upward, origin in unread):
                if origin in unread or not (join.relation and self._design.embeds(join.relation)):
                    unread.add(use)
                remainder = remainder + ["filter"] * any((use, test) not in implied for test in use.tests)
            elif is_fixed and origin is start and not use.tests and self._is_beside(join, steps[0]):
                steps[0] = self._merged(steps[0], step)
            else:
                steps.append(self._repeated(step, link, times))
        return Estimate(steps, remainder)

    def _is_at_hand(self, read: Read, join: Join, upward: bool, is_unread: bool) -> bool:
        """True if the document already read on one side of a join holds all that the read needs from the other side."""
        if (relation := join.relation) is None:
            return False
        copies = () if is_unread else self._design[relation.child].copies
        return (not is_unread and self._design.embeds(relation)) or (
            upward and all(Copy(relation, name) in copies for name in needed_columns(read, join))
        )

    def _is_beside(self, join: Join, first: CostStep) -> bool:
        is_shared = self._design[join.child.table].placement == Placement("shared", join.relation, join.columns[0])
        return is_shared and len(first.tests) == 1 and not first.limit and not first.order

    def _merged(self, first: CostStep, second: CostStep) -> CostStep:
        documents = first.documents + second.documents
        size = sum(each.documents * self._design.document_bytes(each.table) for each in (first, second))
        units = self._prices.query(documents, size / max(documents, 1), None)
        return first._replace(verb="query", units=units, documents=documents, together=(*first.together, second.table))

    def _repeated(self, step: CostStep, link: list[Test], times: float) -> CostStep:
        """Return the cheaper way to look up `times` values: repeat `step` for each, or run one IN query for all."""
        if times <= 1:
            return step
        each = step._replace(units=step.units * times, times=times)
        root = self._design.root(step.table)
        documents = min(step.documents * times, self._sizes.rows[root])
        spans = self._prices.has_partitions and self._design[root].placement.kind != "reference"
        values = {test.value for test in link}
        tests = tuple(
            Test(test.column, "IN", f"({test.value}1, {test.value}2)") if test.value in values else test
            for test in step.tests
        )
        at_once = CostStep("query", step.table, self._query(root, documents, spans), tests, 1, documents, spans)
        return at_once if at_once.units <= each.units else each

    def _query(self, root: Table, documents: float, spans: bool, only_counts: bool = False) -> float:
        size = self._design.document_bytes(root)
        return self._prices.query(documents, size, size * self._sizes.rows[root] if spans else None, only_counts)

    def _matches(self, table: Table, tests: Sequence[Test]) -> float:
        equal, rows = _equal(tests), self._sizes.rows[table]
        if table.is_unique(frozenset(equal)):
            return 1
        for relation in table.parents:
            if len(relation.columns) > 1 and equal.keys() >= set(relation.columns):
                rows = min(rows, self._sizes.fan_out(relation))
                tests = [each for each in tests if each.column not in relation.columns]
        for name, operator in dict.fromkeys((each.column, each.operator) for each in tests):
            share = 1 / self._sizes.distinct(table, name)
            rows *= share if operator == "=" else min(1, _LISTED_VALUES * share) if operator == "IN" else _RANGE_SHARE
        return max(rows, 1)

    def _find(
        self, table: Table, tests: Sequence[Test], limit: int | None = None, only_counts: bool = False
    ) -> tuple[CostStep, float]:
        """Return the request that finds a table's rows that pass `tests`, and the estimated number of those rows."""
        equal, matches = _equal(tests), self._matches(table, tests)
        if (relation := self._design.embedding(table)) and equal.keys() >= set(relation.columns):
            pairs = zip(relation.columns, relation.parent_columns, strict=True)
            return self._find(relation.parent, [Test(theirs, "=", equal[own]) for own, theirs in pairs])[0], matches
        root = self._design.root(table)
        placement = self._design[root].placement
        has_key = root is table and bool(table.key) and equal.keys() >= set(table.key)
        has_partition = root is table and (placement.column in equal if placement.column else has_key)
        spans = self._prices.has_partitions and placement.kind != "reference" and not has_partition
        if has_key and not spans:
            named = tuple(
                Test(name, "=", equal[name]) for name in dict.fromkeys((*table.key, placement.column)) if name
            )
            return CostStep("read", table, self._prices.read(self._design.document_bytes(root)), named), matches
        if root is not table and not self._prices.has_partitions:
            # Firestore cannot search the maps in an array, so finding an embedded row costs a read of every parent.
            tests, documents = (), self._sizes.rows[root]
        else:
            matches = min(matches, limit or matches)
            documents = min(matches, self._sizes.rows[root])
        counts = only_counts and root is table
        units = self._query(root, documents, spans, counts)
        return CostStep(
            "count" if counts else "query", table, units, tuple(tests), 1, documents, spans, (), limit
        ), matches

    # The methods below estimate the cost of writes.

    def _write(self, operation: WorkloadOperation, write: Write) -> Iterator[CostStep]:
        table, design = write.table, self._design
        root = design.root(table)
        size = design.document_bytes(root)
        rows: float = write.rows
        documents = 1.0
        if write.verb != "insert":
            search, rows = self._find(table, write.tests)
            documents = search.documents
            yield from [search] if search.verb != "read" else ()
        if root is table and write.verb != "update":
            yield CostStep(
                "create" if write.verb == "insert" else "delete", table, rows * self._prices.create(size), times=rows
            )
        elif write.verb == "update" or not any(
            each.verb == write.verb and each.table is root for each in operation.writes
        ):
            yield CostStep("replace", root, documents * self._prices.replace(size), times=documents)
        yield from self._derived(write, rows)

    def _derived(self, write: Write, rows: float) -> Iterator[CostStep]:
        """Yield the extra steps that a write causes, to keep copies and rollups up to date."""
        design = self._design
        for relation in write.table.parents:
            parent = relation.parent
            relinks = write.verb == "insert" or not write.columns.isdisjoint(relation.columns)
            if relinks and any(copy.relation is relation for copy in design[write.table].copies):
                units = rows * self._prices.read(design.document_bytes(parent))
                yield CostStep("read", parent, units, (Test(parent.key[0], "=", f"@{relation.columns[0]}"),), rows)
            for rollup in design[parent].rollups if not design.embeds(relation) else ():
                inputs = {*rollup.columns, *(name for name, _ in (*rollup.where, *rollup.order))}
                if rollup.relation is relation and (relinks or write.verb == "delete" or inputs & write.columns):
                    yield self._rewrite(parent, rows)
        for relation in write.table.children:
            if any(
                copy.relation is relation and copy.column in write.columns for copy in design[relation.child].copies
            ):
                yield self._rewrite(design.root(relation.child), rows * self._sizes.fan_out(relation))

    def _rewrite(self, table: Table, times: float) -> CostStep:
        return CostStep("derive", table, times * self._prices.replace(self._design.document_bytes(table)), times=times)
