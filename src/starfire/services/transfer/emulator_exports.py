"""Writes a project's data in the folder layout of the Firebase CLI's `--export-on-exit` and `emulators:export`.

Google's emulator exports the default database alone, and drops the rest. Here every other database is a managed export
of its own, in a subfolder that Google's emulator does not look at:

    firebase-export-metadata.json       The Firebase CLI's list of what each emulator exported.
    firestore_export/                   The default database.
        databases/1-billing/            Another database of the project.
        projects/2-other-default/       A database of another project.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from starfire.core.documents.document import Document
from starfire.core.documents.errors import FailedPrecondition, HistoryTrimmed
from starfire.engine.engine import Engine
from starfire.services.transfer.managed import entities, log_files
from starfire.services.transfer.managed.folder import (
    CLI_FILE,
    FIRESTORE_FOLDER,
    OUTPUTS,
    OVERALL_SUFFIX,
    metadata_files,
    output_name,
)
from starfire.services.transfer.managed.messages import Part
from starfire.services.transfer.reading import EVERYTHING, DataSource, live_source

OTHER_DATABASES, OTHER_PROJECTS = "databases", "projects"


async def export(engine: Engine, database_name: str, folder: Path, every_project: bool = False) -> None:
    """Export a database as of now. Exporting a default database also exports its project's other databases.

    An earlier export in `folder` is replaced, but only once the new one is complete and synced to disk.
    """
    time = await engine.lane.strong_time()
    with _explaining(folder), live_source(engine, time) as source:
        if folder.exists() and any(folder.iterdir()) and not any(folder.glob(f"*{OVERALL_SUFFIX}")):
            raise FailedPrecondition(f"{folder} holds something other than a Firestore export, and is left as it is.")
        workspace = Path(tempfile.mkdtemp(".partial", f".{folder.name}.", folder.parent))
        draft, earlier = workspace / "new", workspace / "earlier"
        try:
            await _write(source, database_name, draft, folder.name)
            for name, subfolder in _companions(source, database_name, every_project):
                await _write(source, name, draft / subfolder, subfolder.name)
            await asyncio.to_thread(_swap, draft, folder, earlier)
        finally:
            if folder.exists() or not earlier.exists():  # Keep the earlier export if it could not be put back.
                await asyncio.to_thread(shutil.rmtree, workspace, ignore_errors=True)


async def export_for_cli(engine: Engine, project: str, folder: Path) -> None:
    """Export every project into a folder that the Firebase CLI can import. Other emulators' data there is kept."""
    with _explaining(folder):
        listed = read_listing(folder)
        folder.mkdir(parents=True, exist_ok=True)
        await export(engine, f"projects/{project}/databases/(default)", folder / FIRESTORE_FOLDER, every_project=True)
        entry = {"path": FIRESTORE_FOLDER, "metadata_file": f"{FIRESTORE_FOLDER}/{FIRESTORE_FOLDER}{OVERALL_SUFFIX}"}
        _write_listing(folder, listed | {"firestore": entry})


@contextlib.contextmanager
def keeping_firestore_data(folder: Path) -> Iterator[None]:
    """Put a folder's Firestore data back if the Firebase CLI replaces the folder with an export that has none."""
    entry, data = read_listing(folder).get("firestore"), folder / FIRESTORE_FOLDER
    if entry is None or not data.is_dir():
        yield
        return
    with _explaining(folder):
        spare = Path(tempfile.mkdtemp(prefix="firestore-kept-", dir=folder.resolve().parent))
        shutil.copytree(data, spare / FIRESTORE_FOLDER)
    try:
        yield
    finally:
        if not data.exists():
            with _explaining(folder):
                folder.mkdir(exist_ok=True)
                shutil.move(spare / FIRESTORE_FOLDER, data)
                _write_listing(folder, read_listing(folder) | {"firestore": entry})
        shutil.rmtree(spare, ignore_errors=True)


def _write_listing(folder: Path, listed: dict[str, object]) -> None:
    (draft := folder / f".{CLI_FILE}.partial").write_text(json.dumps(listed, indent=2))
    _sync(draft)
    draft.replace(folder / CLI_FILE)
    _sync(folder)


def read_listing(folder: Path) -> dict[str, object]:
    """Return the Firebase CLI's list of what each emulator exported to a folder. It is empty if there is none."""
    with _explaining(folder):
        try:
            listed = json.loads((folder / CLI_FILE).read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            listed = None
    if not isinstance(listed, dict):
        raise FailedPrecondition(f"{folder / CLI_FILE} is not a JSON object.")
    return listed


def time_of(folder: Path) -> int:
    """Return the time as of which a Firebase CLI folder holds Firestore's data, or 0 if it holds none."""
    try:
        [metadata] = (folder / FIRESTORE_FOLDER / OUTPUTS).glob("*.export_metadata")
        return int(Part.FromString(metadata.read_bytes()).about.started) if "firestore" in read_listing(folder) else 0
    except (OSError, ValueError, DecodeError, FailedPrecondition):
        return 0


async def has_changed(engine: Engine, since: int) -> bool:
    """True if any document may have changed after the time `since`, so that a new export could differ."""
    now, catalog = await engine.lane.strong_time(), engine.catalogs.current
    if catalog.time > since:  # A catalog change counts too, since clearing a database leaves nothing in the changelog.
        return True
    try:
        for database in catalog.databases.values():
            if database.is_firestore:
                snapshot = engine.snapshot_at(database, now, internal=True)
                async with contextlib.aclosing(snapshot.changes_since(since, [EVERYTHING])) as pages:
                    async for page in pages:
                        if page:
                            return True
    except HistoryTrimmed:
        return True
    return False


def _companions(source: DataSource, database_name: str, every_project: bool) -> Iterator[tuple[str, Path]]:
    """Yield the other databases to export, each with its subfolder."""
    _, project, _, database_id = database_name.split("/")
    if database_id != entities.DEFAULT_DATABASE:
        return
    own = f"projects/{project}/"
    others = (name for name, each in source.catalog.databases.items() if each.is_firestore and name != database_name)
    for number, name in enumerate(sorted(name for name in others if every_project or name.startswith(own)), 1):
        _, its_project, _, its_id = name.split("/")
        parent, label = (
            (OTHER_DATABASES, its_id) if its_project == project else (OTHER_PROJECTS, f"{its_project} {its_id}")
        )
        # The documents name their own database, so the label is only for people. The number keeps it unique.
        yield name, Path(parent, "-".join([str(number), *re.findall("[A-Za-z0-9]+", label[:100])]))


async def _write(source: DataSource, database_name: str, folder: Path, name: str) -> None:
    def append(page: list[Document]) -> None:
        for document in page:
            log_files.write_record(output, entities.encode(database_name, document.path, document.fields))

    (folder / OUTPUTS).mkdir(parents=True)
    count = 0
    with (folder / output_name(0)).open("wb") as output:
        if database := source.catalog.databases.get(database_name):
            async with contextlib.aclosing(source.pages(database, EVERYTHING)) as pages:
                async for page in pages:
                    await asyncio.to_thread(append, page)
                    count += len(page)
        size = output.tell()
    for path, content in metadata_files(name, 1, count, size, source.time).items():
        (folder / path).write_bytes(content)


def _swap(draft: Path, folder: Path, earlier: Path) -> None:
    for each in (*draft.rglob("*"), draft):
        _sync(each)
    if folder.exists():
        folder.rename(earlier)
    try:
        draft.rename(folder)
    except OSError:
        if earlier.exists():
            earlier.rename(folder)
        raise
    _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FailedPrecondition(f"Cannot export to {folder}: {error.strerror}.") from None
