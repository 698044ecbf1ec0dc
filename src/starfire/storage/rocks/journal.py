"""Applying a commit that is too large for one RocksDB batch, without letting anyone see a part of it.

rocksdict holds the GIL while it applies a batch, so a batch with half a million index entries would stop every client
for a second. Such a commit is applied in small steps instead, and two devices keep it atomic.

- Against a crash: the steps are first stored unapplied, as a journal, and a last record then seals the journal. Opening
  the store applies a sealed journal again, and discards an unsealed one.
- Against readers: until the last step is applied, they read a `FrozenView` that was taken before the first.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

from rocksdict import Rdict, RdictIter, ReadOptions, WriteBatch

from starfire.core.documents.paths import successor
from starfire.storage.rocks.layout import JOURNAL, JOURNAL_SEAL, decode, encode

Updates = dict[bytes, bytes | None]
"""The new value of each key, or None to remove it."""

_KEYS_PER_STEP = 4000


def batch_of(updates: Updates) -> WriteBatch:
    return add_to(WriteBatch(raw_mode=True), updates)


def add_to(batch: WriteBatch, updates: Updates) -> WriteBatch:
    put = batch.put
    for key in sorted(updates):  # The memtable inserts a key fastest next to the previous one.
        if (value := updates[key]) is None:
            batch.delete(key)
        else:
            put(key, value)
    return batch


def steps_of(parts: Iterable[Updates]) -> Iterator[Updates]:
    """Cut a commit's parts into steps of bounded size.

    A part can be large, as one document may have tens of thousands of index entries.
    """
    for part in parts:
        pairs = list(part.items())
        for start in range(0, len(pairs), _KEYS_PER_STEP):
            yield dict(pairs[start : start + _KEYS_PER_STEP])


def entry(number: int, step: Updates) -> WriteBatch:
    return batch_of({JOURNAL + number.to_bytes(4): encode(step)})


def seal(steps: int) -> WriteBatch:
    return batch_of({JOURNAL_SEAL: encode(steps)})


def removal(steps: int) -> WriteBatch:
    return batch_of(dict.fromkeys([JOURNAL_SEAL, *(JOURNAL + number.to_bytes(4) for number in range(steps))]))


def recover(db: Rdict, write: Callable[[WriteBatch], None]) -> None:
    """Finish or discard a journalled commit that was interrupted. Nothing can have been written after that commit."""
    if (sealed := db.get(JOURNAL_SEAL)) is not None:
        for number in range(decode(sealed)):
            write(batch_of(decode(db.get(JOURNAL + number.to_bytes(4)) or b"")))
        db.flush_wal(True)
    options, high = ReadOptions(), successor(JOURNAL)
    # Keep the upper bound in a variable, since rocksdict holds no reference that would stop Python from freeing it.
    options.set_iterate_upper_bound(high)
    if left := cast(list[bytes], list(db.keys(from_key=JOURNAL, read_opt=options))):
        write(batch_of(dict.fromkeys([JOURNAL_SEAL, *left])))
        db.flush_wal(True)


class FrozenView:
    """A view of the store as it was when the view was made.

    It uses an iterator, since rocksdict's snapshots see later writes.
    """

    def __init__(self, db: Rdict) -> None:
        self.cursor: RdictIter = db.iter()

    def get(self, key: bytes) -> bytes | None:
        self.cursor.seek(key)
        self.cursor.status()
        return self.cursor.value() if self.cursor.valid() and self.cursor.key() == key else None
