"""The data folder: its lock, and the two small files that Starfire keeps beside RocksDB's own.

LOCK       empty; held by the process that uses the folder
FORMAT     the storage format, as a line of text
SYNCED     the number of the last write that was made durable, and a checksum (`inspection.py` says why)
rocksdb/   RocksDB's files
"""

import contextlib
import fcntl
import logging
import os
import re
import struct
import zlib
from pathlib import Path

from starfire.core.documents.errors import StartupError
from starfire.storage.store import FORMAT, check_format

logger = logging.getLogger(__name__)

_SYNCED = struct.Struct(">QI")


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rocksdb = path / "rocksdb"
        self._format = path / "FORMAT"
        self._synced = path / "SYNCED"
        self._lock_file: int | None = None
        self._synced_file: int | None = None

    def lock(self, create: bool) -> None:
        """Lock the folder for this process. Without `create`, the folder must exist already, and may be read-only."""
        try:
            if create:
                self.path.mkdir(parents=True, exist_ok=True)
            elif not self._format.exists() and not self.rocksdb.exists():
                raise StartupError(f"{self.path} is not a data folder.")
            elif not (self.path / "LOCK").exists():
                return
            self._lock_file = os.open(self.path / "LOCK", os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"The data folder {self.path} is in use by another Starfire server.") from None
        except OSError as error:
            raise StartupError(f"Cannot use {self.path} as a data folder: {error}") from None

    def files(self, pattern: str) -> list[Path]:
        """Return RocksDB's files that match a pattern. Numbered files come in the order in which they were made."""
        return sorted(self.rocksdb.glob(pattern), key=lambda path: (len(path.name), path.name))

    def stored_format(self) -> int | None:
        """Return the folder's format, or None if FORMAT is missing or damaged. Refuse a format that is too new."""
        try:
            text = self._format.read_bytes().strip()
        except FileNotFoundError:
            return None
        if not re.fullmatch(rb"[1-9][0-9]{0,8}", text):
            return None
        check_format(int(text), f"The data folder {self.path}")
        return int(text)

    def raise_format(self) -> None:
        if self.stored_format() != FORMAT:
            _replace(self._format, b"%d\n" % FORMAT)

    def last_synced(self) -> int:
        """Return the number of a write that is known to have been durable, or 0 if there is no such record."""
        try:
            content = self._synced.read_bytes()
        except FileNotFoundError:
            return 0
        if content == _packed(number := int.from_bytes(content[:8])):
            return number
        logger.warning("%s is damaged. It holds no data, but without it a shortened log goes unnoticed.", self._synced)
        return 0

    def reset_synced(self, number: int) -> None:
        """Durably record the number of the last write, even if it is lower than before."""
        self._close_synced()
        if self._synced.exists() and self._synced.stat().st_size == _SYNCED.size:
            self._synced_file = os.open(self._synced, os.O_WRONLY)
            # Overwrite the file in place, which works even when the disk is full.
            os.pwrite(self._synced_file, _packed(number), 0)
            os.fsync(self._synced_file)
        else:
            _replace(self._synced, _packed(number))
            self._synced_file = os.open(self._synced, os.O_WRONLY)

    def note_synced(self, number: int) -> None:
        """Record in the file SYNCED that a write is durable.

        The file is not synced, as a second sync would double the cost of a commit. An outdated number there is still
        true, so a failure to write the file is ignored too.
        """
        if self._synced_file is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._synced_file, _packed(number), 0)

    def _close_synced(self) -> None:
        if self._synced_file is not None:
            with contextlib.suppress(OSError):
                os.fsync(self._synced_file)
            os.close(self._synced_file)
            self._synced_file = None

    def close(self) -> None:
        self._close_synced()
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None


def sync(path: Path) -> None:
    """Make a file's content, or a folder's list of files, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _packed(number: int) -> bytes:
    return _SYNCED.pack(number, zlib.crc32(number.to_bytes(8)))


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)
    sync(path.parent)
