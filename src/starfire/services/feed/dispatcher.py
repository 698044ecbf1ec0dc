"""Runs one feed on the leading node: reads its events from the changelog, and delivers each at least once.

Consumers are slow, fail and disappear, yet each document's changes must reach them in order, and one failing document
must not hold up the rest. Storing every event's state would cost a write for each delivery. Instead, unfinished events
are kept in a bounded window in memory, and their progress is stored as one time, the **checkpoint**: every event up to
that time has been handled, or has run out of attempts and been stored as a dead letter.

    changelog -> reader -> window -> hosts' leases, or a trigger's URL
                             |
                             +-> checkpoint and dead letters (stored)

Say posts/a changes at times 10 and 12, and posts/b at 11:

    a@10 and b@11 go out. a@12 waits behind a@10.        The checkpoint is 9.
    b@11 succeeds. a@10 fails, and waits for a retry.    The checkpoint stays at 9.
    a@10 succeeds, so a@12 goes out.                     The checkpoint becomes 11.

After a crash, the next dispatcher rereads the log from the stored checkpoint. If that is still 9, b@11 is delivered
again. The names of the hosts are stored too, so that the next dispatcher can wait until they hold no earlier events.

The dispatcher may assume that the log is complete up to the watermark, and is kept back to the stored checkpoint. A
feed that stays more than `max_lag_seconds` behind is marked as failed, and then stops holding the log.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from starfire.core.documents.errors import HistoryTrimmed, Unavailable
from starfire.engine import jobs
from starfire.engine.catalog import Catalog
from starfire.engine.engine import Engine
from starfire.services.feed import registry
from starfire.services.feed.http_client import WebhookClient
from starfire.services.feed.leases import HostReport, Leases
from starfire.services.feed.reader import EventReader
from starfire.services.feed.records import MAX_DEAD_LETTERS, PAGE_ROWS, FeedRecords
from starfire.services.feed.registry import Feed
from starfire.services.feed.window import MAX_BACKOFF_SECONDS, DeliveryWindow, PendingEvent
from starfire.storage.store import PAGE_BYTES

logger = logging.getLogger(__name__)

ALL_WINDOWS_BYTES = 256 * 1024 * 1024
WINDOW_BYTES = 16 * 1024 * 1024
REQUESTS_PER_TRIGGER = 8
_ROUND_SECONDS = 0.02
_TICK_SECONDS = 0.25
_SAVE_SECONDS = 1
_IDLE_SAVE_SECONDS = 60
_GRACE_SECONDS = 600
"""The longest that a feed may lag by more than `max_lag_seconds` before it fails.

