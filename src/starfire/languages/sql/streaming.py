"""Produces the rows of a query that needs no sort, in the order of the source's items.

A page starts at its token's position, so usually nothing is read twice. But restarting is costly in some places: deep
within one item's joined rows, or in a source that has to sort. There, a page reads ahead as far as a restart would
cost, and keeps those rows in a cursor. This keeps the total cost of all the pages linear.
"""

from collections import deque
from collections.abc import Generator
from contextlib import closing

from starfire.core.documents.errors import StarfireError
from starfire.languages.sql import turns
from starfire.languages.sql.blocks import Block
from starfire.languages.sql.cursors import Reservation
from starfire.languages.sql.run import ENTRY_BYTES
from starfire.languages.sql.scan import Scan, ScanCounts
from starfire.languages.sql.source import ItemSource
from starfire.languages.sql.values import UNDEFINED, encode, order_key

_CHEAP_RESTART = 256
"""A query keeps no cursor if resuming from its token would reread at most this many items or joined rows."""
_RESERVED_AT_ONCE = 256 * 1024

Row = tuple[bytes, int, bytes]
"""A result row: its item's position in the source, its number among that item's joined rows, and its JSON."""
Rows = Generator[Row, None, None]


def streamed(scan: Scan, block: Block, source: ItemSource, place: bytes | None = None, number: int = 0) -> Rows:
    previous = None
    with closing(scan.matches(block, source, place, number)) as matches:
        for position, row in matches:
            if not block.select.distinct:
                if (encoded := scan.encoded_row(block)) is not None:
                    yield position, row, encoded
            elif (value := block.project(scan.frame)) is not UNDEFINED and (key := order_key(value)) != previous:
                previous = key
                yield position, row, encode(value)


class RowsAhead:
    """The cursor of a streaming query: the rows that were read ahead. The last row only marks where reading resumes."""

    def __init__(self, time: int, spans_items: bool) -> None:
        self._rows: deque[tuple[bytes, int, bytes, int, int, int, int]] = deque()
        """For each row: the `Row`, its item's size, and the `ScanCounts` of the reading done since the previous row.

        These are plain tuples, which the garbage collector stops tracking.
        """
        self._time = time
        self._spans_items = spans_items
        self.size = 0

    def __len__(self) -> int:
        return len(self._rows)

    @classmethod
    def read(cls, scan: Scan, source: ItemSource, first: Row, rest: Rows, room: Reservation) -> "RowsAhead | None":
        """Read ahead from `first`, the next page's first row. Return None if restarting there would be cheap."""
        place, number, _ = first
        items = source.restart_cost()
        if max(items, number) <= _CHEAP_RESTART:
            return None
        ahead = cls(source.time, spans_items=items > _CHEAP_RESTART)
        row: Row | None = first
        before, last_item = scan.tally, scan.items_loaded + items
        while row is not None:
            turns.spend(8)
            loaded, size, matched = (now - then for now, then in zip(scan.tally, before, strict=True))
            ahead._rows.append((*row, scan.item_bytes, loaded, size, matched))
            ahead.size += _size(row)
            before = scan.tally
            is_near = scan.items_loaded < last_item if ahead._spans_items else row[0] == place and row[1] < 2 * number
            if not is_near or (ahead.size > room.size and not room.grow(_size(row) + _RESERVED_AT_ONCE)):
                break
            try:
                row = next(rest, None)
            except StarfireError:
                # A row that fails while reading ahead is not this page's error. The page that reaches the row reports
                # it.
                break
        return ahead

    def is_current(self, source: ItemSource) -> bool:
        if (changes := turns.wait(source.changes_since(self._time))) is None:
            return False
        self._time, place = source.time, self._rows[0][0]
        return not any(self._spans_items or position == place for position, _ in (*changes.before, *changes.after))

    def rows(self, scan: Scan, block: Block, source: ItemSource) -> Rows:
        """Yield the held rows and then the rows after them. The scan counts them all as if it had just read them."""
        scan.count(ScanCounts(1, self._rows[0][3], 1))
        while len(self._rows) > 1:
            turns.spend(4)
            yield self._rows[0][:3]
            self.size -= _size(self._rows.popleft()[:3])
            scan.count(ScanCounts(*self._rows[0][4:]))
        place, number, _, item_bytes, *_ = self._rows.pop()
        scan.count(ScanCounts(1, item_bytes, 1), times=-1)
        yield from streamed(scan, block, source, place, number)


def _size(row: Row) -> int:
    return len(row[0]) + len(row[2]) + ENTRY_BYTES
