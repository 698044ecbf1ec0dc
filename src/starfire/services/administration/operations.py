"""Runs the Admin API's long-running operations, and keeps their stored records up to date. There are three kinds.

- A change to a database is over before its record is made.
- A **build** of an index or a field is the engine's own work, and goes on after a restart. Its outcome is read from the
  catalog, by whichever node looks first.
- A **job** exports, imports, clones or deletes documents. It runs on the node that was asked, and is not resumed. A
  node that finds the record of a job whose node has gone marks the job as failed.
"""

import asyncio
import contextlib
import copy
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starfire.core.documents.errors import (
    Aborted,
    FailedPrecondition,
    NotFound,
    OutcomeUnknown,
    ResourceExhausted,
    StarfireError,
    Unavailable,
)
from starfire.engine.engine import Engine
from starfire.services.administration import records
from starfire.services.administration.databases import DatabaseFacts
from starfire.services.administration.definitions import FieldChange, IndexBuild
from starfire.services.administration.records import (
    BulkWork,
    JobCancelled,
    OperationKind,
    OperationPhase,
    OperationRecord,
    Subject,
)

logger = logging.getLogger(__name__)

JOBS_AT_ONCE = 2
MOST_JOBS = 50
"""The most jobs that one node holds, running or waiting for their turn."""
_REPORT_SECONDS = 0.5
"""How often a job stores its progress, and so learns whether it has been cancelled."""
_QUICK_SECONDS = 0.25
"""How long a call waits for its operation to end. SDKs pause for a second or more between their polls."""
_RECORDING_ATTEMPTS = 60

BulkJob = AsyncGenerator[None, None]
"""A job yields between its steps, and may be closed at any yield."""


class _Crashed(StarfireError):
    code = 13


