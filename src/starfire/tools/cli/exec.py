"""The `starfire exec` command, which runs a development server from `firebase.json` while another command runs.

The server runs in this process, so it cannot be left behind. It ignores STARFIRE_DATA and STARFIRE_STORE, which may
name real data, because test suites often clear the database that they are given.
"""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from starfire.api.cosmos.settings import EMULATOR_KEY
from starfire.core.documents.errors import StarfireError
from starfire.engine.settings import IndexFields
from starfire.services.access import redaction
from starfire.services.access.settings import SecuritySettings
from starfire.tools.cli.indexes import IndexFieldsOption
from starfire.tools.cli.serve import Strict

if TYPE_CHECKING:
    from starfire.engine.engine import Engine
    from starfire.server import Addresses, Settings

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
# The exit statuses that a shell uses for a command that cannot run, is not found, or is killed (128 + the signal).
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128
_EXPORT_FLAG = "--export-on-exit"

Models = Annotated[
    list[Path] | None, Option(envvar="STARFIRE_MODEL", metavar="FILE", help="Apply this model file. Repeatable.")
]
RequireIndexes = Annotated[
    bool, Option("--require-indexes", envvar="STARFIRE_REQUIRE_INDEXES", help="Refuse queries that lack an index.")
]
Insecure = Annotated[
    bool, Option("--insecure", envvar="STARFIRE_INSECURE", help="Allow a host beyond loopback, open to all.")
]


class ExecCommand(TyperCommand):
    """Lets `--export-on-exit` go without a value, as in the Firebase CLI. Typer has no such options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = {
            name for each in self.params if isinstance(each, TyperOption) and not each.is_flag for name in each.opts
        }
        args, at = list(args), 0
        while at < len(args) - 1 and args[at].startswith("-") and args[at] != "--":
            if args[at] == _EXPORT_FLAG and args[at + 1].startswith("-"):
                args.insert(at + 1, "")
            at += 2 if args[at] in valued else 1
        return super().parse_args(ctx, args)


def exec_(
    command: Annotated[list[str], Argument(help="A program and its arguments, or one quoted line for the shell.")],
    config: Annotated[
        Path | None, Option(envvar="STARFIRE_CONFIG", metavar="FILE", help="[default: the nearest firebase.json]")
    ] = None,
    project: Annotated[
        str | None, Option(envvar="STARFIRE_PROJECT", metavar="ID", help="Or an alias.  [default: from .firebaserc]")
    ] = None,
    database: Annotated[
        str | None, Option(envvar="STARFIRE_DATABASE", metavar="ID", help="Whose rules also cover unlisted databases.")
    ] = None,
    host: Annotated[
        str | None, Option(envvar="STARFIRE_EXEC_HOST", metavar="ADDRESS", help="Instead of the file's.")
    ] = None,
    port: Annotated[
        int | None, Option(envvar="STARFIRE_PORT", min=0, max=65535, help="Instead of the file's. 0 picks a free one.")
    ] = None,
    # This option has its own variable, because STARFIRE_DATA may name real data that a test suite would clear.
    data: Annotated[
        Path | None, Option(envvar="STARFIRE_EXEC_DATA", metavar="DIR", help="Keep the data here, and not in memory.")
    ] = None,
    import_folder: Annotated[
        Path | None,
        Option("--import", envvar="STARFIRE_EXEC_IMPORT", metavar="DIR", help="Start with this Firebase export."),
    ] = None,
    export_on_exit: Annotated[
        str | None,
        Option(
            envvar="STARFIRE_EXPORT_ON_EXIT",
            metavar="[DIR]",
            help="Export the Firestore data at the end.  [default DIR: that of --import]",
        ),
    ] = None,
    model: Models = None,
    require_indexes: RequireIndexes = False,
    insecure: Insecure = False,
    index_fields: IndexFieldsOption = IndexFields.ON_DEMAND,
    strict: Strict = False,
) -> None:
    """Start a server from firebase.json, run a command against it, and exit with the command's status."""
    # These imports are slow, so they are deferred to let other commands start quickly.
    import uvloop

    from starfire.engine.engine import EngineSettings
    from starfire.services.transfer.emulator_exports import read_listing
    from starfire.tools.cli.firebase_config import FirebaseProject

    destination = Path(export_on_exit) if export_on_exit else import_folder if export_on_exit == "" else None
    if export_on_exit == "" and import_folder is None:
        raise typer.BadParameter(f"{_EXPORT_FLAG} needs a folder, or --import.")
    if destination is not None:
        read_listing(destination)  # Find a destination that cannot be used before there is any data to lose.
        if import_folder and not import_folder.exists() and import_folder.resolve() == destination.resolve():
            # The folder to import is also the one to export to, and does not exist yet. Start empty: this first run
            # creates it.
            import_folder = None
    elif data is None and re.search(rf"emulators:(start|exec)\b.*\s{_EXPORT_FLAG}", " ".join(command)):
        # Warn instead of failing, since the user may want to keep only the other emulators' data, such as Auth's
        # accounts.
        print(
            f"Warning: The Firestore data will be lost at the end, because the Firebase CLI's {_EXPORT_FLAG} leaves "
            f"it out here. To keep it, run `starfire firebase ...`, or give `starfire exec` its own {_EXPORT_FLAG}.",
            file=sys.stderr,
        )
    redaction.start_logging()
    engine = EngineSettings(require_indexes=require_indexes, index_fields=index_fields, strict=strict)
    declared = FirebaseProject(config, project).settings(engine, database)
    settings = replace(
        declared,
        data=data,
        host=host or declared.host,
        port=declared.port if port is None else port,
        security=SecuritySettings(insecure=insecure),
        model_files=model or (),
        import_folder=import_folder,
    )
    if len(command) == 1 and " " in command[0] and not os.path.isfile(command[0]):
        command = ["/bin/sh", "-c", command[0]]  # Like `firebase emulators:exec`, accept one quoted shell line.
    raise typer.Exit(uvloop.run(_serve_for(command, settings, destination)))


