"""Reads the Firestore and emulator settings from a Firebase project's `firebase.json` and `.firebaserc`."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import rapidjson

from starfire.api.cosmos.settings import CosmosSettings
from starfire.core.documents.errors import InvalidArgument
from starfire.core.query import index_file
from starfire.core.query.indexes import Indexing
from starfire.engine.engine import EngineSettings
from starfire.server import FirebaseFiles, Settings
from starfire.tools.cli.client import CommandError

logger = logging.getLogger(__name__)

MAX_BYTES = 1024 * 1024
DEFAULT_DATABASE = "(default)"
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
_OFFSET = re.compile(r"offset (\d+)")

_Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
T = TypeVar("T")


class DatabaseConfig(msgspec.Struct):
    database: str = DEFAULT_DATABASE
    target: str | None = None
    """A name for some databases, which `.firebaserc` lists for each project."""
    rules: str | None = None
    indexes: str | None = None


class FirestoreEmulator(msgspec.Struct):
    host: str = "127.0.0.1"
    port: _Port = 8080


class FunctionsEmulator(msgspec.Struct):
    host: str = "127.0.0.1"
    port: _Port = 5001

    @property
    def address(self) -> str:
        return reachable(f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}")


class Emulators(msgspec.Struct):
    firestore: FirestoreEmulator = msgspec.field(default_factory=FirestoreEmulator)
    functions: FunctionsEmulator | None = None


class Config(msgspec.Struct):
    firestore: DatabaseConfig | list[DatabaseConfig] = msgspec.field(default_factory=DatabaseConfig)
    emulators: Emulators = msgspec.field(default_factory=Emulators)


class _Targets(msgspec.Struct):
    firestore: dict[str, list[str]] = {}


class _Aliases(msgspec.Struct):
    projects: dict[str, str] = {}
    targets: dict[str, _Targets] = {}


class FirebaseProject:
    def __init__(self, config: Path | None, wanted: str | None, is_resolved: bool = False) -> None:
        """Read `config`, or else the nearest `firebase.json`, which may be absent.

        `wanted` is a project id or, unless `is_resolved` is set, an alias in `.firebaserc`.
        """
        above = (folder / "firebase.json" for folder in (Path.cwd(), *Path.cwd().parents))
        path = config or next(filter(Path.exists, above), None)
        self._config, self._folder = (read_config(path), path.parent) if path else (Config(), Path())
        self._aliases = _read_aliases(self._folder)
        self._id = wanted if wanted and is_resolved else self._resolve(wanted)

    def settings(self, engine: EngineSettings, shared: str | None = None) -> Settings:
        """Return the settings of a development server for the project.

        The rules of the database `shared` also cover any that the file does not list. So do those of its only database.
        """
        listed, emulators = self._databases(), self._config.emulators
        if shared is not None and shared not in listed:
            raise CommandError(f"firebase.json has no database {shared}. It has: {', '.join(listed)}.")
        shared = shared or (next(iter(listed)) if len(listed) == 1 else None)
        if shared and (others := [name for name, entry in listed.items() if entry.rules and name != shared]):
            logger.warning(
                "The rules of %s do not cover %s: firebase.json names other rules there.", shared, ", ".join(others)
            )
        rules, indexes = {}, {}
        for name, entry in listed.items():
            if path := self._file(entry.rules, f"the database {name} is open to all"):
                rules[name] = path
            path = self._file(entry.indexes, f"the database {name} has no declared indexes")
            if path and (definitions := _read_indexes(path, engine.require_indexes or engine.strict)) is not None:
                indexes[name] = definitions
        return Settings(
            host=emulators.firestore.host,
            port=emulators.firestore.port,
            rules_file=rules.pop(shared, None) if shared else None,
            firebase=FirebaseFiles(rules, indexes),
            functions_emulator=emulators.functions.address if emulators.functions else None,
            project=self._id,
            engine=engine,
            cosmos=CosmosSettings(port=0),
        )

    def _resolve(self, wanted: str | None) -> str:
        aliases = self._aliases.projects
        if wanted:
            return aliases.get(wanted, wanted)
        if len(aliases) > 1 and "default" not in aliases:
            raise CommandError(f".firebaserc has no default project. Pass --project with one of: {', '.join(aliases)}.")
        return aliases.get("default") or next(iter(aliases.values()), "local")

    def _databases(self) -> dict[str, DatabaseConfig]:
        if not isinstance(entries := self._config.firestore or DatabaseConfig(), list):
            return {entries.database: entries}
        targets = self._aliases.targets.get(self._id, _Targets()).firestore
        for entry in entries:
            if entry.target and not targets.get(entry.target):
                # If firebase.json has only one entry, its rules cover every database, so its deploy target need not be
                # defined.
                if len(entries) == 1:
                    return {entry.database: entry}
                raise CommandError(
                    f".firebaserc gives the target {entry.target} no database in the project {self._id}."
                )
        return {name: each for each in entries for name in (targets[each.target] if each.target else [each.database])}

    def _file(self, name: str | None, consequence: str) -> Path | None:
        """Return the file that `firebase.json` names. As in the Firebase CLI, its absence is only a warning."""
        if not name:
            return None
        for path in (self._folder / name, self._folder / name.replace("\\", "/")):
            if path.exists():
                return path
        logger.warning("firebase.json names %s, which does not exist, so %s.", self._folder / name, consequence)
        return None


def _read_indexes(path: Path, are_required: bool) -> dict[str, Indexing] | None:
    try:
        return index_file.parse(index_file.read(path), partial(logger.warning, "%s: %s", path))
    except InvalidArgument as error:
        # Google's emulator never reads the file, so a project can work there although the file is faulty.
        if are_required:
            raise CommandError(f"{path}: {error}") from None
        logger.warning("%s is ignored. %s", path, error)
        return None


def _read_aliases(folder: Path) -> _Aliases:
    path = folder / ".firebaserc"
    try:
        return _convert(path, _read(path), _Aliases) if path.exists() else _Aliases()
    except CommandError as error:
        logger.warning("%s The file is ignored.", error)
        return _Aliases()


def read_config(path: Path) -> Config:
    content = _read(path)
    for section in ("firestore", "emulators") if isinstance(content, dict) else ():
        if not content.get(section):
            content.pop(section, None)
        elif isinstance(content[section], str):  # A section may be the name of a file that holds it.
            imported = _read(path.parent / content[section])
            content[section] = imported.get(section, imported) if isinstance(imported, dict) else imported
    return _convert(path, content, Config)


def reachable(address: str) -> str:
    """Return the address at which local clients reach `HOST:PORT`, replacing a wildcard host with loopback."""
    host, _, port = address.rpartition(":")
    return f"{_LOOPBACK_FOR.get(host, host)}:{port}"


class _WithoutNulls(rapidjson.Decoder):
    def end_object(self, members: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in members.items() if value not in (None, "")}


def _read(path: Path) -> Any:
    """Parse a JSON settings file. Like the Firebase CLI, accept comments, an empty file, and null for "not set"."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise CommandError(f"{path} is larger than {MAX_BYTES >> 20} MiB.")
    if b"\0" in content:
        raise CommandError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    content = (text := content.decode("utf-8-sig", "replace")).encode()
    try:
        return _WithoutNulls(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text or "{}")
    except (ValueError, RecursionError) as error:
        cause = _OFFSET.sub(lambda at: f"line {len(content[: int(at[1]) + 1].splitlines()) or 1}", str(error))
        raise CommandError(f"{path} is not valid: {cause}") from None


def _convert(path: Path, content: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(content, kind, strict=False)  # A port may be written as a string.
    except msgspec.ValidationError as error:
        raise CommandError(f"{path} is not valid: {error}") from None