class OperationRunner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._jobs: dict[str, asyncio.Task[None] | None] = {}
        """This node's jobs by id. A job is added before its record is stored, so that it never looks abandoned."""
        self._turns = asyncio.Semaphore(JOBS_AT_ONCE)
        self._builds: dict[str, OperationRecord] = {}
        """The index builds that this node began and has not seen end. They are watched to record each outcome."""
        engine.repeat(self.settle_builds, _REPORT_SECONDS)

    async def stop(self) -> None:
        tasks = [task for task in self._jobs.values() if task]
        # Cancel repeatedly, since the MongoDB driver can swallow a cancellation.
        while tasks := [task for task in tasks if task.cancel()]:
            await asyncio.wait(tasks, timeout=_QUICK_SECONDS)

    def _new(self, database: str, kind: OperationKind, subject: Subject, phase: OperationPhase) -> OperationRecord:
        now = self._now()
        return OperationRecord(records.new_id(now), database, kind, subject, now, self._engine.lane.number, phase)

    def _now(self) -> int:
        return self._engine.lane.clock()

    async def finished(self, kind: OperationKind, facts: DatabaseFacts) -> OperationRecord:
        record = self._new(facts.name, kind, facts, OperationPhase.PROCESSING)
        record.end(record.started)
        await records.add(self._engine, record)
        return record

    async def follow(self, database: str, kind: OperationKind, build: IndexBuild | FieldChange) -> OperationRecord:
        """Make the record of a build that has begun."""
        record = self._new(database, kind, build, OperationPhase.PROCESSING)
        with contextlib.suppress(StarfireError):
            await self._engine.lane.until(lambda: self._has_ended(record)[0], _QUICK_SECONDS)
        has_ended, error = self._has_ended(record)
        if has_ended:
            record.end(self._now(), error)
        await records.add(self._engine, record)
        if not has_ended and len(self._builds) < records.KEPT:
            self._builds[record.id] = record
        return record

    async def start(self, database: str, kind: OperationKind, work: BulkWork, job: BulkJob) -> OperationRecord:
        """Queue a job, which reports its progress by updating `work`."""
        if len(self._jobs) >= MOST_JOBS:
            raise ResourceExhausted(f"{MOST_JOBS} exports, imports, clones and bulk deletes are under way already.")
        record = self._new(database, kind, work, OperationPhase.INITIALIZING)
        self._jobs[record.id] = None
        try:
            await records.add(self._engine, record)
        except BaseException:
            del self._jobs[record.id]
            raise
        task = self._jobs[record.id] = asyncio.create_task(self._run(record.id, work, job))
        task.add_done_callback(lambda _: self._jobs.pop(record.id))
        await asyncio.wait([task], timeout=_QUICK_SECONDS)
        # The job has begun, so the caller must learn its name even if the record cannot be read just now.
        with contextlib.suppress(StarfireError):
            return await self.get(database, record.id)
        return record

    async def _run(self, operation_id: str, work: BulkWork, job: BulkJob) -> None:
        error: StarfireError | None = None
        try:
            async with self._turns, aclosing(job):
                await self._report(operation_id, work)
                now = asyncio.get_running_loop().time
                due = now() + _REPORT_SECONDS
                async for _ in job:
                    if now() >= due:
                        # A long job should outlast a moment in which the store takes no writes.
                        with contextlib.suppress(Unavailable, OutcomeUnknown):
                            await self._report(operation_id, work)
                        due = now() + _REPORT_SECONDS
        except StarfireError as failure:
            error = failure
        except Exception:
            logger.exception("The operation %s failed.", operation_id)
            error = _Crashed("The server failed. Its log has the cause.")

        def end(record: OperationRecord) -> None:
            record.subject = work
            record.end(self._now(), error)

        for _ in range(_RECORDING_ATTEMPTS):
            with contextlib.suppress(StarfireError):
                await records.change(self._engine, operation_id, end)
                return
            await asyncio.sleep(1)
        logger.warning("The outcome of the operation %s could not be stored: %s", operation_id, error or "success")

    async def _report(self, operation_id: str, work: BulkWork) -> None:
        """Store a job's progress. Raise if the job must stop, as it was cancelled or its node was taken for dead."""

        def note(record: OperationRecord) -> None:
            record.subject = work
            if record.phase is OperationPhase.INITIALIZING:
                record.phase = OperationPhase.PROCESSING

        record = await records.change(self._engine, operation_id, note)
        if record is None or record.phase is not OperationPhase.PROCESSING:
            raise JobCancelled

    def _has_ended(self, record: OperationRecord) -> tuple[bool, StarfireError | None]:
        """Tell whether an operation that is recorded as unfinished has in fact ended, and with which error."""
        subject, lane = record.subject, self._engine.lane
        if isinstance(subject, IndexBuild | FieldChange):
            state = self._engine.catalogs.current.index_state(record.database.rpartition("/")[2], subject.collection)
            try:
                return subject.is_done(state), None
            except StarfireError as error:
                return True, error
        others = {member.head.lane for member in lane.members} - {lane.number}
        if record.id in self._jobs or record.lane in others:
            return False, None
        return True, Aborted(
            "The server stopped running the operation without recording its end. Part of it may be done."
        )

    async def _settled(self, record: OperationRecord) -> OperationRecord:
        if record.ended:
            return record
        # Reload the catalog, since an older one may lack the index that this operation builds.
        await self._engine.catalogs.load()
        has_ended, error = self._has_ended(record)
        if not has_ended:
            return record
        record.end(self._now(), error)
        return await records.change(self._engine, record.id, lambda latest: latest.end(record.ended, error)) or record

    async def settle_builds(self) -> None:
        for record in list(self._builds.values()):
            if self._has_ended(record)[0] and (await self._settled(copy.copy(record))).ended:
                self._builds.pop(record.id, None)
            await asyncio.sleep(0)

    async def get(self, database: str, operation_id: str) -> OperationRecord:
        record = await records.read(self._engine, operation_id)
        if record is None or record.database != database:
            raise NotFound(f"There is no such operation. The server keeps the latest {records.KEPT:,}.")
        return await self._settled(record)

    async def of_database(self, database: str, after: str = "") -> AsyncGenerator[OperationRecord, None]:
        async with aclosing(records.newest_first(self._engine, after)) as found:
            async for record in found:
                if record.database == database:
                    yield await self._settled(record)

    async def check_no_jobs(self, database: str) -> None:
        async with aclosing(self.of_database(database)) as found:
            async for record in found:
                if record.is_running_job:
                    raise FailedPrecondition(f"The {record.kind} {record.id} is running. Cancel it, or wait for it.")

    async def cancel(self, database: str, operation_id: str) -> None:
        def ask(record: OperationRecord) -> None:
            if record.phase is OperationPhase.INITIALIZING:
                record.end(self._now(), JobCancelled())
            else:
                record.phase = OperationPhase.CANCELLING

        if (record := await self.get(database, operation_id)).is_running_job:
            await records.change(self._engine, operation_id, ask)
        elif not record.ended:
            raise FailedPrecondition("A build cannot be cancelled. Delete the index, or change the field back.")

    async def delete(self, database: str, operation_id: str) -> None:
        if not (await self.get(database, operation_id)).ended:
            raise FailedPrecondition("The operation is still running. Cancel it, or wait for it.")
        await records.remove(self._engine, operation_id)
