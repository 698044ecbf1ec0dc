"""A commit as one MongoDB transaction, in two round trips: a bulk write to three collections, and then the commit.

The driver encodes a bulk write without yielding to the event loop. So a large commit is sent as several bulk writes,
and other clients run between them.

MongoDB takes tens of microseconds for each index entry, so a commit with very many is **written ahead**: its records go
into a transaction that is left open. The real commit continues that transaction. It corrects each record's version, and
whatever else has changed, and adds the log rows and the head. The first write checked the record's expected version,
and the transaction has locked the record since, so the result is that of an ordinary commit. If the real commit lacks a
record that was written ahead, or expects another version, the transaction is aborted and an ordinary one is run.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from itertools import islice

from pymongo import InsertOne, ReplaceOne, UpdateOne, WriteConcern
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.errors import ClientBulkWriteException, DocumentTooLarge, PyMongoError
from pymongo.read_concern import ReadConcern

from starfire.core.documents.document import Change
from starfire.core.documents.errors import OutcomeUnknown, ResourceExhausted, TooLarge, Unavailable
from starfire.storage.ahead import Ahead, by_record, continues
from starfire.storage.mongo import layout
from starfire.storage.mongo.connection import MongoConnection, describe
from starfire.storage.mongo.lanes import Lanes, accepts, head_fields
from starfire.storage.mongo.layout import Row
from starfire.storage.store import Conflict, Head, Put

Write = InsertOne[Row] | ReplaceOne[Row] | UpdateOne
_Weighed = tuple[Write, int, int]
"""A write, with its number of index entries and the size of its document bodies."""

_WRITE_CONFLICT, _DUPLICATE_KEY, _INTERRUPTED = 112, 11000, 11601
_TOO_LARGE_FOR_CACHE, _OBJECT_TOO_LARGE, _OUT_OF_DISK_SPACE = 388, 10334, 14031
_OPEN_TOO_LONG = 290
_TRANSIENT = "TransientTransactionError"
_RETRY_PAUSE_SECONDS = 0.02

# These three constants split a commit into bulk writes that each block the event loop for about 10 ms. They measure
# work in units of the time needed to build one index entry, which is about half a microsecond.
_WORK_PER_ROW = 12
_BYTES_PER_WORK = 200
_WORK_PER_BULK = 16_000
_ENTRIES_PER_TURN = 5000

_CACHE_BYTES_PER_ENTRY = 330
_CACHE_SHARE = 10


class _Transient(Exception):
    """The transaction has aborted, and running it again may succeed."""


def size_refusal(size: int, entries: int, cache_bytes: int) -> str | None:
    """WiredTiger rolls back a transaction that outgrows its share of the cache, but only after a long struggle."""
    needed = 2 * size + _CACHE_BYTES_PER_ENTRY * entries
    if needed * _CACHE_SHARE <= cache_bytes:
        return None
    return (
        f"With its {entries:,} index entries, the commit needs about {needed >> 20} MiB of MongoDB's cache, and may "
        f"use a tenth of {cache_bytes >> 20} MiB. Write fewer documents at once, exempt large fields from indexing, or "
        "give MongoDB a larger cache (see cacheSizeGB in the store's URL)."
    )


class Commits:
    def __init__(self, connection: MongoConnection, lanes: Lanes) -> None:
        self._connection = connection
        self._lanes = lanes
        self._records = connection.records.full_name
        self._patience = connection.client.options.timeout or float("inf")
        self._ahead: dict[int, Ahead] = {}
        """What each lane is writing ahead, until a commit uses it."""

    async def heartbeat(self, head: Head) -> None:
        await (self._lanes.interim_heartbeat if head.lane in self._ahead else self._lanes.heartbeat)(head)

    @contextlib.asynccontextmanager
    async def writing_ahead(self, lane: int, puts: Sequence[Put]) -> AsyncIterator[asyncio.Future[None]]:
        session = self._lanes.session(lane)

        async def write() -> None:
            try:
                await self._stage(session, await _in_bulks(self._record_writes(puts, {})))
            except _Transient as error:
                raise Conflict from error

        self._ahead[lane] = by_record(puts)
        writing = asyncio.create_task(write())
        try:
            yield writing
        finally:
            # Cancel repeatedly: the driver reads through `wait_for`, which on Python 3.11 can swallow a cancellation.
            while writing.cancel():
                await asyncio.wait([writing], timeout=0.25)
            self._ahead.pop(lane, None)
            await _abort(session)

    async def commit(self, head: Head, puts: Sequence[Put], changes: Sequence[Change]) -> None:
        session = self._lanes.session(head.lane)
        ahead = self._ahead.pop(head.lane, {})
        if not (ahead and session.in_transaction and continues(ahead, puts)):
            ahead = {}
            await _abort(session)
        bulks = await _in_bulks(self._writes(head, puts, changes, ahead))
        deadline = time.monotonic() + self._patience
        while True:
            try:
                await self._stage(session, bulks)
                await self._finish(session)
            except Conflict:
                await self._lanes.check_accepts(head)
                raise
            except _Transient as error:
                # The records that were written ahead are lost with the transaction. Writing them here would hold up
                # other nodes, so have the engine start again.
                if ahead:
                    await self._lanes.check_accepts(head)
                    raise Conflict from error
                if time.monotonic() > deadline:
                    raise Unavailable(f"MongoDB could not commit: {error}") from error
                await asyncio.sleep(_RETRY_PAUSE_SECONDS)
            else:
                self._connection.saw(session.operation_time)
                return

    async def _writes(
        self, head: Head, puts: Sequence[Put], changes: Sequence[Change], ahead: Ahead
    ) -> AsyncIterator[_Weighed]:
        """Yield each write of the commit. The commit conflicts unless each inserts or matches exactly one row."""
        logged = max((change.after.version for change in changes), default=0)
        update = {"$set": head_fields(head) | {"written": head.sequence}, "$max": {"logged": logged}}
        yield UpdateOne(accepts(head), update, namespace=self._connection.lanes.full_name), 0, 0
        async for write in self._record_writes(puts, ahead):
            yield write
        log = self._connection.log.full_name
        for change in changes:
            size = len(change.before.body) + len(change.after.body)
            yield InsertOne(layout.encode_change(change, head.lane), namespace=log), 0, size

    async def _record_writes(self, puts: Sequence[Put], ahead: Ahead) -> AsyncIterator[_Weighed]:
        for put in puts:
            earlier = ahead.get((put.keyspace, put.document.key)) if ahead else None
            if earlier and earlier.document.exists and put.document.exists and earlier.entries == put.entries:
                yield self._correction(put, earlier), len(put.entries), len(put.document.body)
            else:
                entries = await _in_slices(put.entries) if len(put.entries) > _ENTRIES_PER_TURN else None
                version = (earlier.document if earlier else put.expected).version
                yield self._put(put, entries, version), len(put.entries), len(put.document.body)

    def _correction(self, put: Put, earlier: Put) -> Write:
        """Return a write that leaves the record's index entries alone, so that MongoDB does not look at them."""
        row = layout.encode_record(put, {})
        fields = {name: row[name] for name in layout.DOCUMENT_FIELDS}
        return UpdateOne({"_id": row["_id"], "t": earlier.document.version}, {"$set": fields}, namespace=self._records)

    def _put(self, put: Put, entries: Row | None, stored_version: int) -> Write:
        row = layout.encode_record(put, entries)
        if not stored_version:
            return InsertOne(row, namespace=self._records)
        unchanged = {"_id": row["_id"], "t": stored_version}
        if put.document.exists and put.document.version == put.expected.version == stored_version:
            return UpdateOne(unchanged, {"$set": {"v": row["v"]}}, namespace=self._records)
        return ReplaceOne(unchanged, row, namespace=self._records)

    async def _stage(self, session: AsyncClientSession, bulks: list[list[Write]]) -> None:
        # Each write's filter checks the version of its own row, so the transaction needs no snapshot across shards.
        if not session.in_transaction:
            await session.start_transaction(ReadConcern("local"), WriteConcern("majority"))
        try:
            for writes in bulks:
                result = await self._connection.client.bulk_write(writes, session=session, ordered=False)
                if result.inserted_count + result.matched_count != len(writes):
                    raise Conflict
        except BaseException as error:
            await _abort(session)
            if isinstance(error, PyMongoError | DocumentTooLarge):
                raise _refusal(error) from error
            raise

    async def _finish(self, session: AsyncClientSession) -> None:
        """Commit the transaction, retrying until MongoDB gives a verdict.

        Retrying is safe: MongoDB applies a transaction once, and repeats its verdict.
        """
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return await session.commit_transaction()
            except PyMongoError as error:
                if error.has_error_label(_TRANSIENT):
                    raise _Transient(describe(error)) from error
                if time.monotonic() > deadline:
                    raise OutcomeUnknown(f"MongoDB did not say whether it committed: {describe(error)}") from error
                await asyncio.sleep(_RETRY_PAUSE_SECONDS)


