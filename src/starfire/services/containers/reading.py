"""Reads a query's candidate items along an access path, each with a position from which a later page can resume."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from hashlib import blake2b

import msgspec

from starfire.core import kernel
from starfire.core.documents import field_paths
from starfire.core.documents.document import Document
from starfire.core.documents.errors import HistoryTrimmed
from starfire.core.documents.field_paths import EACH, RID
from starfire.core.documents.sort_keys import UNDEFINED, full_key, invert, is_truncated, sort_key
from starfire.core.documents.values import MISSING, Value
from starfire.core.query.query import Cut, Query, field_key
from starfire.engine import overlay
from starfire.languages import sql
from starfire.languages.sql.decoding import (
    AT_ONCE_BYTES,
    DECODED_BYTES_PER_UNIT,
    SKIPPED_BYTES_PER_UNIT,
    decode_objects,
)
from starfire.languages.sql.limits import HELD_BYTES
from starfire.languages.sql.source import Batch, Batches
from starfire.languages.sql.turns import paced, paced_sort, spend
from starfire.services.containers.access import ORDERED, AccessPath
from starfire.services.containers.tables import Table
from starfire.storage.store import PAGE_BYTES

_FIRST_ROWS = 32
_FIRST_KEYS, _KEYS_PER_FETCH = 8, 64
_PARTITION_WORK = 200
"""The work charged for starting to read one partition. A query may name thousands, and must yield between them."""
_CHANGES_APPLIED = 10_000
_CHANGED_BYTES_APPLIED = 16 * 1024 * 1024
"""If more changes or bytes than this have been committed, a cached cursor is refilled rather than updated."""
_CONTAINER_TYPES = (sort_key([])[:1], sort_key({})[:1])
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[bytes, ...]).decode

Placed = AsyncGenerator[list[tuple[bytes, Document]], None]
Parts = tuple[bytes, ...]


class StoredItems(sql.ItemCodec):
    """The codec for documents whose stored bodies are already JSON items, as in a container."""

    def decode(self, items: Sequence[Document], properties: frozenset[str] | None) -> list[Value]:
        texts = [item.body for item in items]
        if properties is not None and (size := sum(map(len, texts))) <= AT_ONCE_BYTES:
            spend(size // SKIPPED_BYTES_PER_UNIT)
            if found := kernel.native.some_fields_of_each(items, properties):
                return list(found)
        return decode_objects(texts, properties)

    def encode(self, item: Document) -> bytes:
        return item.body

    def sizes(self, items: Sequence[Document]) -> list[int]:
        return [len(item.body) for item in items]


class ItemReader:
    def __init__(self, table: Table, access: AccessPath) -> None:
        self._table = table
        self._access = access
        self._restart_cost = 0

    def source(self, format: sql.ItemCodec) -> sql.ItemSource:
        name, time = self._access.name, self._table.snapshot.time
        return sql.ItemSource(
            self._read, name == ORDERED, name, format, time, self._changes_since, lambda: self._restart_cost
        )

    async def _read(self, start: bytes | None) -> Batches:
        if self._table.keys is not None:
            pages = self._by_key(self._table.keys, start or b"")
        else:
            pages = self._by_columns(start) if self._access.name else self._by_name(start or b"")
        async with aclosing(pages):
            async for page in pages:
                yield page

    def _visible(self, documents: list[Document]) -> list[Document]:
        visible = self._table.visible(documents)
        self._table.on_read(visible)
        return visible

    async def _changes_since(self, time: int) -> sql.Changes | None:
        table = self._table
        before: dict[bytes, Document] = {}
        after: dict[bytes, Document] = {}
        count = size = 0
        try:
            async with aclosing(table.snapshot.changes_since(time, table.scopes)) as pages:
                async for page in pages:
                    for change in paced(page, 2):
                        before.setdefault(change.after.key, change.before)
                        after[change.after.key] = change.after
                        count, size = count + 1, size + len(change.before.body) + len(change.after.body)
                    # Rerun the query instead of applying the changes if there are too many. Do so during a repartition
                    # too, since what a query shows then depends on more than items' versions.
                    if count > _CHANGES_APPLIED or size > _CHANGED_BYTES_APPLIED or table.only_access is not None:
                        return None
        except HistoryTrimmed:
            return None
        # Old versions skip the visibility test, as an item may have expired since the cursor read it.
        old, new = self._placed(self._candidates(before)), self._placed(table.visible(self._candidates(after)))
        return None if old is None or new is None else sql.Changes(old, new)

    def _candidates(self, documents: dict[bytes, Document]) -> list[Document]:
        """Return those of the documents that this access path would find."""
        if self._table.keys is not None:
            return [documents[key] for key in self._table.keys if key in documents and documents[key].exists]
        return [
            document
            for document in _paced(list(documents.values()))
            if document.exists and any(query.match(document) for query in paced(self._access.queries, 2))
        ]

    def _placed(self, documents: list[Document]) -> Batch | None:
        """Pair each document with its position.

        Return None if a position depends on other items, as in a run that `_Ties` sorts.
        """
        if self._table.keys is not None or not self._access.name:
            return [(document.key, document) for document in documents]
        placed = [(_parts(self._access.queries[0], document), document) for document in _paced(documents)]
        if any(_shared_parts(self._access, parts) for parts, _ in placed):
            return None
        return [(_pack(parts), document) for parts, document in placed]

    def _run(self, query: Query) -> AsyncGenerator[list[Document], None]:
        table = self._table
        if table.pending:
            return overlay.run(table.snapshot, query, table.pending)
        return table.snapshot.run(query, _FIRST_ROWS)

    async def _by_key(self, keys: list[bytes], start: bytes) -> Placed:
        table = self._table
        keys = [key for key in keys if key >= start]
        first, count = 0, _FIRST_KEYS
        while first < len(keys):
            stored = await table.snapshot.get(keys[first : first + count])
            # Items may be large, so the size of the last fetch decides how many keys the next one takes.
            size = 1 + sum(len(document.body) for document in stored)
            spend(20 * len(stored) + size // 1024)
            first, count = first + count, max(1, min(_KEYS_PER_FETCH, count * PAGE_BYTES // size))
            latest = (table.pending.get(document.key, document) for document in stored)
            yield [(document.key, document) for document in self._visible([each for each in latest if each.exists])]

    async def _by_name(self, start: bytes) -> Placed:
        for query in self._access.queries:
            if start < query.scope.high:
                rest = replace(query, low=Cut((start,), after=False)) if start > query.scope.low else query
                async with aclosing(self._run(rest)) as pages:
                    async for page in pages:
                        yield [(document.key, document) for document in self._visible(page)]
                spend(_PARTITION_WORK)

    async def _by_columns(self, start: bytes | None) -> Placed:
        [query] = self._access.queries
        if start is not None:
            query = _from(self._access, start)
        ties, is_indexed = _Ties(query, start, self._access.hashed), self._table.snapshot.is_indexed(query)
        async with aclosing(self._run(query)) as pages:
            async for page in pages:
                placed = []
                for document in _paced(self._visible(page)):
                    parts = _parts(query, document)
                    shared = _shared_parts(self._access, parts)
                    if shared != ties.shared:
                        placed += ties.take()
                    if shared:
                        ties.add(shared, document)
                    else:
                        placed.append((_pack(parts), document))
                # Without an index, the engine sorts every candidate before it returns the first, so a restart is
                # costly.
                self._restart_cost = ties.longest if is_indexed else self._table.snapshot.reading.documents_scanned
                yield placed
        placed = ties.take()
        self._restart_cost = max(self._restart_cost, ties.longest)
        yield placed


def _paced(documents: list[Document]) -> Iterator[Document]:
    """Yield the documents, charging the work of decoding each, so that a long loop lets other clients run."""
    for document in documents:
        spend(12 + len(document.body) // DECODED_BYTES_PER_UNIT)
        yield document


def _parts(query: Query, document: Document) -> Parts:
    keys = ((field_key(document, path) or b"", inverted) for path, inverted in query.columns)
    return (*(invert(key) if inverted else key for key, inverted in keys), document.key)


def _shared_parts(access: AccessPath, parts: Parts) -> Parts:
    """Return the leading sort keys that the index orders correctly, or () if it orders all of them correctly.

    The index's order says nothing past a truncated key, or past the type of a value that must be ordered by its hash.
    """
    for place, (key, (_, inverted)) in enumerate(zip(parts[:-1], access.queries[0].columns, strict=False)):
        if access.hashed and (invert(key[:1]) if inverted else key[:1]) in _CONTAINER_TYPES:
            return (*parts[:place], key[:1])
        if is_truncated(key):
            return parts[: place + 1]
    return ()


def _from(access: AccessPath, position: bytes) -> Query:
    """Return the access path's query from `position` on, unless the query already starts later."""
    try:
        parts = _unpack(position)
    except msgspec.DecodeError:
        raise sql.QueryError("Invalid continuation token: its position is damaged.") from None
    [query] = access.queries
    cut = Cut(_shared_parts(access, parts) or parts, after=query.reverse)
    if query.reverse:
        return replace(query, high=min(cut, query.high, key=lambda each: each.bound))
    return replace(query, low=max(cut, query.low, key=lambda each: each.bound))


