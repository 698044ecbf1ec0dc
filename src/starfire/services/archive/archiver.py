"""The background job that keeps the archive up to date. The leading node runs it for the whole cluster.

Writes never wait for the archive. While the archive cannot be reached, the store keeps the changelog and the catalog's
amendments that have yet to be archived, for up to `--archive-hold`.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

from starfire.core.documents.errors import InvalidArgument, StarfireError, StartupError
from starfire.engine.catalog import TIMED_CATALOG_FORMAT
from starfire.engine.engine import Engine
from starfire.services.archive import checkpoint as checkpoints
from starfire.services.archive.bases import BaseWriter
from starfire.services.archive.checkpoint import Checkpoint
from starfire.services.archive.layout import HEAD, Archive, Window
from starfire.services.archive.locations import Folder
from starfire.services.archive.sealing import BadArchive
from starfire.services.archive.segments import SegmentWriter
from starfire.services.archive.settings import ArchiveSettings

logger = logging.getLogger(__name__)

_START_SECONDS = _STOP_SECONDS = 5


class ArchiveStatus(NamedTuple):
    lag_seconds: float
    """How long ago the archive was last known to be able to restore every commit."""
    error: str | None
    """Why this node's last attempt to archive the changelog or a base backup failed, or None if it succeeded."""


class Archiver:
    def __init__(self, engine: Engine, settings: ArchiveSettings) -> None:
        """Create the archiver before the engine starts.

        Otherwise the engine could discard changelog rows or catalog amendments that have not been archived.
        """
        self.settings = settings
        try:
            self.archive = Archive(settings)
        except StarfireError as error:
            raise StartupError(str(error)) from None
        self._engine = engine
        self._segments = SegmentWriter(engine, self.archive)
        self._bases = BaseWriter(engine, self.archive, self._segments, settings.keep_seconds)
        self._writing = asyncio.Lock()
        self._has_tried_base = asyncio.Event()
        self._is_checked = self._has_started = False
        self._started_at = engine.lane.clock()
        self._errors: dict[str, str] = {}
        engine.catalogs.keeps_amendments = True
        engine.trim_limits.append(self._needed_from)

    async def start(self) -> None:
        """Check the archive, and start the background jobs.

        Raise `StartupError` if the archive can never work with this store. An unreachable archive is retried later.
        """
        is_reachable = False
        try:
            if isinstance(self.archive.location, Folder):
                self.archive.location.create()
            if self._is_possible():
                async with asyncio.timeout(_START_SECONDS):
                    await self._segments.check()
                is_reachable = True
        except (BadArchive, InvalidArgument) as error:
            raise StartupError(f"Cannot archive to {self.settings.location}. {error}") from None
        except (StarfireError, TimeoutError) as error:
            logger.warning("The server starts without its archive, and keeps trying: %s", str(error) or "No answer.")
        self._has_started = True
        self._engine.repeat_as_leader(self.archive_log, self.settings.interval_seconds, self._is_possible)
        self._engine.repeat_as_leader(self.archive_base, when=self._is_possible)
        if is_reachable and self._engine.lane.leads:
            # Wait briefly for the first base backup. A small store then has one before any client connects, so it can
            # be restored to the time of any write.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_tried_base.wait(), _START_SECONDS)

    async def stop(self) -> None:
        """Archive the last commits, if that can be done quickly."""
        if self._has_started and self._engine.lane.leads and self._is_possible():
            with contextlib.suppress(StarfireError, TimeoutError):
                await asyncio.wait_for(self.archive_log(), _STOP_SECONDS)

    def _is_possible(self) -> bool:
        """True once every node has been upgraded to a release that records the time of each catalog change."""
        return self._engine.catalogs.current.format >= TIMED_CATALOG_FORMAT

    async def archive_log(self) -> None:
        await self._catch_up()

    async def _catch_up(self) -> Checkpoint:
        async with self._writing:
            try:
                with self._noting_failure("log"):
                    if not self._is_checked:
                        await self._segments.check()
                        self._is_checked = True
                    return await self._segments.catch_up()
            except BaseException:
                # Check the archive again next time, as a segment may have been written without updating the checkpoint.
                self._is_checked = False
                raise

    async def archive_base(self) -> None:
        if self._has_tried_base.is_set():
            await asyncio.sleep(min(1, self.settings.interval_seconds))
        try:
            # Skip the base backup while archiving the changelog fails. That job reports the fault and retries.
            if not self._errors.get("log"):
                checkpoint = await checkpoints.load(self._engine) if self._is_checked else await self._catch_up()
                assert checkpoint is not None
                with self._noting_failure("base"):
                    await self._bases.step(checkpoint, self._catch_up)
        finally:
            self._has_tried_base.set()

    @contextlib.contextmanager
    def _noting_failure(self, work: str) -> Iterator[None]:
        try:
            yield
        except StarfireError as error:
            self._errors[work] = str(error)
            raise
        self._errors.pop(work, None)

    async def _needed_from(self) -> int | None:
        if (checkpoint := await checkpoints.load(self._engine)) is None:
            return None
        return max(checkpoint.through, self._engine.lane.watermark - int(self.settings.hold_seconds * 1e6))

    async def windows(self) -> list[Window]:
        def read() -> list[Window]:
            has_begun = self.archive.identify() and self.archive.location.get(HEAD) is not None
            return self.archive.windows(self.archive.end()) if has_begun else []

        return await asyncio.to_thread(read)

    async def reach(self, time: int) -> None:
        """Wait briefly for the archive to include every change up to `time`, which may be only moments ago."""
        deadline = asyncio.get_running_loop().time() + self.settings.interval_seconds + _START_SECONDS
        while time <= self._engine.lane.clock() and asyncio.get_running_loop().time() < deadline:
            if (checkpoint := await checkpoints.load(self._engine)) is None or checkpoint.through >= time:
                return
            if self._engine.lane.leads:
                await self._catch_up()
            await asyncio.sleep(0.1)

    async def status(self) -> ArchiveStatus:
        checkpoint = await checkpoints.load(self._engine)
        through = self._started_at if checkpoint is None else checkpoint.through
        # The archived log cannot be restored without a base backup, so while one is lacking it does not count as
        # progress.
        if self._bases.is_lacking and self._engine.lane.leads:
            through = min(through, self._segments.broken_at or self._started_at)
        return ArchiveStatus(max(0, self._engine.lane.clock() - through) / 1e6, next(iter(self._errors.values()), None))
