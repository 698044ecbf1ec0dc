"""Produces rows that are not in the source's order: for ORDER BY without an index, GROUP BY, aggregates and DISTINCT.

Each such row has a key that is unique and is the same on every run. The key is the row's ORDER BY values, followed by
its group, its value (for DISTINCT) or its position in the source. A page is then the rows with the least keys from a
given key on, which one pass over the source finds in bounded memory. If memory can be reserved, that pass also keeps
the rows of later pages.
"""

from bisect import insort
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from hashlib import blake2b

from starfire.core.documents.paths import escape
from starfire.core.documents.sort_keys import invert
from starfire.languages.sql import limits, turns
from starfire.languages.sql.blocks import Block
from starfire.languages.sql.cursors import Reservation
from starfire.languages.sql.groups import Groups
from starfire.languages.sql.operators import member
from starfire.languages.sql.run import ENTRY_BYTES, ITEM
from starfire.languages.sql.scan import Scan, ScanCounts, Slice
from starfire.languages.sql.source import ItemSource, listed
from starfire.languages.sql.values import UNDEFINED, encode, order_key

_KEY_BYTES_IN_TOKEN = 512
_PASS_BYTES = 8 * limits.PAGE_BYTES
"""The memory that one pass over the source may use for rows before it must reserve more from the cursor cache."""
_RESERVED_AT_ONCE = 1024 * 1024
_ROW_WORK = 6
_RECENT_ROWS, _RECENT_ROW_BYTES = 4096, 512

Keyed = Generator[tuple[bytes, Callable[[], bytes | None]], None, None]
"""Yields each row's key, with a function that builds the row and is valid only until the next key is yielded.

Rows are built on request because many are never needed.
"""
Places = Generator[bytes, None, None]
Cutoff = Callable[[], bytes | None]
"""Returns the key at and above which no more rows are wanted, or None if there is no such key yet."""