class _Ties:
    """Collects consecutive items that the index cannot order (see `_shared_parts`), and sorts them."""

    def __init__(self, query: Query, start: bytes | None, hashed: bool) -> None:
        self._hashed = hashed
        self._query = query
        self._start = start
        self._documents: list[Document] = []
        self._size = 0
        self.shared: Parts = ()
        self.longest = 0
        """The number of items in the longest run so far."""

    def add(self, shared: Parts, document: Document) -> None:
        self.shared = shared
        self._documents.append(document)
        self._size += len(document.body)
        if self._size > HELD_BYTES:
            raise sql.QueryError(
                f"More than {HELD_BYTES >> 20} MiB of items have arrays, objects or the same first 1,500 bytes in "
                "the property that the query is ordered by. Narrow it with a filter."
            )

    def take(self) -> list[tuple[bytes, Document]]:
        self.longest = max(self.longest, len(self._documents))
        ranked = paced_sort([(self._full_rank(each), each) for each in _paced(self._documents)], lambda pair: pair[0])
        placed = [
            (_pack((*self.shared, blake2b(rank, digest_size=16).digest())), each) for rank, each in paced(ranked, 16)
        ]
        self._documents, self._size, self.shared = [], 0, ()
        # If the item that the token names has changed, the run starts again: rows may repeat, but none is lost.
        first = next((place for place, (position, _) in enumerate(placed) if position == self._start), 0)
        return placed[first:]

    def _full_rank(self, document: Document) -> bytes:
        keys = []
        for path, inverted in self._query.columns:
            if path == RID:
                key = field_key(document, path) or b""
            elif (value := field_paths.get(document.fields, path[2:] if path[0] == EACH else path)) is MISSING:
                key = UNDEFINED
            else:
                key = full_key(sql.comparable(value) if self._hashed else value)
            keys.append(invert(key) if inverted else key)
        return self._query.rank(b"".join(keys) + document.key)
