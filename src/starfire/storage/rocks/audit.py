"""Checks the embedded store's index keys against the records that they belong to, while writes go on.

A record lists its entries, and each entry is also a key of its own (`layout.py`). The two are written together, so they
differ only after damage. Other clients run between the steps here, so each difference is confirmed by reading both
sides again with no pause between.
"""

import asyncio
from collections.abc import AsyncIterator

from starfire.core.documents.document import Document
from starfire.core.documents.paths import collection_of, successor
from starfire.storage.rocks import layout
from starfire.storage.rocks.files import RocksFiles
from starfire.storage.rocks.layout import BY_NAME_IN_GROUP, DOCUMENT, ENTRIES, INDEX, decode
from starfire.storage.store import IndexedRecord, StrayEntry

_ROWS_PER_TURN = 250
_BYTES_PER_TURN = 256 * 1024
_UNREADABLE = (ValueError, TypeError, IndexError)


async def indexed_records(files: RocksFiles, keyspace: int, low: bytes, high: bytes) -> AsyncIterator[IndexedRecord]:
    records = layout.keyspace_prefix(keyspace) + DOCUMENT
    start, work = records + low, 0
    while rows := files.page(start, records + high, _ROWS_PER_TURN):
        start = rows[-1][0] + b"\x00"
        for stored_key, _ in rows:
            # Read each record again, since it may have changed after the page was read, and must be compared with its
            # current list of index entries.
            key = stored_key[len(records) :]
            if (record := files.get(stored_key)) is None:
                continue
            try:
                document, entries = Document(key, *decode(record)), _listed(files, keyspace, key)
                index = layout.index_prefix(keyspace, collection_of(key))
            except _UNREADABLE:
                yield IndexedRecord(key, None, set())
                continue
            yield IndexedRecord(key, document, set(entries) - await _missing(files, keyspace, key, index, entries))
            if (work := work + len(record) + 100 * len(entries)) > _BYTES_PER_TURN:
                work = 0
                await asyncio.sleep(0)
        await asyncio.sleep(0)


async def _missing(files: RocksFiles, keyspace: int, key: bytes, index: bytes, entries: list[bytes]) -> set[bytes]:
    """Return those of a record's listed entries that the index lacks, or that point to another key."""
    missing: set[bytes] = set()
    length = len(key).to_bytes(2)
    for start in range(0, len(entries), 4 * _ROWS_PER_TURN):
        if start:
            await asyncio.sleep(0)
        some = entries[start : start + 4 * _ROWS_PER_TURN]
        values = files.get_many([index + entry for entry in some])
        if absent := {entry for entry, value in zip(some, values, strict=True) if value != length}:
            missing |= absent.intersection(_listed(files, keyspace, key))
    return missing


async def stray_entries(files: RocksFiles, keyspace: int) -> AsyncIterator[StrayEntry]:
    prefix = layout.keyspace_prefix(keyspace) + INDEX
    start, end = prefix, successor(prefix)
    while rows := files.page(start, end, _ROWS_PER_TURN):
        owned: dict[bytes, set[bytes]] = {}
        strays, work = [], 0
        for stored_key, length in rows:
            key = stored_key[-int.from_bytes(length) :]
            if key not in owned:
                owned[key] = _index_keys(files, keyspace, key)
                work += 100 * len(owned[key])
            if stored_key not in owned[key]:
                strays.append(StrayEntry(key, stored_key[len(prefix) :].partition(b"\x00\x01")[2]))
            start = stored_key + b"\x00"
            if work > 4 * _BYTES_PER_TURN:
                break
        for stray in strays:
            yield stray
        await asyncio.sleep(0)


def _index_keys(files: RocksFiles, keyspace: int, key: bytes) -> set[bytes]:
    try:
        index = layout.index_prefix(keyspace, collection_of(key))
        return {index + entry for entry in _listed(files, keyspace, key)}
    except _UNREADABLE:
        return set()


def _listed(files: RocksFiles, keyspace: int, key: bytes) -> list[bytes]:
    """Return the entries that a record says it has. A record that does not exist has none."""
    prefix = layout.keyspace_prefix(keyspace)
    if files.get(prefix + DOCUMENT + key) is None:
        return []
    listed = files.get(prefix + ENTRIES + key)
    return [BY_NAME_IN_GROUP + key] if listed is None else list(decode(listed))
