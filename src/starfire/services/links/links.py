"""Authenticated calls between processes, over one gRPC method on the main port.

A process is named by its node and its worker number. A writer's node has the number of its lane, and a reader picks a
large number at random. The kernel gives a node's connections to any of its workers, so a call says which process it is
for, and the worker that gets it passes it on over a Unix socket.

A caller never gives an address. Addresses come only from the lanes in the store, and from readers that have proved that
they hold the cluster's key. That key is in the catalog, so whoever can read the store has it. It lets a process report
usage, be named as a reader, and skip the limits on its own address. A call that is made for a client still carries that
client's credentials.
"""

import asyncio
import hmac
import secrets
import ssl
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from starfire.core.documents import errors
from starfire.engine.catalog import LINK_KEY_SECTION, Catalog
from starfire.engine.engine import Engine
from starfire.net.http2 import MAX_STREAMS
from starfire.net.limits import PEER_KEY
from starfire.net.peer import Peer, Unreachable
from starfire.net.rpc import Call, Code, RpcError, ServerStream, Service, Status, frame

LINK_FORMAT = 2
"""The first storage format in which every node accepts calls from other processes."""
FIRST_READER = 10**9
REQUEST_BYTES = 64 * 1024 * 1024

_SERVICE = "starfire.Link"
_KEY, _TO, _METHOD = PEER_KEY.decode(), "x-starfire-to", "x-starfire-method"
_CARRIED = ("authorization", "x-starfire-forwarded")
_ABSENT = "That process is not here."
_CALLS_PER_CONNECTION = MAX_STREAMS // 2
_ERRORS = {
    kind.code: kind
    for kind in (errors.InvalidArgument, errors.ResourceExhausted, errors.FailedPrecondition, errors.OutcomeUnknown)
}

Handler = Callable[[bytes, Call], Awaitable[bytes | None]]
"""Answers a call, either by returning one message or by sending any number."""


class Process(NamedTuple):
    node: int
    worker: int = 0


_WRITER = Process(0)
"""A destination that means the first worker of whichever writer gets the call. Only that worker commits."""


@dataclass(frozen=True, slots=True)
class Seat:
    """A process's place in its node."""

    reader: int = 0
    """The node's number if the node is a reader, or 0 if it is a writer."""
    worker: int = 0
    workers: int = 1
    socket_name: str = field(default_factory=lambda: f"\0starfire-{secrets.token_hex(12)}")
    key: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    """The secret that authenticates calls between this node's workers."""

    @property
    def has_lane(self) -> bool:
        return not (self.reader or self.worker)

    def socket_of(self, worker: int) -> str:
        return f"{self.socket_name}-{worker}"


