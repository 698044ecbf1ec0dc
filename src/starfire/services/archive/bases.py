"""Writes base backups to the archive, and deletes the files that no restore within `--archive-keep` needs."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from starfire.core.documents.errors import StarfireError
from starfire.engine.engine import Engine
from starfire.services.archive import layout
from starfire.services.archive.checkpoint import Checkpoint
from starfire.services.archive.layout import BASES, GAPS, LOG, PARTS, Archive, Base, name_of
from starfire.services.archive.sealing import BadArchive
from starfire.services.archive.segments import SegmentWriter
from starfire.services.transfer.backup import taking

logger = logging.getLogger(__name__)

_DAY_MICROS = 86_400_000_000
_LEAST_LOG_BYTES = 256 * 1024 * 1024
_LOG_BYTES_PER_BASE_BYTE = 4
"""A new base backup is due when the log archived since the last one is this many times that backup's size.

This bounds how much a restore must replay. A lower number would make the server take backups more often.
"""


class BaseWriter:
    def __init__(self, engine: Engine, archive: Archive, segments: SegmentWriter, keep_seconds: float) -> None:
        self._engine = engine
        self._archive = archive
        self._segments = segments
        self._keep = int(keep_seconds * 1e6)
        self._latest_time = self._latest_size = 0
        self._log_bytes_before = 0
        """The value of `SegmentWriter.bytes_written` when the latest base backup was taken.

        It is negative if that backup was taken before this process started.
        """
        self._surveyed_at: int | None = None

    async def step(self, checkpoint: Checkpoint, catch_up: Callable[[], Awaitable[object]]) -> None:
        """Take a base backup if one is due. `catch_up` is a function that archives the changelog up to now."""
        if self._surveyed_at is None or checkpoint.through - self._surveyed_at > min(self._keep, _DAY_MICROS) // 24:
            await asyncio.to_thread(self._survey, checkpoint.through)
        if self._is_due(checkpoint):
            await self._take(checkpoint.next_segment, catch_up)
            await asyncio.to_thread(self._survey, checkpoint.through)

    @property
    def is_lacking(self) -> bool:
        """True if the archive is known to have no base backup from which the latest commits could be restored."""
        return self._surveyed_at is not None and self._latest_time <= self._segments.broken_at

    def _is_due(self, checkpoint: Checkpoint) -> bool:
        if self.is_lacking:
            return True
        log_bytes = self._segments.bytes_written - self._log_bytes_before
        is_old = checkpoint.through - self._latest_time > min(self._keep // 2, _DAY_MICROS)
        is_outgrown = log_bytes > max(_LEAST_LOG_BYTES, _LOG_BYTES_PER_BASE_BYTE * self._latest_size)
        return is_outgrown or (is_old and checkpoint.next_segment > self._latest_time)

    async def _take(self, first_segment: int, catch_up: Callable[[], Awaitable[object]]) -> None:
        archive, backup = self._archive, taking.Backup(self._engine)
        base, waiting = Base(first_segment, [], 0), bytearray()

        async def write_part() -> None:
            base.parts.append(await asyncio.to_thread(archive.write_part, first_segment, bytes(waiting)))
            base.size += len(waiting)
            waiting.clear()

        try:
            async for piece in backup.pieces():
                waiting += piece
                if len(waiting) >= layout.PART_BYTES:
                    await write_part()
            await write_part()
            # Archive the log before completing the base backup. That raises if another copy of the store has written to
            # the archive meanwhile.
            await catch_up()
        except StarfireError:
            with contextlib.suppress(StarfireError):
                await asyncio.to_thread(archive.location.delete, base.parts)
            raise
        await asyncio.to_thread(archive.write, name_of(BASES, backup.time), base)

    def _survey(self, now: int) -> None:
        """Find the archive's latest base backup, and delete the files that have expired. This call blocks."""
        archive = self._archive
        bases, log, parts = archive.listing(BASES), archive.listing(LOG), archive.listing(PARTS)
        self._segments.broken_at = max([self._segments.broken_at, *(gap.end - 1 for gap in archive.gaps())])
        part_names = {name for _, name, _ in parts}
        if not bases or (latest := self._whole(bases[-1][1], part_names)) is None:
            self._latest_time = 0
        else:
            later_bytes = sum(size for time, _, size in (*log, *parts) if time >= latest.first_segment) - latest.size
            self._latest_time, self._latest_size = bases[-1][0], latest.size
            self._log_bytes_before = self._segments.bytes_written - later_bytes
        expired = [name for time, name, _ in bases if time <= now - self._keep]
        while expired and (oldest_kept := self._whole(expired[-1], part_names)) is None:
            expired.pop()
        if expired and oldest_kept:
            # Keep the newest expired base backup, since a restore to the start of the retention period needs it. Delete
            # the bases first, so that none outlives the files that it needs. Keep the last segment, which shows where
            # the archived log ends.
            needed_from = oldest_kept.first_segment
            archive.location.delete(expired[:-1])
            older = (*log[:-1], *parts, *archive.listing(GAPS))
            archive.location.delete([name for time, name, _ in older if time < needed_from])
        self._surveyed_at = now

    def _whole(self, name: str, part_names: set[str]) -> Base | None:
        """Return a base backup's description, or None if that is damaged or if a part is missing. This call blocks."""
        try:
            base = self._archive.read(name, Base)
            if missing := set(base.parts) - part_names:
                raise BadArchive(f"The archive's file {min(missing)} is missing.")
        except BadArchive as damage:
            logger.error("The base backup %s cannot be restored. %s", name, damage)
            return None
        return base