This grace period lets the feed catch up after an outage.
"""


class Dispatcher:
    def __init__(self, engine: Engine, records: FeedRecords, webhooks: WebhookClient, feed: Feed) -> None:
        self._engine, self._records, self._webhooks = engine, records, webhooks
        self.feed = feed
        self._now = asyncio.get_running_loop().time
        self._window = DeliveryWindow()
        self._leases = Leases(self._window)
        self._reader = EventReader(engine, feed.since)
        self._changed = asyncio.Event()
        self._saving = asyncio.Lock()
        self._loaded = self._stopped = False
        self._saved_hosts: dict[str, float] = {}
        self._saved_finished = 0
        self._saved_at = self._within_bound_at = self._now()
        self._replay_after: str | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._repeat(self._read_more)

    def stop(self) -> None:
        self._stopped = True
        for task in self._tasks:
            task.cancel()
        self._wake()

    async def ready(self) -> None:
        await self._until(lambda: self._loaded or self._stopped, 10)
        if self._stopped or not self._loaded:
            raise Unavailable(f"The feed '{self.feed.name}' is starting or stopping. Try again.")

    def status(self) -> dict[str, Any]:
        oldest = self._window.oldest_time
        return {
            "lag_seconds": 0 if oldest is None else max(0, self._engine.lane.clock() - oldest) / 1e6,
            "pending": self._window.count,
            "hosts": sorted(self._leases.hosts),
            "error": self._window.last_error,
        }

    async def exchange(self, report: HostReport) -> dict[str, PendingEvent]:
        """Process a host's report, and return new events for the host, keyed by their delivery receipts.

        If no event is due, wait for up to the report's `wait_seconds`.
        """
        self._leases.hear(report, self.feed.policy, self._now())
        self._wake()
        if self._leases.hosts != self._saved_hosts:
            await self.save()  # Store the hosts first, as a later dispatcher must know who may hold events.
        deadline = self._now() + report.wait_seconds
        while not self._stopped:
            granted = self._leases.grant(report, self._peek)
            if granted or self._now() >= deadline:
                return granted
            await self._pause(deadline - self._now())
        return {}

    def replay(self, entry: PendingEvent | None) -> None:
        """Deliver one dead letter again or, if `entry` is None, all of the feed's dead letters."""
        if entry is None:
            self._replay_after = ""
        else:
            self._window.add(entry, self._now())
        self._wake()

    async def save(self) -> None:
        async with self._saving:
            if self._loaded:
                hosts, finished = self._leases.hosts, self._window.finished
                await self._records.save(self.feed.number, self._checkpoint(), hosts)
                self._saved_hosts, self._saved_finished, self._saved_at = hosts, finished, self._now()

    async def _load(self) -> None:
        [progress] = await self._records.progress([self.feed.number])
        self._reader = EventReader(self._engine, max(self.feed.since, progress.checkpoint))
        self._leases.inherit({host["name"]: host["lease"] for host in progress.hosts}, self._now())
        self._saved_hosts = self._leases.hosts
        self._repeat(self._tick, _TICK_SECONDS)
        self._repeat(self._settle_letters)
        self._repeat(self._replay_more)
        for _ in range(REQUESTS_PER_TRIGGER if self.feed.trigger else 0):
            self._repeat(self._deliver)
        self._loaded = True
        self._wake()

    def _repeat(self, step: Callable[[], Awaitable[None]], pause_seconds: float = 0) -> None:
        # The loop checks `_stopped` too, because on Python 3.11 a read by the MongoDB driver can swallow a
        # cancellation.
        self._tasks.append(asyncio.create_task(jobs.repeat(step, pause_seconds, until=lambda: self._stopped)))

    # The methods below fill the window of pending events, from the changelog and from replayed dead letters.

    def _has_room(self) -> bool:
        feeds = len(registry.feeds_in(self._engine.catalogs.current)) or 1
        return self._window.size < min(WINDOW_BYTES, ALL_WINDOWS_BYTES // feeds)

    async def _read_more(self) -> None:
        lane = self._engine.lane
        if not self._loaded:
            await self._load()
        if not self._reader.in_round:
            await asyncio.sleep(_ROUND_SECONDS)
            await lane.watch(lambda: lane.watermark > self._reader.through)
        await self._until(self._has_room)
        try:
            events = await self._reader.read(self.feed)
        except HistoryTrimmed:
            await self._fail("The changelog no longer reaches back to its checkpoint.")
            return
        for database, event in events:
            self._window.add(PendingEvent(event, database), self._now())
        if events:
            self._wake()

    async def _replay_more(self) -> None:
        await self._until(lambda: self._replay_after is not None and self._has_room())
        after = self._replay_after or ""
        letters = await self._records.letters(self.feed.number, after)
        for letter in letters:
            self._window.add(PendingEvent(letter.event, None), self._now())
        if self._replay_after == after:
            self._replay_after = letters[-1].event.id if letters else None
        self._wake()

    # The methods below empty the window of pending events, by delivering them or storing them as dead letters.

    def _peek(self) -> PendingEvent | None:
        """Return the next event that is due, dropping any events of databases that have been cleared."""
        while entry := self._window.peek(self._now()):
            if entry.database is None or self._engine.catalogs.current.holds(entry.database):
                return entry
            self._window.finish(self._window.take(), self._now())
        return None

    async def _deliver(self) -> None:
        await self._until(lambda: self._peek() is not None)
        entry = self._window.take()
        if (error := await self._webhooks.deliver(self.feed, entry.event)) is None:
            self._window.finish(entry, self._now())
        else:
            self._window.fail(entry, error, self.feed.trigger or self.feed.policy, self._now())
        self._wake()

    async def _settle_letters(self) -> None:
        window = self._window
        await self._until(lambda: bool(window.exhausted or window.redeemed))
        if window.redeemed:
            await self._records.discard(self.feed.number, [window.redeemed[0]])
            window.replaying.discard(window.redeemed.popleft())
        entries, size = [], 0
        for entry in window.exhausted:
            entries.append(entry)
            if (size := size + entry.event.size) > PAGE_BYTES or len(entries) == PAGE_ROWS:
                break
        if not entries:
            return
        buried = await self._records.bury(self.feed.number, entries)
        for entry in entries:
            window.exhausted.popleft()
            if entry in buried:
                window.bury(entry, self._now())
            else:
                window.offer(entry, self._now() + MAX_BACKOFF_SECONDS)
                window.last_error = f"It has {MAX_DEAD_LETTERS:,} dead letters, and no room for more. {entry.error}"
        logger.warning("The feed '%s' gave up on %d changes: %r", self.feed.name, len(entries), entries[-1].error)
        self._wake()

    # Periodic work: checkpoints, expired leases and the limit on lag.

    def _checkpoint(self) -> int:
        oldest = self._window.oldest_time
        return self._reader.through if oldest is None else min(self._reader.through, oldest - 1)

    async def _tick(self) -> None:
        now, policy = self._now(), self.feed.trigger or self.feed.policy
        self._leases.expire(policy, now)
        self._wake()
        if self._engine.lane.watermark - self._checkpoint() <= policy.max_lag_seconds * 1e6:
            self._within_bound_at = now
        elif now - self._within_bound_at > min(policy.max_lag_seconds, _GRACE_SECONDS):
            await self._fail(f"It fell more than {policy.max_lag_seconds:g} seconds behind, and let go of the log.")
        has_news = self._window.finished != self._saved_finished or self._leases.hosts != self._saved_hosts
        idle_seconds = min(_IDLE_SAVE_SECONDS, self._engine.retention_seconds)
        if now - self._saved_at >= (_SAVE_SECONDS if has_news else idle_seconds):
            await self.save()

    async def _fail(self, reason: str) -> None:
        name = self.feed.name
        failure = f"{reason} Changes have been missed. To go on from now: starfire feeds reset '{name}'"

        def change(catalog: Catalog) -> None:
            feed = registry.feeds_in(catalog).get(name)
            if feed is not None and (feed.number, feed.since) == (self.feed.number, self.feed.since):
                registry.put(catalog, replace(feed, failure=failure))

        logger.error("The feed '%s' has failed. %s", name, failure)
        await self._engine.alter(change)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _pause(self, seconds: float | None) -> None:
        """Wait until the dispatcher's state changes.

        Every tick also ends the wait, since retries fall due with time.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    async def _until(self, is_ready: Callable[[], bool], seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_ready():
                    await self._changed.wait()