class Links:
    def __init__(self, engine: Engine, seat: Seat, tls: ssl.SSLContext | None, lane: Callable[[], int]) -> None:
        """Set up this process's calls. `lane` returns the number of the node's lane, which names a writer node."""
        self.engine, self.seat = engine, seat
        self.handlers: dict[str, Handler] = {}
        self.readers: dict[int, str] = {}
        """The address of each live reader, which the roster keeps up to date."""
        self._tls, self._lane = tls, lane
        self._peers: dict[tuple[int, str], list[Peer]] = {}
        self._calls = Counter[Peer]()
        self._writer = 0

    @property
    def own(self) -> Process:
        return Process(self.seat.reader or self._lane(), self.seat.worker)

    def writers(self) -> dict[int, str]:
        return {each.head.lane: each.address for each in self.engine.lane.members if each.format >= LINK_FORMAT}

    def address_of(self, node: int) -> str | None:
        return self.readers.get(node) or self.writers().get(node)

    async def drop_departed(self) -> None:
        """Close the connections to nodes that have left. A paused node does not close them, so calls would hang."""
        for node, address in list(self._peers):
            if node and self.address_of(node) != address:
                for peer in self._peers.pop((node, address)):
                    peer.close()

    async def close(self) -> None:
        for peers in self._peers.values():
            for peer in peers:
                peer.close()

    # The methods below make calls to other nodes.

    async def call(
        self, to: Process | None, method: str, request: bytes, caller: Call | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Yield the replies of a process or, if `to` is None, of a writer. The credentials of `caller` go along.

        Raise `Unreachable` if the call was certainly not begun, and any other RpcError if it may have been.
        """
        headers = {_METHOD: method}
        if caller is not None:
            headers |= {name: value for name in _CARRIED if (value := caller.header(name))}
        failure = Unreachable("No writer is running.")
        for target in [to] if to else await self._writers_in_turn():
            try:
                async with aclosing(self._send(target, to or _WRITER, request, headers)) as replies:
                    async for reply in replies:
                        yield reply
                return
            except RpcError as error:
                if not isinstance(error, Unreachable) and error.message != _ABSENT:
                    raise
                failure = Unreachable(error.message)
                if self._writer == target.node and to is None:
                    self._writer = secrets.choice([node for node in self.writers() if node != target.node] or [0])
        raise failure

    async def ask(self, to: Process | None, method: str, request: bytes, caller: Call | None = None) -> bytes:
        return b"".join([reply async for reply in self.call(to, method, request, caller)])

    async def ask_writer(self, method: str, request: bytes) -> bytes:
        """Make a call on the server's own behalf, and raise the engine's kinds of error."""
        try:
            return await self.ask(None, method, request)
        except RpcError as error:
            raise _ERRORS.get(error.code, errors.Unavailable)(error.message) from None

    async def _writers_in_turn(self) -> list[Process]:
        """Return the writers to try. A reader keeps to one writer, on which its clients' transactions then live."""
        if not self.seat.reader:
            return [Process(self.own.node)]
        if not self.writers():
            await self.engine.lane.refresh()
        writers = list(self.writers())
        if writers and self._writer not in writers:
            self._writer = secrets.choice(writers)
        return [Process(node) for node in sorted(writers, key=lambda node: node != self._writer)]

    async def _send(
        self, target: Process, named: Process, request: bytes, headers: Mapping[str, str]
    ) -> AsyncGenerator[bytes, None]:
        if target.node == self.own.node and target.worker < self.seat.workers:
            place, key, tls = (0, self.seat.socket_of(target.worker)), self.seat.key, None
        elif target.node != self.own.node and (address := self.address_of(target.node)):
            place, key, tls = (target.node, address), await self._cluster_key(), self._tls
        else:
            raise Unreachable(_ABSENT)
        peers = self._peers.setdefault(place, [])
        if (peer := next((each for each in peers if self._calls[each] < _CALLS_PER_CONNECTION), None)) is None:
            peers.append(peer := Peer(place[1], tls))
        headers = {**headers, _KEY: key, _TO: f"{named.node}.{named.worker}"}
        self._calls[peer] += 1
        try:
            async with aclosing(peer.call(f"/{_SERVICE}/Call", request, headers)) as replies:
                async for reply in replies:
                    yield reply
        finally:
            self._calls[peer] -= 1
            if not self._calls[peer]:
                del self._calls[peer]

    async def _cluster_key(self) -> str:
        def create(catalog: Catalog) -> None:
            if LINK_KEY_SECTION not in catalog.sections:
                catalog.sections[LINK_KEY_SECTION] = secrets.token_hex(16).encode()

        catalogs = self.engine.catalogs
        catalog = catalogs.current if LINK_KEY_SECTION in catalogs.current.sections else await catalogs.update(create)
        return catalog.sections[LINK_KEY_SECTION].decode()

    # The methods below answer other nodes' calls.

    def service(self, status_of: Callable[[Exception], Status]) -> Service:
        return Service(_SERVICE, {"Call": ServerStream(self._take)}, status_of, REQUEST_BYTES)

    def is_key(self, given: bytes) -> bool:
        keys = self.seat.key.encode(), self.engine.catalogs.current.sections.get(LINK_KEY_SECTION)
        return any(key and hmac.compare_digest(key, given) for key in keys)

    async def _take(self, request: bytes, call: Call) -> None:
        key = (call.header(_KEY) or "").encode("latin-1")
        if key and not self.is_key(key) and self.engine.store.shared:
            # The caller may have just created the cluster's key, so reload the catalog.
            await self.engine.lane.refresh()
        if not self.is_key(key):
            raise RpcError(Code.UNAUTHENTICATED, "Only the nodes of this cluster may make this call.")
        to, method = Process(*map(int, (call.header(_TO) or "").split("."))), call.header(_METHOD) or ""
        # The address of a node that has died may now be another node's.
        if self.seat.reader if to == _WRITER else to.node != self.own.node:
            raise Unreachable(_ABSENT)
        if to.worker != self.seat.worker:
            await pass_on(self.call(Process(self.own.node, to.worker), method, request, call), call)
        elif (handler := self.handlers.get(method)) is None:
            raise RpcError(Code.UNIMPLEMENTED, f"This node does not take the call '{method}'.")
        elif (reply := await handler(request, call)) is not None:
            call.send(frame(reply))


async def pass_on(replies: AsyncGenerator[bytes, None], call: Call) -> None:
    async with aclosing(replies):
        async for reply in replies:
            await call.drain()
            call.send(frame(reply))


async def ask_each(
    links: Links, processes: list[Process], method: str, request: bytes, seconds: float
) -> dict[Process, bytes]:
    """Make a call to several processes at once, and return the replies of those that answered in time."""

    async def ask(process: Process) -> bytes | None:
        try:
            async with asyncio.timeout(seconds):
                return await links.ask(process, method, request)
        except (RpcError, errors.StarfireError, TimeoutError):
            return None

    replies = await asyncio.gather(*map(ask, processes))
    return {process: reply for process, reply in zip(processes, replies, strict=True) if reply is not None}
