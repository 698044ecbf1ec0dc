"""The key layout of the embedded store: all of it, in one column family. Numbers are big-endian; values are msgpack.

    k keyspace d key                       -> [version, create time, body]     a document
    k keyspace t key                       -> version                          a tombstone
    k keyspace i collection name position  -> length of the key, 2 raw bytes   an index entry
    k keyspace e key                       -> [name + position, ...]           a document's entries, to remove them by
    l time keyspace key                    -> [before's version, create time, body, after's create time, body]
    c keyspace collection time key         -> nothing                          the log by collection id
    m ...                                  -> see below                        the store's own state

A create time of 0 means absent.

Format 2 leaves out two things that format 1 wrote for every document. The index of one collection by name has no
entries (see `entries.py`). A document whose only entry is that of its collection group by name has no `e` record.
A document that format 1 wrote needs no migration: its `e` record lists what it has, and its next write mends it.
"""

import struct
from functools import lru_cache

from msgspec import msgpack

from starfire.core import kernel
from starfire.core.documents.document import Change, Document
from starfire.core.documents.errors import DataLoss
from starfire.core.documents.paths import collection_of, escape
from starfire.core.query.indexes import Index, layout_of
from starfire.storage.store import LoggedVersion

OWN_STATE = b"m"  # The prefix of the keys below, which sort after all others.
CATALOG = b"mcatalog"  # The catalog's base, as [version, content].
AMENDMENT = b"mamendment"  # Followed by a catalog version in 8 bytes. The value is that version's raw amendment.
FLOOR = b"mfloor"  # The time at or below which the log may not be read.
TRIMMED = b"mtrimmed"  # The time up to which log rows have been removed, which may lag behind the floor.
GREATEST_TIME = b"mtime"
LAST_LANE = b"mlane"
STAMP = b"mwrite"  # The last key of every batch: its number, and that of the last durable batch, in 8 raw bytes each.
GARBAGE = b"mgarbage"  # The estimated bytes of deleted data that await compaction, by prefix of keys.
JOURNAL = b"mjournal"  # With a 4-byte step number, the key of one step of a large commit, kept for recovery.
JOURNAL_SEAL = b"msealed"  # The number of steps in the journal, written once all of them are stored.

DOCUMENT, TOMBSTONE, INDEX, ENTRIES = b"d", b"t", b"i", b"e"
LOG, COLLECTION_LOG = b"l", b"c"
BY_NAME, BY_NAME_IN_GROUP = layout_of(Index()).name, layout_of(Index(group=True)).name

_LOG_KEY = struct.Struct(">cQI")
_STAMP = struct.Struct(">QQ")
# In RocksDB's encoding of a write batch, these bytes come just before the value of the STAMP key.
_STAMP_IN_BATCH = b"\x01%c%b%c" % (len(STAMP), STAMP, _STAMP.size)
encode_stamp = _STAMP.pack
encode = msgpack.Encoder().encode
decode = msgpack.Decoder().decode


def write_number(stamp: bytes | None) -> int:
    return int.from_bytes(stamp[:8]) if stamp else 0


def stamp_ending(batch: bytes) -> tuple[int, int] | None:
    """Return the two numbers of the stamp that ends an encoded batch, or None if the batch has no stamp."""
    return _STAMP.unpack(batch[-_STAMP.size :]) if batch[: -_STAMP.size].endswith(_STAMP_IN_BATCH) else None


def keyspace_prefix(keyspace: int) -> bytes:
    return b"k" + keyspace.to_bytes(4)


@lru_cache(maxsize=1024)
def index_prefix(keyspace: int, collection: str) -> bytes:
    return keyspace_prefix(keyspace) + INDEX + escape(collection.encode())


@lru_cache(maxsize=1024)
def record_prefixes(keyspace: int, collection: str) -> tuple[bytes, bytes, bytes, bytes]:
    """Return the key prefixes of documents, of tombstones, of lists of entries, and of a collection's index entries."""
    prefix = keyspace_prefix(keyspace)
    return prefix + DOCUMENT, prefix + TOMBSTONE, prefix + ENTRIES, index_prefix(keyspace, collection)


@lru_cache(maxsize=1024)
def collection_log_prefix(keyspace: int, collection: str) -> bytes:
    return COLLECTION_LOG + keyspace.to_bytes(4) + escape(collection.encode())


def log_key(time: int, keyspace: int, key: bytes) -> bytes:
    return _LOG_KEY.pack(LOG, time, keyspace) + key


def split_log_key(stored: bytes) -> tuple[int, int, bytes]:
    """Return the time, keyspace and document key in the key of a log row."""
    _, time, keyspace = _LOG_KEY.unpack_from(stored)
    return time, keyspace, stored[_LOG_KEY.size :]


def decode_records(keys: list[bytes], records: list[bytes | None]) -> list[Document]:
    if (documents := kernel.native.decode_records(Document, keys, records)) is not None:
        return documents
    documents = []
    for key, record in zip(keys, records, strict=True):
        if record is None:
            raise DataLoss(f"The server's data is damaged: an index entry of {key!r} has no document.")
        documents.append(Document(key, *decode(record)))
    return documents


def encode_change(change: Change) -> bytes:
    before, after = change.before, change.after
    return encode((before.version, before.create_time, before.body, after.create_time, after.body))


def decode_change(time: int, keyspace: int, key: bytes, row: bytes) -> Change:
    old_version, old_create_time, old_body, create_time, body = decode(row)
    before = Document(key, old_version, old_create_time, old_body)
    return Change(keyspace, collection_of(key), before, Document(key, time, create_time, body))


def replaced_bytes(row: bytes) -> int:
    """Return the size of the body that a log row's change replaced or deleted."""
    return len(decode(row)[2])


def decode_versions(rows: list[tuple[bytes, bytes]]) -> list[LoggedVersion]:
    """Decode only the new version of each of some log rows, given as stored keys and values."""
    versions = []
    for stored_key, row in rows:
        _, time, keyspace = _LOG_KEY.unpack_from(stored_key)
        _, _, _, create_time, body = decode(row)
        versions.append((keyspace, stored_key[_LOG_KEY.size :], time, create_time, body))
    return versions
