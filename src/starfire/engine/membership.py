"""Keeping up with the other nodes of a shared store: polling their heads, pulsing, and fencing silent nodes.

Each node raises a counter, its **pulse**, twice a second. A lane whose pulse and head both stand still would hold the
watermark back for ever, so its peers **fence** it: they retire the lane, and the store refuses its later commits.

A node that stalls again and again, each time too briefly for that, does as much harm. So silences add up: each missed
pulse adds to the lane's **arrears**, and each pulse that arrives takes a little off. The first pulse of a silence is
not counted, since two healthy nodes drift out of step. A fenced node stays out until it is steady (`probation.py`).

No node depends on when another is fenced, or by what rule: the store alone decides which commits a lane has made.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from starfire.core.documents.document import Change
from starfire.engine.lane import Lane
from starfire.storage.store import Store

logger = logging.getLogger(__name__)

AWAITED_POLL_SECONDS = 0.005
ACTIVE_POLL_SECONDS = 0.015
IDLE_POLL_SECONDS = 0.05
ACTIVE_SECONDS = 2.0
PULSE_SECONDS = 0.5
SILENT_PULSES = 8
"""A peer is fenced (barred from committing) if it is silent while this node sends this many liveness pulses.

Only successful pulses are counted, rather than seconds, so that an outage of the store fences nobody.
"""
FORGIVEN_PER_PULSE = 0.25


class _Watched(NamedTuple):
    """What this node has seen of another node's lane."""

    sign: tuple[int, int] | None = None
    """The lane's pulse counter and its head's sequence, as last read."""
    is_silent: bool = False
    arrears: float = 0

    def after(self, sign: tuple[int, int]) -> "_Watched":
        if sign == self.sign:
            return _Watched(sign, True, self.arrears + self.is_silent)
        return _Watched(sign, False, max(0, self.arrears - FORGIVEN_PER_PULSE))


class Membership:
    def __init__(self, store: Store, lane: Lane) -> None:
        self._store = store
        self._lane = lane
        self._moved_at = 0.0
        self._committed_at = 0.0
        self._greatest = 0
        self._hinted = False
        self._watched: dict[int, _Watched] = {}
        self.has_listeners: Callable[[], bool] = lambda: False
        if store.shared:
            lane.on_commit.append(self._on_commit)
            store.on_hint = self._on_hint

    async def poll(self) -> None:
        """Wait until the next poll is due, and read the head record of every node.

        Commits and strong reads also read the heads, and each such read postpones the poll.
        """
        lane, loop = self._lane, asyncio.get_running_loop()
        while (delay := self._next_poll(loop.time()) - loop.time()) > 0.001:
            lane.wake_poller.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await lane.wake_poller.wait()
        self._hinted = False
        await lane.refresh()

    def _on_hint(self) -> None:
        self._hinted = True
        self._lane.wake_poller.set()

    def _next_poll(self, now: float) -> float:
        lane = self._lane
        if lane.greatest != self._greatest:
            self._greatest, self._moved_at = lane.greatest, now
        if lane.is_awaited or (lane.watermark < lane.greatest and self.has_listeners()):
            return now if self._hinted else lane.refreshed_at + AWAITED_POLL_SECONDS
        if lane.is_writing:
            # While this node is writing a batch it cannot advance its head to match a peer's, so poll only rarely.
            return lane.refreshed_at + PULSE_SECONDS
        if self._hinted and now - self._committed_at > ACTIVE_POLL_SECONDS:
            return now
        active = now - self._moved_at < ACTIVE_SECONDS and len(lane.members) > 1
        return max(lane.refreshed_at, self._committed_at) + (ACTIVE_POLL_SECONDS if active else IDLE_POLL_SECONDS)

    def _on_commit(self, time: int, changes: Sequence[Change] | None) -> None:
        """Postpone the next poll after a commit.

        A busy node's next batch will soon read the other nodes' heads, and move this node's head past them. A poll
        could trigger a heartbeat write for the same purpose, which would only delay that batch.
        """
        if changes:
            self._committed_at = asyncio.get_running_loop().time()

    async def pulse(self) -> None:
        await self._store.pulse(self._lane.number)
        self._lane.probation.note_pulse(late_after_seconds=2 * PULSE_SECONDS)
        await self._lane.refresh()
        earlier, self._watched = self._watched, {}
        for member in self._lane.members:
            number, sign = member.head.lane, (member.pulse, member.head.sequence)
            self._watched[number] = earlier.get(number, _Watched()).after(sign)
        for number, watched in self._watched.items():
            if watched.arrears >= SILENT_PULSES - 1 and number != self._lane.number:
                logger.warning("The node on lane %d has gone silent, and is fenced.", number)
                await self._store.retire(number)
        for member in self._lane.members:
            # Retire a node that joined just as the storage format was raised beyond what it supports. It cannot read
            # the other nodes' heads, so it would hold the watermark back for ever.
            if member.format < self._lane.store_format:
                logger.warning("The node on lane %d is too old for the store, and is fenced.", member.head.lane)
                await self._store.retire(member.head.lane)