async def _serve_for(command: list[str], settings: "Settings", destination: Path | None) -> int:
    from starfire import server
    from starfire.services.transfer.emulator_exports import has_changed

    async with server.started(settings) as (addresses, engine):
        began = await engine.lane.strong_time()
        status = await run_command(command, _environment(addresses, settings.project))
        # A mistyped command must not replace an earlier export with an empty one.
        if destination is None or (status in (_CANNOT_RUN, _NOT_FOUND) and not await has_changed(engine, began)):
            return status
        failure = await export_or_rescue(engine, settings.project, destination)
        return status or failure


async def export_or_rescue(engine: "Engine", project: str, folder: Path) -> int:
    """Export the Firestore data and return 0. If that fails, try to save the data elsewhere, and return 1."""
    from starfire.services.transfer.emulator_exports import export_for_cli

    try:
        await export_for_cli(engine, project, folder)
    except StarfireError as error:
        print(f"Error: {error}", file=sys.stderr)
        await rescue(engine, project)
        return 1
    print(f"Exported the Firestore data to {folder}.", file=sys.stderr)
    warn_of_containers(engine)
    return 0


async def rescue(engine: "Engine", project: str) -> None:
    from starfire.services.transfer.emulator_exports import export_for_cli

    for parent in (Path.cwd(), None):  # None stands for the system's temporary folder, which may be on another disk.
        with contextlib.suppress(OSError, StarfireError):
            await export_for_cli(
                engine, project, folder := Path(tempfile.mkdtemp(prefix="firestore-rescued-", dir=parent))
            )
            print(f"The Firestore data is saved in {folder} instead, which --import can load.", file=sys.stderr)
            return
    print("The Firestore data could not be saved anywhere else.", file=sys.stderr)


def warn_of_containers(engine: "Engine") -> None:
    if engine.catalogs.current.containers:
        print(
            "Warning: A Firebase export cannot hold Cosmos DB containers, so their items are not in it.",
            file=sys.stderr,
        )


def _environment(addresses: "Addresses", project: str) -> dict[str, str]:
    from starfire.tools.cli.firebase_config import reachable

    return os.environ | {
        "FIRESTORE_EMULATOR_HOST": reachable(addresses.firestore),
        "GCLOUD_PROJECT": project,
        "GOOGLE_CLOUD_PROJECT": project,
        "STARFIRE_SERVER": f"http://{reachable(addresses.firestore)}",
        "COSMOS_ENDPOINT": f"http://{reachable(addresses.cosmos)}/",
        "COSMOS_KEY": EMULATOR_KEY,
        # Without these two variables, Google's SDKs look for credentials at a cloud metadata address.
        "METADATA_SERVER_DETECTION": "none",
        "NO_GCE_CHECK": "true",
    }


async def run_command(command: list[str], environment: dict[str, str]) -> int:
    """Run the command and return its exit status.

    Signals are passed on to the command and do not stop the server, so the command can use it while shutting down.
    """

    def forward(number: signal.Signals) -> None:
        # The terminal sends Ctrl-C and Ctrl-\ to the command too, which might take a second signal as "quit at once".
        if not (number in _FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    # The event loop calls these signal handlers, so no handler can run before `child` is set.
    for number in _FORWARDED:
        asyncio.get_running_loop().add_signal_handler(number, forward, number)
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        print(f"Error: Cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else _SIGNALLED - status


def _in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