class SortedRows:
    """The cursor of a sorting query, which yields the result rows in order, beginning at the sort key `start`.

    It holds the next rows in memory, as many as fit. When those run out, it scans the source again for more.
    """

    def __init__(self, start: bytes) -> None:
        self._keys: list[bytes] = []
        """The keys of the held rows, in order. A key that is not in `_rows` is skipped."""
        self._next = 0
        self._rows: dict[bytes, bytes] = {}
        self._rest: bytes | None = start
        """The least key of the rows that are not held, or None if there are no more."""
        self._time = 0
        self.first_pass: ScanCounts | None = None
        self.size = 0

    def rows(
        self,
        scan: Scan,
        block: Block,
        source_of: Callable[[], ItemSource],
        wanted: int,
        room: Reservation | None = None,
    ) -> Generator[tuple[bytes, int, bytes], None, None]:
        """Yield the rows in order. Taking more than `wanted` rows costs another pass over the source.

        A row stays held until the next row is requested, so the row that ends one page can start the next.
        """
        while True:
            while self._next < len(self._keys):
                turns.spend(2)
                key = self._keys[self._next]
                if key in self._rows:
                    yield key, 0, self._rows[key]
                    self._remove(key)
                self._keys[self._next] = b""
                self._next += 1
            if self._rest is None:
                return
            least, source = _Least(wanted, room), source_of()
            least.add_all(_keyed(scan, block, source, least.find_cutoff), self._rest)
            self._keys, self._next = least.trim(), 0
            self._rows, self._rest, self.size, self._time = least.rows, least.cutoff, least.size, source.time
            self.first_pass = self.first_pass or scan.tally

    def catch_up(self, scan: Scan, block: Block, source: ItemSource) -> bool:
        """Update the held rows with the writes made since they were found. Return False if that is not possible.

        Groups and distinct rows stay as they were found, since one write could change any of them.
        """
        if block.grouping is not None or block.select.distinct or block.feed is not None:
            return True
        if (changes := turns.wait(source.changes_since(self._time))) is None:
            return False
        start = self._keys[self._next]
        # Remove the old rows without applying WHERE, which may read the clock and so give a different answer this time.
        with closing(_keyed(scan, replace(block, where=None), listed(changes.before, source.format))) as old:
            for key, _ in old:
                self._remove(key)
        with closing(_keyed(scan, block, listed(changes.after, source.format))) as new:
            for key, row_of in new:
                if key >= start and (self._rest is None or key < self._rest) and (row := row_of()) is not None:
                    turns.spend(len(self._keys) // 1024)
                    insort(self._keys, key, self._next)
                    self._rows[key] = row
                    self.size += _size(key, row)
                    if self.size > limits.CURSOR_BYTES + _PASS_BYTES:
                        return False
        self._time = source.time
        return True

    def _remove(self, key: bytes) -> None:
        if (row := self._rows.pop(key, None)) is not None:
            # Subtract only the row's size, because the memory of its key and its dictionary entry may stay in use.
            self.size -= len(row)


def shorten(key: bytes) -> tuple[bytes, bytes]:
    """Return a prefix of the key that fits in a token, and the key's digest, which is empty if nothing was cut."""
    return key[:_KEY_BYTES_IN_TOKEN], _digest(key) if len(key) > _KEY_BYTES_IN_TOKEN else b""


def restore(scan: Scan, block: Block, source_of: Callable[[], ItemSource], start: bytes, digest: bytes) -> bytes:
    """Return the whole key that `shorten` reduced to `start` and `digest`, searching the source if necessary.

    If that key's row is gone, return `start`. Rows that share the prefix may then repeat, but no row is lost.
    """
    if digest:
        with closing(_keyed(scan, block, source_of())) as keyed:
            for key, _ in keyed:
                if key.startswith(start) and _digest(key) == digest:
                    return key
    return start


def _digest(key: bytes) -> bytes:
    turns.spend_on_bytes(len(key))
    return blake2b(key, digest_size=16).digest()


def _size(key: bytes, row: bytes) -> int:
    return len(key) + len(row) + ENTRY_BYTES


class _Least:
    """Collects the rows with the least keys. When full, it drops the greater half, which makes adding rows cheap."""

    def __init__(self, count: int, room: Reservation | None) -> None:
        self._count = count
        self._room = room
        self._capacity = _PASS_BYTES + (room.size if room else 0)
        self.size = 0
        self.rows: dict[bytes, bytes] = {}
        self.cutoff: bytes | None = None
        """The least key that has been dropped, or None if no key has been."""

    def find_cutoff(self) -> bytes | None:
        return self.cutoff

    def add_all(self, keyed: Keyed, start: bytes) -> None:
        rows = self.rows
        with closing(keyed):
            for key, row_of in keyed:
                wanted = key >= start and (self.cutoff is None or key < self.cutoff) and key not in rows
                if wanted and (row := row_of()) is not None:
                    rows[key] = row
                    self.size += _size(key, row)
                    if len(rows) > 2 * self._count:
                        self.trim()
                    elif self.size > self._capacity and not self._grow():
                        self.trim(self._capacity // 2)

    def _grow(self) -> bool:
        more = self.size - self._capacity + _RESERVED_AT_ONCE
        if granted := self._room is not None and self._room.grow(more):
            self._capacity += more
        return granted

    def trim(self, most_bytes: int | None = None) -> list[bytes]:
        """Drop the greatest keys until the row count and `most_bytes` are met, and return the other keys in order."""
        keys = turns.paced_sort(self.rows)
        while len(keys) > self._count or (most_bytes is not None and self.size > most_bytes and len(keys) > 1):
            turns.spend(2)
            self.cutoff = key = keys.pop()
            self.size -= _size(key, self.rows.pop(key))
        return keys


def _keyed(scan: Scan, block: Block, source: ItemSource, cutoff: Cutoff = lambda: None) -> Keyed:
    if not block.select.distinct:
        return _by_place(scan, block, _places(scan, block, source, cutoff))
    places = _places(scan, block, source, lambda: None) if block.grouping else scan.matches(block, source)
    by_value = _by_value(scan, block, places)
    return by_value if block.sorted_by_row or not block.order else _first_of_each(scan, by_value)


def _places(scan: Scan, block: Block, source: ItemSource, cutoff: Cutoff) -> Places:
    return _groups(scan, block, source) if block.grouping else _positions(scan, block, source, cutoff)


def _positions(scan: Scan, block: Block, source: ItemSource, cutoff: Cutoff) -> Places:
    with closing(scan.slices(block, source)) as slices:
        for part in slices:
            beaten = _beaten(scan, block, part, cutoff())
            for position, row in scan.matches_in(block, part):
                if position in beaten:
                    continue
                # A merged query identifies a row by its item's id rather than by its position in the scan. An SDK
                # changes WHERE between pages, so the next page may scan another index.
                item = order_key(member(scan.frame[ITEM], "id")) if block.merged else escape(position)
                yield item + row.to_bytes(3)


def _beaten(scan: Scan, block: Block, part: Slice, cutoff: bytes | None) -> set[bytes]:
    """Return the positions of the items that can be skipped, as they are sure to sort after the key `cutoff`.

    This uses a quick bound on each item's first sort key.
    """
    if cutoff is None or not block.order or not block.is_flat or (best_cases := block.order[0].best_cases) is None:
        return set()
    beaten = set()
    for position, best in zip(part.positions, best_cases(scan.frame, part.items), strict=True):
        if best is not None and (invert(order_key(best)) if block.order[0].descending else order_key(best)) > cutoff:
            beaten.add(position)
    return beaten


def _groups(scan: Scan, block: Block, source: ItemSource) -> Places:
    assert block.grouping is not None
    frame, run = scan.frame, scan.run
    with run.holding() as hold:
        groups = Groups(block.grouping, hold)
        with closing(scan.slices(block, source)) as slices:
            for part in slices:
                if not (block.is_flat and groups.is_narrow):
                    for _ in scan.matches_in(block, part):
                        groups.add(frame)
                elif items := scan.matching_items(block, part):
                    groups.add_items(frame, items)
        for key in groups.each(frame, block.work):
            run.visits = 0
            run.row += 1
            yield key


def _by_place(scan: Scan, block: Block, places: Places) -> Keyed:
    row_of = partial(scan.encoded_row, block)
    with closing(places):
        for place in places:
            turns.spend(_ROW_WORK)
            if (key := block.sort_key(scan.frame)) is not None:
                yield key + place, row_of


def _by_value(scan: Scan, block: Block, rows: Generator[object, None, None]) -> Keyed:
    """Key the rows of a DISTINCT by their values, so that equal rows with equal sort keys share one key.

    A key ends with the length of the part that encodes the row, so that `_first_of_each` can split that part off.
    """
    # Most rows are repeats, so skip those by their JSON, which is far quicker to make than an order key.
    recent: set[bytes] = set()
    with closing(rows):
        for _ in rows:
            row = block.project(scan.frame)
            if row is UNDEFINED or (key := block.sort_key(scan.frame) if block.order else b"") is None:
                continue
            encoded = encode(row)
            if (seen := key + encoded) in recent:
                continue
            if len(seen) <= _RECENT_ROW_BYTES and len(recent) < _RECENT_ROWS:
                recent.add(seen)
            value = order_key(row)
            yield key + value + len(value).to_bytes(4), partial(bytes, encoded)


def _first_of_each(scan: Scan, by_value: Keyed) -> Keyed:
    """Yield each distinct row once, under its least key. Equal rows may sort far apart, so all are kept in memory."""
    first: dict[bytes, tuple[bytes, bytes]] = {}
    with scan.run.holding() as hold:
        with closing(by_value):
            for key, row_of in by_value:
                value = key[-4 - int.from_bytes(key[-4:]) :]
                if value not in first:
                    first[value] = key, (row := row_of() or b"")
                    hold(len(value) + len(key) + len(row) + ENTRY_BYTES)
                elif key < (known := first[value])[0]:
                    first[value] = key, known[1]
                    hold(len(key) - len(known[0]))
        for key, row in turns.paced(first.values(), _ROW_WORK):
            yield key, partial(bytes, row)
