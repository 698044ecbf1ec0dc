"""The barrier, which lets a commit validate its reads while other nodes are committing too.

Each node appends commits to its own **lane** of the changelog, and publishes a **head**: a time at or below which that
lane will commit nothing more. Commits are ordered by time, and commits with equal times by lane number.

The problem. The store checks the version of each record that a commit writes, but not of those that it only read. So a
commit at time T must check for itself that nothing ordered before it has changed what it read. That check is worthless
while another lane can still store such a commit.

The idea. Before it validates, the lane picks an odd time T above every head that it knows, and then:

1. It publishes the head T-1. That still lets it commit at T, and it makes the other lanes move their heads up.
2. It waits until every lower-numbered lane has reached T, since their commits at T are ordered before its own, and
   until every higher-numbered lane has reached T-1, since their commits at T are ordered after its own.

Every commit that is ordered before this lane's commits at T has then been stored. Waiting lanes cannot deadlock: the
one with the least (T, lane number) needs nothing more from the other waiting lanes, which have each published their
own T-1.

Why odd times. An idle lane with a lower number must reach T to release the waiting lane, but it sees only the head T-1.
If every idle lane went one past the greatest head, idle lanes would overtake each other for ever. So an idle lane
adopts the greatest head *rounded up to odd*. The even head T-1 draws it to T, and an odd head draws it no further. Only
a barrier publishes an even head: the head that follows a commit is rounded up to odd as well.

An example. Transactions A and B have both read x and y at time 99. A writes x through lane 2, and B writes y through
lane 3. They write different records, so the store would accept both (write skew). Lane 1 is idle.

    lane 1         lane 2                             lane 3                        heads
                                                                                    99   99   99
                   picks T=101, publishes 100         picks T=101, publishes 100    99   100  100
                   waits for 1 at 101, and 3 at 100   waits for 1 and 2 at 101
    adopts 101                                                                      101  100  100
                   passes; x and y are unchanged
                   commits A at 101, with a head
                   of at least 101                                                  101  101+ 100
                                                      passes; x changed at 101
                                                      refuses B

Each node stores its commits in batches (`committer.py`), and one barrier serves a whole batch. A batch needs a barrier
only if several nodes share the store, and one of its commits depends on records that it does not write
(`Commit.validates`). All such commits of the batch share the time T.

Giving up. A lane can commit nothing else while it waits, so a dead peer would stop even the commits that need no
barrier. The lane therefore waits only for a short time, its **patience**, and then raises `Delayed`. It stores the
other commits, and starts a new barrier once the late lanes have reached T or been **fenced** (taken for dead, and
barred from writing). Giving up is safe, because nothing has been validated or stored at T, and the head T-1 is a
promise that the lane keeps either way. It blocks no other lane, because a lane that is left at an even head goes on to
publish an odd one, even with nothing to commit. And it starves no commit, because the patience doubles each time, until
it is enough for a peer that is merely slow. It shrinks again as barriers pass quickly.

This file assumes that:

- the lane publishes no other head between the barrier and its batch, which holds because one task does both;
- a head is stored atomically with its lane's commits, so once a node has seen a head, its later reads show that lane's
  commits up to that head;
- a lane that joins later starts with its head at 0, so a barrier that sees it waits for it. It reads the other heads
  before it picks a time, so its commits come after every head that it finds;
- the other nodes eventually fence a dead lane, and then no longer wait for it.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol

from starfire.core.documents.errors import Unavailable
from starfire.storage.store import Member

LEAST_PATIENCE_SECONDS = 0.25
_MOST_PATIENCE_SECONDS = 30.0


class Delayed(Exception):
    """Another lane is late, so the barrier was given up. `Barrier.await_late_lanes` says when to try again."""


class WaitingLane(Protocol):
    """The part of a `Lane` that the barrier uses."""

    members: list[Member]
    """The live lanes, each with its head as this node last read it."""

    @property
    def number(self) -> int: ...

    def next_time(self) -> int:
        """Return a time above every head that this lane knows."""

    async def publish(self, time: int, catalog_version: int) -> None:
        """Store the lane's new head, and which version it uses of the catalog, which defines databases and indexes."""

    async def refresh(self) -> None:
        """Read the heads of all lanes into `members`."""

    async def until(self, is_ready: Callable[[], bool], seconds: float = ...) -> None:
        """Wait until the heads make `is_ready` true. Raise `Unavailable` if that takes too long."""


def round_up_to_odd(time: int) -> int:
    """Return the least odd time at or above `time`. Idle lanes come to rest at an odd head."""
    return time | 1


class Barrier:
    def __init__(self, lane: WaitingLane) -> None:
        self._lane = lane
        self._patience = LEAST_PATIENCE_SECONDS
        self._given_up = 0
        """The time T of the last barrier, if that barrier was given up, or else 0."""

    async def enter(self, catalog_version: int) -> int:
        """Pick a time T, and return it once every commit ordered before this lane's commits at T is stored.

        Raise `Delayed` if the patience runs out, or at once if the last barrier was given up and is still held up.
        """
        if not self._is_reached(self._given_up):
            raise Delayed
        lane, now = self._lane, asyncio.get_running_loop().time
        # The barrier's time is odd, and the lane publishes the time just below it as its head. One is added so that
        # this head, too, is later than every head that the lane knows.
        time, self._given_up = round_up_to_odd(lane.next_time() + 1), 0
        await lane.publish(time - 1, catalog_version)
        await lane.refresh()
        began = now()
        try:
            await lane.until(lambda: self._is_reached(time), self._patience)
        except Unavailable:
            self._given_up, self._patience = time, min(2 * self._patience, _MOST_PATIENCE_SECONDS)
            raise Delayed from None
        enough = max(LEAST_PATIENCE_SECONDS, 2 * (now() - began), self._patience / 2)
        self._patience = min(enough, _MOST_PATIENCE_SECONDS)
        return time

    async def await_late_lanes(self) -> None:
        """Wait until no lane holds up the barrier that was given up. Raise `Unavailable` if that takes too long."""
        await self._lane.until(lambda: self._is_reached(self._given_up))

    def _is_reached(self, time: int) -> bool:
        own = self._lane.number
        heads = (member.head for member in self._lane.members if member.head.lane != own)
        return all(head.time >= (time if head.lane < own else time - 1) for head in heads)
