"""The engine of a reader: a process that follows the writers' parts of the changelog (lanes), and writes none.

A reader publishes no head (the time up to which a lane is complete), so no writer ever waits for it. Two things follow,
which a writer need not think about:

- A change to the catalog is acknowledged once the lanes have adopted it, whether or not the readers have. So a reader
  **catches up** before it looks at the catalog for a request.
- The leader removes a dropped keyspace or index once the lanes have adopted the removal. So a reader reads the heads
  again after each read that may have missed something. The engine's usual checks then notice the removal.

A reader commits nothing: its front ends forward writes. It does change the catalog, which needs no lane.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast

from starfire.core.documents.document import Document
from starfire.core.documents.errors import StarfireError, Unavailable
from starfire.engine import jobs, membership
from starfire.engine.catalog import Database
from starfire.engine.engine import Engine
from starfire.engine.lane import STALE_MICROS, Lane
from starfire.engine.reading import Reading
from starfire.storage.store import IndexRange, Member, Page, Store

_FRESH_HEAD_SECONDS = 0.25

T = TypeVar("T")


async def _no_writer(time: int | None) -> None:
    raise Unavailable("No writer can be reached.")


class ReaderLane(Lane):
    """A reader's view of how far each writer has committed. Its lane number is 0, which no writer has."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.advance: Callable[[int | None], Awaitable[None]] = _no_writer
        """Asks a writer to declare the changelog complete up to a time or, given None, up to the present."""
        self._revision: object = None
        self._asked_at = float("-inf")
        self._caught_up: set[asyncio.Task[Any] | None] = set()

    async def join(self, address: str) -> None:
        await self.refresh()

    def request_head(self) -> None:
        """Do nothing, since a reader commits nothing and so has no progress to publish."""

    @property
    def owes_head(self) -> bool:
        return False

    async def refresh(self) -> None:
        revision = self._store.revision()
        if revision is None or revision != self._revision:
            await super().refresh()
            self._revision = revision

    def _observe(self, members: list[Member]) -> None:
        if not members and self.greatest > self.watermark:
            # Every writer has left, so the changelog is complete. A writer that joins later commits at later times.
            self.watermark = self.greatest
            for observer in self.on_advance:
                observer()
        super()._observe(members)

    def has_adopted(self, catalog_version: int) -> bool:
        return not self.members or super().has_adopted(catalog_version)

    async def caught_up(self, handle: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Load the writers' progress, and then handle a request, whose first strong read need not load it again."""
        await self.refresh()
        self._caught_up.add(task := asyncio.current_task())
        try:
            return await handle(*arguments)
        finally:
            self._caught_up.discard(task)

    async def strong_time(self) -> int:
        if (task := asyncio.current_task()) in self._caught_up:
            self._caught_up.remove(task)
        else:
            await self.refresh()
        if self.clock() - self.greatest > STALE_MICROS:
            await self._freshen()
        needed = self.greatest
        if self.watermark < needed:
            await self.until(lambda: self.watermark >= needed)
        return self.watermark

    async def _freshen(self) -> None:
        """Ask a writer to publish a newer time, so that read times stay current. Reads are correct even if it fails."""
        # Ask rarely, since this reader's clock may simply be ahead of the writers'.
        if (now := asyncio.get_running_loop().time()) - self._asked_at > STALE_MICROS / 1e6:
            self._asked_at = now
            with contextlib.suppress(StarfireError, TimeoutError):
                async with asyncio.timeout(_FRESH_HEAD_SECONDS):
                    await self.advance(None)
                await self.refresh()

    async def reach(self, time: int) -> None:
        if time > self.watermark:
            await self.refresh()
        if time > self.greatest:
            await self.advance(time)
            await self.refresh()
        await self.until(lambda: self.watermark >= time)


class _Following(membership.Membership):
    """Polls the writers' progress for a reader, at a rate that is bounded however fast the writers commit."""

    async def poll(self) -> None:
        await super().poll()
        # Record the time of this poll, since a refresh leaves `refreshed_at` alone if the store has not changed.
        self._lane.refreshed_at = asyncio.get_running_loop().time()

    def _next_poll(self, now: float) -> float:
        lane, wait = self._lane, membership.IDLE_POLL_SECONDS
        if lane.greatest != self._greatest:
            self._greatest, self._moved_at = lane.greatest, now
        if lane.is_awaited:
            wait = 0 if self._hinted else membership.AWAITED_POLL_SECONDS
        elif self.has_listeners() and (self._hinted or lane.watermark < lane.greatest):
            wait = membership.AWAITED_POLL_SECONDS
        elif self.has_listeners() and now - self._moved_at < membership.ACTIVE_SECONDS:
            wait = membership.ACTIVE_POLL_SECONDS
        return lane.refreshed_at + wait


class _CheckedReads:
    """The store behind a reader's snapshots. It reloads the catalog after a read that may have missed removed data."""

    def __init__(self, store: Store, lane: Lane) -> None:
        self._store, self._lane = store, lane

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def get_many(self, keyspace: int, keys: Sequence[bytes], at: int | None = None) -> list[Document]:
        documents = await self._store.get_many(keyspace, keys, at)
        for document in documents:
            if not document.exists:
                await self._lane.refresh()
                break
        return documents

    async def scan(self, keyspace: int, index: IndexRange, limit: int, reverse: bool = False) -> Page:
        page = await self._store.scan(keyspace, index, limit, reverse)
        await self._lane.refresh()
        return page

    async def count(self, keyspace: int, index: IndexRange, limit: int) -> tuple[int, bytes | None]:
        counted = await self._store.count(keyspace, index, limit)
        await self._lane.refresh()
        return counted


class ReaderEngine(Engine):
    lane: ReaderLane
    lane_type = ReaderLane

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._checked = cast(Store, _CheckedReads(self.store, self.lane))
        self.catalogs.folds = False
        self.membership = _Following(self.store, self.lane)

    async def start(self, address: str = "") -> None:
        await self.lane.join(address)
        self.repeat(self.field_indexer.step)
        self.repeat(self.membership.poll)

    async def stop(self) -> None:
        await jobs.cancel_all(self._tasks)

    async def catch_up(self) -> None:
        await self.lane.refresh()

    def _reading(self, database: Database, time: int) -> Reading:
        return Reading(self._checked, database.keyspace, time, self._watermark)

    async def commit(self, *arguments: Any, **options: Any) -> Any:
        raise RuntimeError("A reader cannot commit. Its front end should have forwarded the request.")

    commit_each = commit
