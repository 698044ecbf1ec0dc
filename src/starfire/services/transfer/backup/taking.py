"""Takes a backup from a running engine. The backup reads one snapshot, so it blocks no writes."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

import msgspec

from starfire.core.documents.document import Change
from starfire.core.documents.errors import StarfireError, Unavailable
from starfire.core.items.partitions import ALL_ITEMS, ITEMS
from starfire.core.query.query import Query
from starfire.engine.catalog import LINK_KEY_SECTION, Catalog
from starfire.engine.engine import Engine
from starfire.engine.snapshot import Snapshot
from starfire.services.containers.partition_records import GUARDS, SIZES
from starfire.services.feed.registry import feeds_in
from starfire.services.transfer.backup.file_format import MAGIC, Failure, Header, Log, Records, Summary, Writer, flat
from starfire.services.transfer.reading import EVERYTHING

_ATTEMPTS = 100
UNSAVED_DATABASE = "system/archive"
"""The system database for records that belong to this store alone, and so must not reach a restored copy."""


class Backup:
    """Produces one backup file as a stream of chunks."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.writer = Writer()
        self.time = 0
        """The time of the snapshot, once the header has been made."""

    async def pieces(self) -> AsyncIterator[bytes]:
        engine, writer = self._engine, self.writer
        yield MAGIC
        # Find how much of the changelog the feeds need, before taking the snapshot. Their checkpoints only advance, so
        # they cannot need any older changes by the snapshot's time.
        now = await engine.lane.strong_time()
        log_after = min([now, *filter(None, [await needed_from() for needed_from in engine.log_holders])])
        with engine.lane.holding(log_after):
            catalog, self.time = await _moment(engine)
            sections = {name: each for name, each in catalog.sections.items() if name != LINK_KEY_SECTION}
            encoded = msgspec.msgpack.encode(msgspec.structs.replace(catalog, sections=sections))
            yield writer.frame(Header(catalog.format, self.time, log_after, encoded))
            summary = Summary(self.time)
            summary.count_catalog(catalog, len(feeds_in(catalog)))
            for database in catalog.databases.values():
                # Let other tasks run. An empty database produces no frame to pause at, and there may be thousands.
                await asyncio.sleep(0)
                if database.name != UNSAVED_DATABASE:
                    snapshot = engine.snapshot_at(database, self.time, internal=True)
                    async for frame in _frames(snapshot, log_after, summary):
                        yield await asyncio.to_thread(writer.frame, frame)
            yield writer.end(summary)


async def backup(engine: Engine) -> AsyncIterator[bytes]:
    """Yield a backup file for a client. If the backup fails, the file ends with the reason."""
    taken = Backup(engine)
    try:
        async for piece in taken.pieces():
            yield piece
    except StarfireError as error:
        yield taken.writer.frame(Failure(str(error)))


async def _moment(engine: Engine) -> tuple[Catalog, int]:
    """Return a catalog, and a time at which that catalog was current.

    The catalog records how far background jobs have come, so it must match the data. It cannot be read at a past time,
    so this retries until the catalog is the same before and after the time is taken.
    """

    def has_reached(time: int) -> bool:
        return engine.lane.watermark >= time or bool(engine.store.write_refusal)

    await engine.catalogs.load()
    for _ in range(_ATTEMPTS):
        catalog = engine.catalogs.current
        # A node adopts a new catalog before the lanes' heads reach that catalog's time, so wait for them. A backup that
        # paired the catalog with an earlier time could show a database as cleared before it was.
        await engine.lane.until(partial(has_reached, catalog.time))
        time = await engine.lane.strong_time()
        await engine.catalogs.load()
        if engine.catalogs.current.version == catalog.version:
            return catalog, time
    raise Unavailable("Databases, indexes or models are changing without pause. Try again.")


async def _frames(snapshot: Snapshot, log_after: int, summary: Summary) -> AsyncIterator[Records | Log]:
    database = snapshot.database
    for scope in (ALL_ITEMS, ALL_ITEMS._replace(collection=GUARDS)) if database.is_container else (EVERYTHING,):
        async for page in snapshot.run(Query(scope, None)):
            summary.documents += len(page) * database.is_firestore
            summary.items += len(page) * (scope.collection == ITEMS)
            yield Records(database.name, list(map(flat, page)))

    def is_kept(change: Change) -> bool:
        return not (database.is_container and change.collection == SIZES)

    # Back up the changelog of every database, even one that no feed follows. The log is trimmed to the same time for
    # all databases, so each must have its rows from that time on.
    async for logged in snapshot.changes_since(log_after, [EVERYTHING]):
        changes = list(filter(is_kept, logged))
        summary.pending_changes += sum(
            database.is_firestore or (database.is_container and each.collection == ITEMS) for each in changes
        )
        yield Log(database.name, [(flat(each.before), flat(each.after)) for each in changes])
        if deleted := {each.after.key: each.after for each in changes if not each.after.exists}:
            standing = await snapshot.get(list(deleted))
            tombstones = [deleted[each.key] for each in standing if each.version == deleted[each.key].version]
            yield Records(database.name, list(map(flat, tombstones)))
