"""Checking the store's files, and then every keyspace's records against their index entries and side records."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Literal

import msgspec

from starfire.core.documents.errors import DataLoss, StarfireError
from starfire.core.documents.paths import END_OF_KEYS, collection_of, path_of
from starfire.core.items.partitions import ITEMS
from starfire.engine.catalog import Catalog, Database
from starfire.engine.engine import Engine
from starfire.services.verify import partitions
from starfire.services.verify.entries import Expectation, index_names
from starfire.services.verify.partitions import Tally
from starfire.storage.store import IndexedRecord

LISTED_FINDINGS = 100
_REPORT_SECONDS = 1.0

Kind = Literal["damaged file", "unreadable", "missing entry", "stray entry", "partition size", "unique key"]


class Problem(msgspec.Struct):
    kind: Kind
    database: str | None
    path: str | None
    detail: str


class Verification(msgspec.Struct):
    checksummed_bytes: int | None = None
    """The size of the table files that were checked, or None if the store has no files of its own."""
    documents: int = 0
    """How many documents and items were checked, without the server's own records."""
    index_entries: int = 0
    partitions: int = 0
    finding_count: int = 0
    findings: list[Problem] = []
    """The problems that were found, up to the first `LISTED_FINDINGS`."""


class Verifier:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.verdict = Verification()

    async def progress(self) -> AsyncGenerator[Verification, None]:
        """Run the check. Yield the verdict so far about once a second, and last of all the final one."""
        running = asyncio.create_task(self._run())
        try:
            while not running.done():
                await asyncio.wait([running], timeout=_REPORT_SECONDS)
                if not running.done():
                    yield self.verdict
            running.result()
            yield self.verdict
        finally:
            running.cancel()

    async def _run(self) -> None:
        engine = self._engine
        if checked := await engine.store.check_files():
            self.verdict.checksummed_bytes = checked.size
            for damage in checked.damage:
                self._note("damaged file", None, None, damage)
        for database in list((await self._catalog()).databases.values()):
            try:
                await self._check_records(database)
                async for key, entry in engine.store.stray_entries(database.keyspace):
                    detail = f"{index_names({entry})} has an entry that no document accounts for"
                    self._note("stray entry", database, _shown(key), detail)
            except DataLoss as error:
                self._note("unreadable", database, None, f"Its check was given up. {error}")
            except StarfireError:
                if (await self._catalog()).holds(database):
                    raise
            await asyncio.sleep(0)

    async def _catalog(self) -> Catalog:
        await self._engine.catalogs.load()
        return self._engine.catalogs.current

    async def _check_records(self, database: Database) -> None:
        engine, verdict = self._engine, self.verdict
        container = engine.catalogs.current.containers.get(database.name)
        tally: Tally | None = None
        async for record in engine.store.indexed_records(database.keyspace, b"", END_OF_KEYS):
            verdict.index_entries += len(record.entries)
            if not _is_readable(record):
                self._note("unreadable", database, _shown(record.key), "The stored document cannot be decoded.")
                continue
            assert record.document is not None
            verdict.documents += database.is_firestore or (database.is_container and collection_of(record.key) == ITEMS)
            expected = Expectation.of(engine.catalogs.current, database, record.key)
            if any(expected.differences(record.document, record.entries)):
                await self._confirm_entries(database, record.key)
            if container is not None:
                partition = partitions.partition_of(record.key)
                if tally is None or tally.partition != partition:
                    await self._settle(database, tally)
                    tally = Tally(partition)
                tally.add(container, record.document)
        await self._settle(database, tally)

    async def _confirm_entries(self, database: Database, key: bytes) -> None:
        """Check a suspect document's entries again, between two reads of the catalog that agree.

        The first check may have failed only because the index definitions had just changed.
        """
        while (before := await self._catalog()).holds(database):
            records = [each async for each in self._engine.store.indexed_records(database.keyspace, key, key + b"\x00")]
            after, expected = await self._catalog(), Expectation.of(before, database, key)
            if not after.holds(database) or expected != Expectation.of(after, database, key):
                continue
            for _, document, entries in records:
                missing, stray = expected.differences(document, entries) if document else (set(), set())
                if missing:
                    self._note("missing entry", database, path_of(key), f"It is not in {index_names(missing)}")
                if stray:
                    self._note("stray entry", database, path_of(key), f"It has a wrong entry in {index_names(stray)}")
            return

    async def _settle(self, database: Database, suspect: Tally | None) -> None:
        if suspect is None:
            return
        self.verdict.partitions += 1
        container = self._engine.catalogs.current.containers.get(database.name)
        if suspect.is_balanced or container is None:
            return
        try:
            tally = await partitions.confirm(self._engine, database, container, suspect.partition)
        except ValueError:
            # The partition has a record that cannot be decoded. The check of records has already reported that.
            return
        if tally is None or not (await self._catalog()).holds(database):
            return
        if tally.recorded != tally.counted:
            detail = (
                f"Its size is recorded as {tally.recorded.bytes:,} bytes in {tally.recorded.items:,} items, but is "
                f"{tally.counted.bytes:,} bytes in {tally.counted.items:,}"
            )
            self._note("partition size", database, tally.partition, detail)
        if tally.unmatched_guards:
            self._note("unique key", database, tally.partition, "Its record of unique values differs from its items")

    def _note(self, kind: Kind, database: Database | None, path: str | None, detail: str) -> None:
        self.verdict.finding_count += 1
        if len(self.verdict.findings) < LISTED_FINDINGS:
            sentence = f"{detail[:1].upper()}{detail[1:].rstrip('.')}."
            self.verdict.findings.append(Problem(kind, database.name if database else None, path, sentence))


def _is_readable(record: IndexedRecord) -> bool:
    # A decoder that is given arbitrary bytes may fail in any way.
    with contextlib.suppress(Exception):
        collection_of(record.key)
        return record.document is not None and record.document.fields is not None and bool(path_of(record.key))
    return False


def _shown(key: bytes) -> str:
    try:
        return path_of(key)
    except (ValueError, IndexError):
        return repr(key)
