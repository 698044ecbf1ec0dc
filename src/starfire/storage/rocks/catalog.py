"""The catalog in the embedded store: a base, and an amendment for each version after it."""

import sys

from rocksdict import WriteBatch

from starfire.storage.rocks.files import RocksFiles
from starfire.storage.rocks.layout import AMENDMENT, CATALOG, decode, encode

_END = AMENDMENT + b"\xff"


def _key(version: int) -> bytes:
    return AMENDMENT + version.to_bytes(8)


class RocksCatalog:
    """Reads and writes the stored catalog. The caller must hold the store's write lock for each call."""

    def __init__(self, files: RocksFiles) -> None:
        self._files = files
        self.reload()

    def reload(self) -> None:
        """Read the stored versions afresh. Call this after reopening RocksDB, which may keep or drop a failed write."""
        self._base_version = self.base()[0]
        # Find the last version by reading forwards. Reading backwards could step into the changelog, and damage there
        # must not keep the server from starting.
        later = self._files.keys(_key(self._base_version + 1), _END, sys.maxsize)
        self.version = int.from_bytes(later[-1][-8:]) if later else self._base_version
        """The latest catalog version that is durable."""

    def base(self) -> tuple[int, bytes]:
        stored = self._files.get(CATALOG)
        version, content = decode(stored) if stored else (0, b"")
        return version, content

    def amendments(self, after: int) -> list[bytes] | None:
        if after >= self.version:
            return []
        count = self.version - after
        found: list[bytes] = []
        self._files.keys(_key(after + 1), _key(self.version + 1), count, values=found)
        return found if len(found) == count else None

    async def amend(self, version: int, amendment: bytes) -> bool:
        if self.version != version - 1:
            return False
        batch = WriteBatch(raw_mode=True)
        batch[_key(version)] = amendment
        await self._files.write(batch)
        self.version = version
        return True

    async def save(self, version: int, content: bytes, replaces: int) -> bool:
        if self.version != replaces:
            return False
        await self.fold(version, content)
        self.version = version
        return True

    async def fold(self, version: int, content: bytes) -> None:
        if version > self._base_version:
            batch = WriteBatch(raw_mode=True)
            batch[CATALOG] = encode((version, content))
            batch.delete_range(_key(self._base_version + 1), _key(version + 1))
            await self._files.write(batch)
            self._base_version = version
