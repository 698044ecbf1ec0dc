"""Decides when a node that was fenced (barred from committing, after it fell silent) may join the cluster again.

Reads wait for every node in the cluster, including one that has just joined. So a node that keeps stalling, and joined
again each time that it woke, would hold up the other nodes for ever. A fenced node therefore stays out until it has
sent several pulses (heartbeats) in a row on time. Each further fence doubles that number, and a long steady run resets
it.

This affects only progress: a node without a lane can commit nothing, and no other node waits for it.
"""

import asyncio
import math

_FIRST_PULSES = 2
_MOST_PULSES = 64
_FORGIVING_PULSES = 600


class Probation:
    def __init__(self) -> None:
        self._needed = 0
        self._on_time = 0
        """How many pulses (heartbeats) in a row the node has sent on time."""
        self._next_due = -math.inf

    def note_pulse(self, late_after_seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        self._on_time = self._on_time + 1 if now <= self._next_due else 0
        self._next_due = now + late_after_seconds
        if self._on_time >= _FORGIVING_PULSES:
            self._needed = 0

    def begin(self) -> None:
        self._needed = min(2 * self._needed or _FIRST_PULSES, _MOST_PULSES)

    @property
    def is_over(self) -> bool:
        # A node that has just woken from a stall still has its old count of punctual pulses, so also check that its
        # next pulse is not overdue.
        return self._on_time >= self._needed and asyncio.get_running_loop().time() <= self._next_due
