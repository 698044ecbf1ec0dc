"""Removing what nobody can read any more: the old end of the changelog, and the keyspaces that were dropped."""

from collections.abc import Awaitable, Callable, Sequence

from starfire.engine.catalog import Catalog
from starfire.engine.catalog_keeper import CatalogKeeper
from starfire.engine.lane import Lane
from starfire.storage.store import Store

LogHolder = Callable[[], Awaitable[int | None]]
"""Returns the time after which some feature still needs the changelog, or None if it needs none of it."""


class Upkeep:
    def __init__(
        self,
        store: Store,
        lane: Lane,
        catalogs: CatalogKeeper,
        holders: Callable[[], Sequence[LogHolder]],
        retention_seconds: float,
    ) -> None:
        self._store = store
        self._lane = lane
        self._catalogs = catalogs
        self._holders = holders
        self._retention = int(retention_seconds * 1e6)

    async def trim_log(self) -> None:
        """Remove the log rows that are older than the retention, unless a reader on some node or a feed needs them."""
        floor = await self._lane.strong_time() - self._retention
        pins = [self._lane.pin, *(member.head.pin for member in self._lane.members)]
        held = [await needed_from() for needed_from in self._holders()]
        await self._store.trim(min([floor, *filter(None, [*pins, *held])]))

    async def purge_dropped(self) -> None:
        """Remove the records of dropped keyspaces, once no node can still be writing to them."""
        dropped = self._catalogs.current.dropped
        await self._lane.until(lambda: self._lane.has_adopted(max(dropped.values(), default=0)))
        for keyspace in dropped:
            await self._store.purge(keyspace)

        def forget(catalog: Catalog) -> None:
            for keyspace in dropped:
                catalog.dropped.pop(keyspace, None)

        await self._catalogs.update(forget)
        # Free the dropped keyspaces' disk space now, while compaction is cheapest: new writes will soon fill the files
        # that it rewrites.
        await self._store.reclaim()
