"""Catching up: bringing one listener's result from an earlier time, or from nothing, to a later time.

The problem. The hub sends deltas only to listeners that are in step with it. A listener is out of step when it is new,
when it resumes from a token, or when its client read too slowly and its backlog was dropped. Keeping every missed delta
would take unbounded memory, and sending the whole result again would cost the client a read for each document.

The idea. The changelog already records what was missed, so a time is all that has to be kept for a listener.

- `whole_result` runs the query, for a listener that has nothing.
- `difference` reads the log between the two times, and notes the documents whose changes touch the query. It reads each
  of those at the later time. A document that matches is sent as entered, and any other as left.
- With a limit or an offset, a change can also move unchanged documents into or out of the result. So if any change
  touches such a query, `difference` runs the query at both times, and compares the results.

An example. A client had the open orders {a, b, c} at time 100, and catches up to 115.

    time   log row                       touches the query   sent, as of 115
    103    a is edited, and stays open   yes                 a entered
    105    b is closed                   yes                 b left
    107    d is created, open            yes                 d left: it is absent at 115, and the client never had it
    109    d is deleted                  yes                 nothing more
    111    z, a closed order, is edited  no                  nothing
    113    a is edited again             yes                 nothing more: the a that was sent has this edit

The unchanged order c is neither read nor sent.

Listeners often catch up together, as after a restart. `SharedReads` runs one read for all listeners that ask for the
same query and times, and keeps a small result for those that come soon after.

This file assumes that:

- both times are at or below the watermark, and the client had the exact result at the earlier time;
- a client can take a document twice, or the departure of one that it never had;
- the subscriber holds back the hub's later deltas until the catching up has been sent (`subscriber.py`);
- on `HistoryTrimmed`, the subscriber resets the target and sends the whole result instead.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import aclosing

from cachebox import LRUCache

from starfire.core.documents.document import Document
from starfire.engine import billing
from starfire.engine.snapshot import Snapshot
from starfire.services.realtime.delta import Delta, pieces
from starfire.services.realtime.view import View, read_window
from starfire.services.realtime.window import Window, needs_window

Deltas = AsyncGenerator[Delta, None]

SHARED_BYTES = 2 * 1024 * 1024
"""The largest result that listeners share. Each listener reads a larger one for itself, at its own pace."""
KEPT_BYTES = 16 * 1024 * 1024
_ENTRY_BYTES = 1024
_KEYS_PER_FETCH = 64
_REMEMBERED_KEYS = 20_000
"""How many sent keys `difference` remembers. Beyond that it may send a document twice, which does no harm."""


async def whole_result(view: View, snapshot: Snapshot) -> Deltas:
    rows = 0
    async for page in snapshot.run(view.query):
        rows += len(page)
        for delta in pieces(view.query, snapshot.time, page):
            yield delta
    if other_reads := billing.other_reads(snapshot, view.query, rows):
        last = Delta(snapshot.time)
        last.other_reads = other_reads
        yield last


async def difference(view: View, old: Snapshot, new: Snapshot, discreet: bool = False) -> Deltas:
    """Yield the deltas that turn the view's result at `old` into its result at `new`.

    If `discreet`, a document that came and went between the two times is not named, as the rules may have forbidden it.
    Raises `HistoryTrimmed` if the log does not reach back to `old`.
    """
    query = view.query
    sent: set[bytes] = set()
    async with aclosing(new.changes_since(old.time, query.log_scopes())) as pages:
        async for changes in pages:
            unsent = (change for change in changes if change.after.key not in sent)
            touched = list(dict.fromkeys(change.after.key for change in unsent if query.is_touched_by(change)))
            if touched and needs_window(query):
                break
            if len(sent) > _REMEMBERED_KEYS:
                sent.clear()
            sent.update(touched)
            # Find the documents that the client had in its old result. Such a document's first change shows its old
            # version, so this page of the changelog is enough to tell.
            earlier = (change.before for change in changes if change.before.version <= old.time)
            had = {document.key for document in earlier if query.match(document)} if discreet else None
            # Read each document at the new time. Its version in this page of the log may be outdated by a later page,
            # and clients cache whatever they are sent.
            for start in range(0, len(touched), _KEYS_PER_FETCH):
                entered: list[Document] = []
                left: list[Document] = []
                for document in await new.get(touched[start : start + _KEYS_PER_FETCH]):
                    if query.match(document):
                        entered.append(document)
                    elif had is None or document.key in had:
                        left.append(document)
                for delta in pieces(query, new.time, entered, left):
                    yield delta
        else:
            return
    async for delta in _compare_windows(view, old, new):
        yield delta


async def _compare_windows(view: View, old: Snapshot, new: Snapshot) -> Deltas:
    query = view.query
    earlier = await read_window(old, query)
    shown = earlier.visible_keys() if earlier else set()
    window = Window(query)
    async for page in new.run(window.rest(None)):
        visible = page[max(0, query.offset - len(window.rows)) :]
        window.extend(page)
        entered = (document for document in visible if document.version > old.time or document.key not in shown)
        for delta in pieces(query, new.time, entered):
            yield delta
    gone = list(shown - window.visible_keys())
    view.offer(window, new.time)
    for start in range(0, len(gone), _KEYS_PER_FETCH):
        documents = await new.get(gone[start : start + _KEYS_PER_FETCH])
        left: list[Document | bytes] = [each if each.version > old.time else each.key for each in documents]
        for delta in pieces(query, new.time, (), left):
            yield delta


class SharedReads:
    """Runs each read once, however many listeners ask for it together or soon after."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[list[Delta] | None]] = {}
        self._kept = LRUCache[Hashable, list[Delta] | None](KEPT_BYTES, getsizeof=_size)
        """The results of finished reads. A result that is too large to share is recorded as None."""

    async def read(self, key: Hashable, start: Callable[[], Deltas]) -> Deltas:
        if key in self._kept:
            deltas = self._kept[key]
        else:
            if key not in self._running:
                self._running[key] = asyncio.create_task(self._collect(key, start()))
                self._running[key].add_done_callback(lambda task: task.cancelled() or task.exception())
            deltas = await asyncio.shield(self._running[key])
        if deltas is None:
            async for delta in start():
                yield delta
        else:
            for delta in deltas:
                yield delta

    async def _collect(self, key: Hashable, reading: Deltas) -> list[Delta] | None:
        deltas, size = [], 0
        try:
            async for delta in reading:
                deltas.append(delta)
                size += delta.size
                if size > SHARED_BYTES:
                    break
        finally:
            del self._running[key]
            await reading.aclose()
        result = deltas if size <= SHARED_BYTES else None
        if _size(key, result) <= self._kept.maxsize:
            self._kept[key] = result
        return result


def _size(key: Hashable, deltas: list[Delta] | None) -> int:
    return _ENTRY_BYTES + sum(delta.size for delta in deltas or ())
