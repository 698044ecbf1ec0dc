"""Writes the changelog to the archive, one segment at a time.

The problem: a segment and the store's checkpoint cannot be written together, a leader may be deposed between the two,
and somebody may start a copy of the store on the same archive. None of that may leave a hole, or mix two histories.

The idea: a segment is named after the time at which it starts, and a file is never replaced. So the segments form one
chain, whoever writes them. A server that finds its next segment already there compares that segment with its own log:

    checkpoint    the archive has          the server
    next = 100    log/100, until 150       finds the same changes in its log, and goes on from 150
    next = 100    log/100, until 150       finds other changes: it runs a diverged copy of the store, and stops

The catalog has no rows in the changelog. A segment carries the catalog's amendments instead, and each of those holds
the time from which it applies.
"""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import AsyncIterator, Iterable

import msgspec
from msgspec.structs import replace

from starfire.core.documents.errors import HistoryTrimmed, Unavailable
from starfire.engine.engine import Engine
from starfire.services.archive import checkpoint as checkpoints
from starfire.services.archive import layout
from starfire.services.archive.checkpoint import Checkpoint
from starfire.services.archive.layout import GAPS, HEAD, LOG, Archive, ArchiveHead, Segment, name_of
from starfire.services.archive.sealing import HISTORY_BYTES, BadArchive
from starfire.services.transfer.backup.taking import UNSAVED_DATABASE
from starfire.services.transfer.typed_json import time_text
from starfire.storage.store import LoggedVersion

logger = logging.getLogger(__name__)

_SEGMENT_MICROS = 60_000_000
"""The longest span of time in one segment. A backlog thus goes out in steps, and a failure loses only one step."""
_BYTES_PER_ROW = 64
_ADVICE = "Two histories cannot share an archive: give this server a new, empty one."


