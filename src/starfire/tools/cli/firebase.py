"""The `starfire firebase` command, which runs the Firebase CLI with Starfire as its Firestore emulator.

The CLI starts that emulator as `java -jar FILE --port N ...`. It is given a stand-in for `java`, which passes those
arguments to this process, and the server then runs here. So the server outlives the CLI. That matters because the CLI
exits with status 0 even when its export fails, and at that point the data can still be saved.
"""

import asyncio
import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from starfire.engine.settings import IndexFields
from starfire.services.access import redaction
from starfire.services.access.settings import SecuritySettings
from starfire.tools.cli import exec as executing
from starfire.tools.cli import java_stand_in
from starfire.tools.cli.client import CommandError
from starfire.tools.cli.indexes import IndexFieldsOption
from starfire.tools.cli.serve import Strict

if TYPE_CHECKING:
    from starfire.engine.engine import Engine
    from starfire.server import Settings

CONTEXT_SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def firebase(
    arguments: Annotated[list[str], Argument(metavar="ARGS", help="For the Firebase CLI, such as emulators:start.")],
    model: executing.Models = None,
    require_indexes: executing.RequireIndexes = False,
    insecure: executing.Insecure = False,
    allow_origin: Annotated[
        list[str] | None,
        Option(envvar="STARFIRE_ALLOW_ORIGIN", metavar="ORIGIN", help="Let pages at this origin call the server."),
    ] = None,
    index_fields: IndexFieldsOption = IndexFields.ON_DEMAND,
    strict: Strict = False,
) -> None:
    """Run the project's Firebase CLI, with Starfire as its Firestore emulator. These options go before ARGS."""
    import uvloop

    def settings_for(given: dict[str, str]) -> "Settings":
        """Return the server's settings, from the arguments that the CLI gave its emulator."""
        from starfire.engine.engine import EngineSettings
        from starfire.tools.cli.firebase_config import FirebaseProject

        config = _option(arguments, "--config", "-c")
        project = FirebaseProject(Path(config) if config else None, given.get("--project_id"), is_resolved=True)
        engine = EngineSettings(require_indexes=require_indexes, index_fields=index_fields, strict=strict)
        return replace(
            project.settings(engine),
            host=given["--host"],
            port=int(given["--port"]),
            security=SecuritySettings(insecure=insecure, allowed_origins=allow_origin or ()),
            model_files=model or (),
            import_folder=Path(given["--seed_from_export"]) if "--seed_from_export" in given else None,
            functions_emulator=given.get("--functions_emulator"),
            under_firebase_cli=True,
        )

    command = [_find_cli(), *arguments]
    redaction.start_logging()
    with _stand_in() as folder, _guarding_export(arguments):
        raise typer.Exit(uvloop.run(_run(command, folder, settings_for)))


def _find_cli() -> str:
    """Prefer the version of the CLI that the project has installed, as `npx` does."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for packages in (folder, folder / "functions"):
            if found := shutil.which("firebase", path=packages / "node_modules/.bin"):
                return found
    if found := shutil.which("firebase"):
        return found
    raise CommandError("The Firebase CLI is neither in the project nor on PATH. Install it: npm install firebase-tools")


def _option(arguments: Sequence[str], name: str, short: str | None = None) -> str | None:
    """Return the last value of one of the CLI's options, "" if it has no value, or None if it is absent."""
    value = None
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=True):
        if argument == "--":
            break
        if argument in (name, short):
            value = "" if following.startswith("-") else following
        elif argument.startswith(f"{name}="):
            value = argument.partition("=")[2]
        elif short and argument.startswith(short):
            value = argument.removeprefix(short)
    return value


def _destination(arguments: Sequence[str]) -> Path | None:
    """Return the folder that the CLI exports to when it exits, if any."""
    if (given := _option(arguments, "--export-on-exit")) is None:
        return None
    return Path(given or _option(arguments, "--import") or "")


def _guarding_export(arguments: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Protect the Firestore data in the export folder, which the CLI would drop in a run without Firestore."""
    from starfire.services.transfer.emulator_exports import keeping_firestore_data

    only, destination = _option(arguments, "--only"), _destination(arguments)
    if destination is None or not only or "firestore" in (each.partition(":")[0] for each in only.split(",")):
        return contextlib.nullcontext()
    return keeping_firestore_data(destination)


@contextlib.contextmanager
def _stand_in() -> Iterator[Path]:
    """Yield a private folder with the stand-in for `java`, and an empty file for the CLI to take as the emulator."""
    with tempfile.TemporaryDirectory(prefix="starfire-") as name:
        folder = Path(name)
        (folder / java_stand_in.EMULATOR).touch()
        command = shlex.join([sys.executable, "-I", "-S", java_stand_in.__file__, name])
        (java := folder / "java").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        java.chmod(0o700)
        if not os.access(java, os.X_OK):
            raise CommandError(f"Programs cannot run from {folder.parent}. Set TMPDIR to a folder where they can.")
        yield folder


async def _run(command: list[str], folder: Path, settings_for: Callable[[dict[str, str]], "Settings"]) -> int:
    asked: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def on_stand_in(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        words = json.loads(await reader.readline() or "[]")
        if words and not asked.done():
            cleanup.callback(writer.close)
            asked.set_result(dict(zip(words[::2], words[1::2], strict=False)))
        else:
            print("Error: A second Firestore emulator needs a `starfire firebase` of its own.", file=sys.stderr)
            writer.close()

    environment = os.environ | {
        "PATH": os.pathsep.join([str(folder), *os.get_exec_path()]),
        "FIRESTORE_EMULATOR_BINARY_PATH": str(folder / java_stand_in.EMULATOR),
    }
    listener = await asyncio.start_unix_server(on_stand_in, folder / java_stand_in.SOCKET)
    cli = asyncio.create_task(executing.run_command(command, environment))
    try:
        async with contextlib.AsyncExitStack() as cleanup:
            from starfire import server  # This import is slow, and need not delay the other commands.

            either: list[asyncio.Future[Any]] = [cli, asked]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not asked.done():
                return await cli
            settings = settings_for(asked.result())
            node = await cleanup.enter_async_context(server.started(settings))
            began = await node.engine.lane.strong_time()
            status = await asyncio.shield(cli)
            if (destination := _destination(command)) is None:
                return status
            failure = await _confirm_export(node.engine, settings.project, destination, began)
            return status or failure
    finally:
        listener.close()
        # Wait for the Firebase CLI to exit. If the server could not start, the stand-in for `java` has ended by now,
        # which makes the CLI stop.
        await cli


async def _confirm_export(engine: "Engine", project: str, folder: Path, began: int) -> int:
    """Make sure that the CLI's export holds the final data. Return 0 if it does, and 1 if not."""
    from starfire.services.transfer import emulator_exports

    if (exported := emulator_exports.time_of(folder)) >= began:
        # Cloud Functions may have written after the export, because the CLI stops them only after exporting.
        if await emulator_exports.has_changed(engine, exported):
            return await executing.export_or_rescue(engine, project, folder)
        executing.warn_of_containers(engine)
        return 0
    # The folder is left alone. If the CLI failed while starting, the folder's earlier export is the only good copy.
    print(f"Error: The Firebase CLI did not export to {folder}.", file=sys.stderr)
    if await emulator_exports.has_changed(engine, began):
        await executing.rescue(engine, project)
    return 1
