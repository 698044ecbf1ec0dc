"""Starts a node's other workers, replaces those that die or hang, and stops them.

The first worker is the parent. It holds one end of a socket pair to each child, the **tether**. The child reads its
orders from the tether, and writes a byte when it is ready. After that the parent writes a byte to announce commits. The
tether closes however the parent ends, and the child then exits at once.
"""

import asyncio
import contextlib
import logging
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from starfire.core.documents.errors import StartupError
from starfire.net.listener import BACKLOG
from starfire.services.links.board import Board
from starfire.services.links.links import Seat

logger = logging.getLogger(__name__)

HUNG_SECONDS = 30
_RESTART_SECONDS = 1.0
_WAKE_SECONDS = 0.01
"""The least time between two announcements of commits, so that a busy worker handles many commits at once."""
_STOP_SECONDS = 15
_COMMAND = (sys.executable, "-P", "-c", "from starfire.server import run_worker; run_worker()")


@dataclass(frozen=True, slots=True)
class Orders:
    settings: Any
    seat: Seat
    board: int
    link_socket: int
    """The descriptors that the worker inherits."""
    scratch: Path | None
    """A folder that the worker must remove if the parent dies."""


class WorkerPool:
    def __init__(self, seat: Seat, board: Board, scratch: Path | None) -> None:
        self._seat, self._board, self._scratch = seat, board, scratch
        # The parent keeps every worker's socket open. So no other program can take the name of a worker that died.
        self.sockets = [socket.socket(socket.AF_UNIX) for _ in range(seat.workers)]
        for worker, each in enumerate(self.sockets):
            each.bind(seat.socket_of(worker))
            each.listen(BACKLOG)
        self._children: dict[int, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._stopping = False
        self._is_waking = self._owes_wake = False

    async def start(self, settings: Any, must_start: bool) -> None:
        """Start the workers, and wait until each is ready or has failed. With `must_start`, a failure is an error."""
        loop = asyncio.get_running_loop()
        outcomes = {worker: loop.create_future() for worker in range(1, self._seat.workers)}
        self._keepers = [asyncio.create_task(self._keep(settings, *each)) for each in outcomes.items()]
        if not all(await asyncio.gather(*outcomes.values())) and must_start:
            raise StartupError("A worker could not start. Its error is above.")

    def wake(self) -> None:
        """Tell the workers that there are new commits."""
        self._owes_wake = True
        if not self._is_waking:
            self._is_waking = True
            asyncio.get_running_loop().call_soon(self._wake)

    def _wake(self) -> None:
        self._is_waking, self._owes_wake = self._owes_wake, False
        if self._is_waking:
            asyncio.get_running_loop().call_later(_WAKE_SECONDS, self._wake)
            for _, tether in self._children.values():
                with contextlib.suppress(OSError):  # A worker whose buffer is full has been woken already.
                    tether.send(b"!")

    def drain(self) -> None:
        """Have every worker stop as on SIGTERM, and replace none."""
        if not self._stopping:
            self._stopping = True
            for child, _ in self._children.values():
                child.terminate()
                child.send_signal(signal.SIGCONT)

    async def stop(self) -> None:
        self.drain()
        if self._keepers:
            await asyncio.wait(self._keepers, timeout=_STOP_SECONDS)
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        for each in self.sockets[1:]:
            each.close()

    async def _keep(self, settings: Any, worker: int, first_start: "asyncio.Future[bool]") -> None:
        def note_start(is_ready: bool) -> None:
            if not first_start.done():
                first_start.set_result(is_ready)

        while not self._stopping:
            started = asyncio.get_running_loop().time()
            try:
                ending = f"exited with status {await self._run(settings, worker, note_start)}"
            except OSError as error:
                ending = f"could not be started ({error})"
            note_start(False)
            if not self._stopping:
                logger.warning("Worker %d %s, and is replaced.", worker, ending)
                await asyncio.sleep(started + _RESTART_SECONDS - asyncio.get_running_loop().time())

    async def _run(self, settings: Any, worker: int, note_start: Callable[[bool], None]) -> int:
        loop, inherited = asyncio.get_running_loop(), (self._board.descriptor, self.sockets[worker].fileno())
        orders = Orders(settings, replace(self._seat, worker=worker), *inherited, self._scratch)
        tether, far_end = socket.socketpair()
        with tether:
            # A process group of its own keeps the terminal's signals from the child. It also makes the kernel hang up
            # on a child that is paused when the parent dies.
            with far_end:
                child = subprocess.Popen(_COMMAND, stdin=far_end.fileno(), pass_fds=inherited, process_group=0)
            watchdog = asyncio.create_task(self._kill_if_hung(worker, child))
            try:
                tether.setblocking(False)
                self._children[worker] = child, tether
                with contextlib.suppress(ConnectionError):
                    # This socket also carries the byte that announces a commit. That byte cannot land in the middle of
                    # the worker's orders, because the first write either sends them all or fills the buffer.
                    await loop.sock_sendall(tether, pickle.dumps(orders))
                    while await loop.sock_recv(tether, 1):
                        note_start(True)
            finally:
                del self._children[worker]
                watchdog.cancel()
                child.kill()
                status = await asyncio.to_thread(child.wait)
                self._board.limits.forget(worker)
        return status

    async def _kill_if_hung(self, worker: int, child: "subprocess.Popen[bytes]") -> None:
        """Kill a worker whose event loop has stopped, since the kernel would go on giving it connections."""
        last, silent_seconds = 0, 0
        while silent_seconds < HUNG_SECONDS:
            await asyncio.sleep(1)
            beats = self._board.limits.beats(worker)
            last, silent_seconds = beats, silent_seconds + 1 if beats == last else 0
        logger.warning("Worker %d has been silent for %d seconds, and is killed.", worker, HUNG_SECONDS)
        child.kill()


class Tether:
    """A child's end of its tether, which is its standard input."""

    def __init__(self) -> None:
        self.woken = asyncio.Event()
        try:
            self.orders: Orders = pickle.load(sys.stdin.buffer)
        except EOFError:
            sys.exit(1)

    def watch(self) -> None:
        os.set_blocking(0, False)
        asyncio.get_running_loop().add_reader(0, self._read)

    def report_ready(self) -> None:
        os.write(0, b"!")

    def _read(self) -> None:
        try:
            is_open = bool(os.read(0, 4096))
        except BlockingIOError:
            return
        except OSError:
            is_open = False
        if not is_open:
            self.abandon()
        self.woken.set()

    def abandon(self) -> None:
        """Exit at once, because the parent has died. A worker holds nothing that must be saved."""
        if self.orders.scratch is not None:
            shutil.rmtree(self.orders.scratch, ignore_errors=True)
        os._exit(1)