class SegmentWriter:
    def __init__(self, engine: Engine, archive: Archive) -> None:
        self._engine = engine
        self._archive = archive
        self._has_identified = False
        self.bytes_written = 0
        self.broken_at = 0
        """When changes were last found missing from the archive. Restoring to a later time needs a new base backup."""

    async def check(self) -> None:
        """Raise if the archive belongs to another store. The leading node claims an empty archive for this store."""
        engine, archive = self._engine, self._archive
        checkpoint = await checkpoints.load(engine)
        if checkpoint is None and engine.lane.leads:
            # Saving a checkpoint keeps the changelog from being trimmed, even while the archive is unreachable.
            checkpoint = await self._start_history()
        if not await asyncio.to_thread(archive.identify):
            if self._has_identified:
                raise Unavailable("The archive has vanished. Put it back, or restart the server to begin a new one.")
            if checkpoint is None or not engine.lane.leads:
                return
            if checkpoint.is_claimed:
                logger.warning("The archive is empty, so a new one begins. It does not continue the earlier one.")
                checkpoint = await self._start_history()
            await asyncio.to_thread(archive.claim, checkpoint.history)
        if (checkpoint := await checkpoints.load(engine)) is None or checkpoint.history != archive.history:
            raise BadArchive(
                f"The archive holds another store's data, or this store's from before a restore. {_ADVICE}"
            )
        self._has_identified = True
        if engine.lane.leads:
            await self._resume(checkpoint)

    async def _start_history(self) -> Checkpoint:
        await self._engine.database(UNSAVED_DATABASE)
        now = await self._engine.lane.strong_time()
        checkpoint = Checkpoint(secrets.token_bytes(HISTORY_BYTES), now, now, self._engine.catalogs.current.version)
        await checkpoints.save(self._engine, checkpoint)
        return checkpoint

    async def _resume(self, checkpoint: Checkpoint) -> None:
        """Advance the checkpoint past any segments that were archived without it being updated."""
        if checkpoint.last_segment is not None:
            name = name_of(LOG, checkpoint.last_segment)
            if await asyncio.to_thread(self._archive.location.get, name) is None:
                logger.error("The archive has lost %s. A new base backup will be taken.", name)
                self.broken_at = checkpoint.through
        head = await asyncio.to_thread(self._archive.find, HEAD, ArchiveHead)
        while segment := await self._next_in_archive(checkpoint):
            if not await self._is_own(checkpoint, segment):
                raise _diverged(checkpoint)
            checkpoint = _after(checkpoint, segment)
        # If the archive is still ahead of this store's checkpoint, the segments between them have expired. Nothing can
        # then prove that both hold the same history.
        if head is not None and head.next_segment > checkpoint.next_segment:
            raise _diverged(checkpoint)
        await checkpoints.save(self._engine, replace(checkpoint, is_claimed=True))

    async def _next_in_archive(self, checkpoint: Checkpoint) -> Segment | None:
        return await asyncio.to_thread(self._archive.find, name_of(LOG, checkpoint.next_segment), Segment)

    async def _is_own(self, checkpoint: Checkpoint, segment: Segment) -> bool:
        if segment.until > await self._engine.lane.strong_time():
            return False
        if segment.is_gap:
            return True
        amendments = await self._engine.store.load_amendments(checkpoint.catalog_version) or []
        own, archived = hashlib.sha256(), hashlib.sha256()
        try:
            async for rows in self._rows(checkpoint.through, segment.until):
                own.update(_each_encoded(rows))
        except HistoryTrimmed:
            return False

        def read_archived() -> None:
            for part in self._archive.parts_of(segment):
                archived.update(_each_encoded(layout.unpack_rows(part)))

        await asyncio.to_thread(read_archived)
        return own.digest() == archived.digest() and amendments[: len(segment.amendments)] == segment.amendments

    async def catch_up(self) -> Checkpoint:
        """Archive every commit that has been acknowledged so far. Call this only after `check` has succeeded."""
        engine = self._engine
        checkpoint = await checkpoints.load(engine)
        assert checkpoint is not None
        now = await engine.lane.strong_time()
        while checkpoint.through < now:
            try:
                segment = await self._gather(checkpoint, min(now, checkpoint.through + _SEGMENT_MICROS))
            except HistoryTrimmed:
                segment = await self._give_up(checkpoint)
            if segment.is_gap or segment.amendments or segment.parts or segment.last_part:
                size = await asyncio.to_thread(self._archive.write, name_of(LOG, checkpoint.next_segment), segment)
                is_contested, checkpoint = not size, _after(checkpoint, segment)
                self.bytes_written += size
            else:
                checkpoint = replace(checkpoint, through=segment.until)
                if checkpoint.through < now:
                    continue
                is_contested = await self._next_in_archive(checkpoint) is not None
            if is_contested:
                # Another server has written a segment. The next call of `check` finds out whether that server shares
                # this store, or runs on a copy of it.
                raise Unavailable("Another server has written to the archive.")
            head = ArchiveHead(checkpoint.next_segment, checkpoint.through)
            await asyncio.to_thread(self._archive.write, HEAD, head, replace=True)
            await checkpoints.save(engine, checkpoint)
        await engine.catalogs.release_amendments(checkpoint.catalog_version)
        return checkpoint

    async def _gather(self, checkpoint: Checkpoint, until: int) -> Segment:
        """Build the next segment from the changelog. Write each part of its rows to the archive, except the last."""
        if (amendments := await self._engine.store.load_amendments(checkpoint.catalog_version)) is None:
            raise HistoryTrimmed
        segment = Segment(until, checkpoint.catalog_version + len(amendments), amendments)
        waiting: list[LoggedVersion] = []
        size = 0
        async for rows in self._rows(checkpoint.through, until):
            waiting += rows
            size += sum([len(row[1]) + len(row[4]) for row in rows]) + _BYTES_PER_ROW * len(rows)
            if size >= layout.PART_BYTES:
                part = await asyncio.to_thread(layout.pack_rows, waiting)
                segment.parts.append(await asyncio.to_thread(self._archive.write_part, checkpoint.next_segment, part))
                self.bytes_written += len(part)
                waiting, size = [], 0
        segment.last_part = await asyncio.to_thread(layout.pack_rows, waiting)
        return segment

    async def _rows(self, after: int, until: int) -> AsyncIterator[list[LoggedVersion]]:
        """Yield pages of the changelog's rows between two times, without the writes to the archive's checkpoint.

        Archiving those writes would move the checkpoint again, so each segment would cause another.
        """
        own = (await self._engine.database(UNSAVED_DATABASE)).keyspace
        async for rows in self._engine.store.logged_versions(after, until):
            yield [row for row in rows if row[0] != own]
            await asyncio.sleep(0)

    async def _give_up(self, checkpoint: Checkpoint) -> Segment:
        now = self.broken_at = await self._engine.lane.strong_time()
        version = self._engine.catalogs.current.version
        logger.error(
            "The store no longer has the changes since %s, so the archive has a gap until its next base backup.",
            time_text(checkpoint.through),
        )
        await asyncio.to_thread(self._archive.write, name_of(GAPS, checkpoint.through, now), None)
        return Segment(now, version, is_gap=True)


def _diverged(checkpoint: Checkpoint) -> BadArchive:
    return BadArchive(f"The archive has changes after {time_text(checkpoint.through)} that this store lacks. {_ADVICE}")


def _after(checkpoint: Checkpoint, segment: Segment) -> Checkpoint:
    return Checkpoint(
        checkpoint.history, segment.until, segment.until, segment.catalog_version, checkpoint.next_segment, True
    )


def _each_encoded(rows: Iterable[LoggedVersion]) -> bytes:
    """Encode each row separately and join the results, so the bytes do not depend on how rows were batched."""
    return b"".join(map(msgspec.msgpack.encode, rows))