async def _abort(session: AsyncClientSession) -> None:
    if session.in_transaction:
        with contextlib.suppress(PyMongoError):
            await session.abort_transaction()


async def _in_bulks(writes: AsyncIterator[_Weighed]) -> list[list[Write]]:
    """Build all of a commit's bulk writes before any is sent, because the first locks the lane's row in `lanes`."""
    bulks: list[list[Write]] = [[]]
    work = 0
    async for write, entries, size in writes:
        if work > _WORK_PER_BULK:
            bulks.append([])
            work = 0
        bulks[-1].append(write)
        work += _WORK_PER_ROW + entries + size // _BYTES_PER_WORK
        if work > _WORK_PER_BULK:
            await asyncio.sleep(0)
    return bulks


async def _in_slices(entries: dict[bytes, bytes]) -> Row:
    encoded: Row = {}
    names, positions = iter(entries), iter(entries.values())
    while len(encoded) < len(entries):
        await asyncio.sleep(0)
        encoded |= layout.encode_entries(islice(names, _ENTRIES_PER_TURN), islice(positions, _ENTRIES_PER_TURN))
    return encoded


def _refusal(error: Exception) -> Exception:
    """Translate a driver error from before the transaction's commit into the error that the store raises."""
    codes, messages = set(), []
    if isinstance(error, ClientBulkWriteException):
        # This exception wraps either the errors of single writes or an error of the whole command. Unwrap the latter,
        # since it carries MongoDB's error labels.
        codes = {failure["code"] for failure in error.details["writeErrors"]}
        messages = [failure.get("errmsg", "") for failure in error.details["writeErrors"]]
        if isinstance(error.error, Exception):
            error = error.error
    codes.add(getattr(error, "code", None))
    cause = messages[0][:500] if messages else describe(error)
    if codes & {_WRITE_CONFLICT, _DUPLICATE_KEY}:
        return Conflict()
    if isinstance(error, DocumentTooLarge) or codes & {_TOO_LARGE_FOR_CACHE, _OBJECT_TOO_LARGE, _OPEN_TOO_LONG}:
        return TooLarge(f"Transaction too big. MongoDB cannot hold it: {cause}")
    if _OUT_OF_DISK_SPACE in codes:
        return ResourceExhausted(f"MongoDB has no room for this commit: {cause}")
    if _INTERRUPTED in codes or (isinstance(error, PyMongoError) and error.has_error_label(_TRANSIENT)):
        return _Transient(describe(error))
    return Unavailable(f"MongoDB could not commit: {describe(error)}")
