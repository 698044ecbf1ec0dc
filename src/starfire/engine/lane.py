"""This node's lane of the changelog, and what the node knows of the other lanes and of time.

The problem. Many nodes commit to one store, and readers need one order of all commits, with no gaps. A shared counter
would give that order, but every commit would contend for it. Wall clocks cannot give it, as they disagree.

The idea. Each node appends to a **lane** of its own, and stores the lane's **head** atomically with each batch.

- A head is a promise: its lane will make no further commit at or below that time.
- The **watermark** is the least head. No commit can appear at or below it, so the log up to there is complete, and
  every read is at or below it.
- Times come from a hybrid clock: the wall clock, but always above the greatest head that the node has seen. A node
  reads the heads before each batch, so a commit is ordered after every commit that was acknowledged before it arrived.
- A lane with nothing to commit adopts the greatest head, in a **heartbeat**, so that it does not hold the watermark
  back. Heads are rounded up to odd times; `barrier.py` explains why.
- A **strong read** must see every commit acknowledged so far. It reads the heads, takes the greatest, and waits for the
  watermark to reach that time.

An example, in which the wall clock of node 2 is slow:

    event                                              head 1   head 2   watermark
    both lanes are idle                                101      101      101
    node 1 (clock 110) commits x at 111, and replies   111      101      101
    a strong read on node 2 sees 111, and waits        111      101      101
    node 2 has nothing to commit, and adopts 111       111      111      111
    the read runs at 111, and sees x                   111      111      111
    node 2 (clock 105) commits y at 113, after x       111      113      111
    node 1 adopts 113                                  113      113      113

Had the read run at 111 without waiting, lane 2 could still have committed at 103, and changed what the read had seen.

A head also tells the other nodes which catalog version its lane follows, how far back its node needs the log (the
**pin**), and its node's claims (`locks.py`). The embedded store is the case of one lane: the watermark is its head.

This file assumes that:

- only the committer's task writes heads, one at a time;
- `Store.cluster` shows only durable heads, and every head acknowledged before the call;
- `Membership` keeps reading the heads, and fences a lane that falls silent. A fenced lane can commit nothing more, so
  its head stops counting. If its node is alive after all, the node joins again on a new lane, once it runs
  steadily (`probation.py`).
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from starfire.core.documents.document import Change
from starfire.core.documents.errors import InvalidArgument, OutcomeUnknown, ResourceExhausted, Unavailable
from starfire.engine.barrier import Barrier, round_up_to_odd
from starfire.engine.catalog_keeper import CatalogKeeper
from starfire.engine.locks import Claim, Footprint, Locks, Rank
from starfire.engine.probation import Probation
from starfire.storage.store import Conflict, Fenced, Head, Member, Put, Store

logger = logging.getLogger(__name__)

Clock = Callable[[], int]
"""Returns microseconds since 1970. A clock that is wrong or jumps costs only the accuracy of timestamps."""

WAIT_SECONDS = 30.0
_REJOIN_SECONDS = 5.0
STALE_MICROS = 1_000_000
"""How far the greatest head may lag the clock before a strong read writes a new head, to keep read times current."""


class Lane:
    def __init__(self, store: Store, catalogs: CatalogKeeper, clock: Clock) -> None:
        self._store = store
        self._catalogs = catalogs
        self._address = ""
        self.clock = clock
        self.locks = Locks()
        self.barrier = Barrier(self)
        self.probation = Probation()
        self.head = Head(0)
        self.members: list[Member] = []
        self.store_format = 1
        self.watermark = 0
        self.greatest = 0
        """The greatest head time that this node has seen on any lane."""
        self.transactions_pin = 0
        """The read time of this node's oldest open transaction, or 0."""
        self._holds: list[int] = []
        self.wake_writer = asyncio.Event()
        self.wake_poller = asyncio.Event()
        self.refreshed_at = 0.0
        self.is_writing = False
        self.on_advance: list[Callable[[], None]] = []
        self.on_commit: list[Callable[[int, Sequence[Change] | None], None]] = []
        """Callbacks that get the time and the document changes each time this node writes its lane's head.

        The changes are None if the write's outcome is unknown.
        """
        self._attempted = 0
        """The time of the last head that this node tried to write. Even a write that failed may have been stored."""
        self._marked = 0
        self._is_fenced = False
        self._sequence = 0
        self._head_wanted = False
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._urgent_waiters = 0
        self._refreshing = asyncio.Lock()
        self._next_refresh: asyncio.Task[None] | None = None
        catalogs.observers.append(self._follow_catalog)
        catalogs.next_time = self._time_for_catalog

    @property
    def number(self) -> int:
        return self.head.lane

    @property
    def leads(self) -> bool:
        """True if this is the oldest live lane, whose node runs the background jobs.

        The jobs need no separate lease, because a lane that is removed from the cluster can no longer commit.
        """
        return bool(self.members) and self.members[0].head.lane == self.number

    @property
    def pin(self) -> int:
        """The earliest time from which this node needs the log, or 0 if it has no such need."""
        return min(filter(None, [self.transactions_pin, *self._holds]), default=0)

    @contextlib.contextmanager
    def holding(self, time: int) -> Iterator[None]:
        """Keep the log after `time` from being trimmed, for a read that may outlast the log's retention."""
        self._holds.append(time)
        self.request_head()  # Write a new head, which tells the other nodes how far back this node needs the log.
        try:
            yield
        finally:
            self._holds.remove(time)

    @property
    def is_awaited(self) -> bool:
        return self._urgent_waiters > 0

    async def join(self, address: str) -> None:
        self._address = address
        self._store.check_supports(self.store_format)
        # A new lane's head is 0. That keeps the watermark (the least head) from advancing until the lane has picked a
        # time above the other heads.
        self.head, self._is_fenced = Head(await self._store.join(self._address)), False
        self.request_head()
        await self.refresh()

    async def _join_again(self) -> NoReturn:
        """Join on a new lane, and raise `Conflict`, since whatever was staged for the old lane must be staged again."""
        try:
            async with asyncio.timeout(_REJOIN_SECONDS):
                await self.watch(lambda: self.probation.is_over or not self.members)
        except TimeoutError:
            raise Unavailable("This node kept stalling, and takes no writes until it runs steadily again.") from None
        await self.join(self._address)
        raise Conflict

    # The methods below request and write this lane's head. Only the committer's task writes heads, one at a time.

    def request_head(self) -> None:
        """Ask the committer to write a new head, which publishes this node's claims, log pin and catalog version."""
        self._head_wanted = True
        self.wake_writer.set()

    def _follow_catalog(self) -> None:
        """Make every later commit and head of this lane come after the time of the catalog's new version."""
        self._attempted = max(self._attempted, self._catalogs.current.time)
        self.request_head()

    async def _time_for_catalog(self) -> int:
        if self._store.shared:
            await self.refresh()
        return self.next_time()

    @property
    def owes_head(self) -> bool:
        return self._head_wanted or self.head.time < round_up_to_odd(self.greatest)

    def next_time(self) -> int:
        return max(self.clock(), self.greatest + 1, self._attempted + 1, self._marked + 1)

    def mark_time(self) -> int:
        """Return a new time that is below the time of every commit submitted from now on, whatever the clock does."""
        self._marked = self.next_time()
        return self._marked

    async def heartbeat(self) -> None:
        time = self.next_time() if self._head_wanted else max(self.greatest, self._attempted)
        await self.publish(round_up_to_odd(time), self._catalogs.current.version)

    async def publish(
        self, time: int, catalog_version: int, puts: Sequence[Put] = (), changes: Sequence[Change] = ()
    ) -> None:
        """Store a batch's records and log rows with a new head.

        After `Conflict`, nothing is stored and a retry may succeed.
        """
        if self._is_fenced:
            await self._join_again()
        shared = self._store.shared
        wanted, self._head_wanted = self._head_wanted, catalog_version < self._catalogs.current.version
        self._attempted = time
        self._sequence += 1
        self.locks.stamp(time, self.number)
        head = Head(
            self.number, time, self._sequence, catalog_version, self.pin, self.locks.encode() if shared else b""
        )
        try:
            await self._store.commit(head, puts, changes)
        except Fenced:
            logger.warning("Other nodes took this one for dead. It will join again, on a new lane.")
            self._is_fenced = self._head_wanted = True
            self.probation.begin()
            await self._join_again()
        except Exception as error:
            self._head_wanted |= wanted
            if isinstance(error, OutcomeUnknown):
                self._announce(time, None)
            raise
        self.head = head
        self.greatest = max(self.greatest, time)
        self.locks.mark_published()
        self._announce(time, changes)
        if not shared:
            self._observe([Member(head, self._address, format=self._store.supported_format)])

    def _announce(self, time: int, changes: Sequence[Change] | None) -> None:
        for observer in self.on_commit:
            observer(time, changes)

    # The methods below read the lanes' heads.

    async def refresh(self) -> None:
        """Read every lane's head, to learn of every commit acknowledged on any node before this call.

        Concurrent calls share a read.
        """
        if self._next_refresh is None:
            self._next_refresh = asyncio.create_task(self._refresh())
            self._next_refresh.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._next_refresh)

    async def _refresh(self) -> None:
        async with self._refreshing:
            self._next_refresh = None
            cluster = await self._store.cluster()
            self.store_format = max(self.store_format, cluster.format)
            self._store.check_supports(self.store_format)
            # Load the catalog before the watermark moves, so that no read sees a commit made under an unknown catalog.
            if cluster.catalog_version > self._catalogs.current.version:
                await self._catalogs.load()
            self.refreshed_at = asyncio.get_running_loop().time()
            self.greatest = max(self.greatest, cluster.greatest_time)
            self.locks.see(member for member in cluster.members if member.head.lane != self.number)
            self._observe(cluster.members)
            if self.owes_head:
                self.wake_writer.set()
            elif all(member.head.lane != self.number for member in cluster.members):
                # Another node has removed this lane from the cluster. Try to write a head: the store will refuse it,
                # which makes this node join again.
                self.request_head()

    def _observe(self, members: list[Member]) -> None:
        self.members = members
        least = min((member.head.time for member in members), default=0)
        if least > self.watermark:
            self.watermark = least
            for observer in self.on_advance:
                observer()
        for waiter, is_ready in self._waiters.items():
            if not waiter.done() and is_ready():
                waiter.set_result(None)

    # The methods below wait for the lanes' heads to advance.

    async def watch(self, is_ready: Callable[[], bool]) -> None:
        """Wait until `is_ready` is true, checking it whenever the lanes' heads are read or written.

        Unlike `until`, this has no time limit and does not make the node poll the store faster.
        """
        if not is_ready():
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = is_ready
            try:
                await waiter
            finally:
                del self._waiters[waiter]

    async def until(self, is_ready: Callable[[], bool], seconds: float = WAIT_SECONDS) -> None:
        """Wait for a condition on a client's behalf: poll the heads faster, and raise `Unavailable` after `seconds`."""
        if is_ready():
            return
        self._urgent_waiters += 1
        self.wake_poller.set()
        try:
            async with asyncio.timeout(seconds):
                await self.watch(is_ready)
        except TimeoutError:
            raise Unavailable(f"The store, or another node, has made no progress for {seconds:g} seconds.") from None
        finally:
            self._urgent_waiters -= 1

    async def strong_time(self) -> int:
        """Return a read time that includes every commit acknowledged so far, on any node."""
        if self._store.shared:
            await self.refresh()
        if self.clock() - max(self.greatest, self._attempted) > STALE_MICROS and not self.is_writing:
            # Ignore a failure to write the head, since reads must work while the store refuses writes.
            with contextlib.suppress(Unavailable):
                await self._next_head(seconds=0.25)
        needed = self.greatest
        if self.watermark < needed:
            await self.until(lambda: self.watermark >= needed)
        return self.watermark

    async def _next_head(self, seconds: float) -> None:
        head = self.head
        self.request_head()
        await self.until(lambda: self.head is not head, seconds)

    async def reach(self, time: int) -> None:
        """Wait until the watermark reaches a read time that a client chose. Refuse a time that is in the future."""
        if time > self.watermark and self._store.shared:
            await self.refresh()
        if time > max(self.greatest, self.clock() + STALE_MICROS):
            raise InvalidArgument("The requested 'read_time' cannot be in the future.")
        while time > self.greatest:
            if refusal := self._store.write_refusal:
                raise ResourceExhausted(f"A read at a time after the last commit needs a write. {refusal}")
            await asyncio.sleep(max(0, time - self.clock()) / 1e6)
            await self._next_head(WAIT_SECONDS)
        await self.until(lambda: self.watermark >= time)

    def has_adopted(self, catalog_version: int) -> bool:
        """True if every later commit, on any node, will use this version of the catalog or a newer one."""
        return bool(self.members) and all(member.head.catalog_version >= catalog_version for member in self.members)

    async def claim(self, footprint: Footprint, exclusive: bool, seniority: Rank | None = None) -> Claim:
        """Queue a claim (a lock that competing writers yield to) on some documents, and wait until it is granted."""
        return await self.await_grant(self.locks.add(footprint, exclusive, seniority))

    async def await_grant(self, claim: Claim) -> Claim:
        """Publish a claim to the other nodes, and wait until it is granted.

        If the wait times out, the claim is returned ungranted, and keeps its place in the queue.
        """
        self.request_head()
        try:
            await self.until(lambda: self.locks.is_granted(claim, self.watermark))
        except Unavailable:
            logger.debug("A claim was not granted in time.")
        except BaseException:
            self.release(claim)
            raise
        return claim

    def release(self, claim: Claim | None) -> None:
        if claim is not None and self.locks.remove(claim):
            self.request_head()
