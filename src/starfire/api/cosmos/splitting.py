"""Splits key ranges that have grown large or stay busy. A split is stored in the catalog, so all nodes agree on it."""

import statistics
import time
from collections import Counter

from msgspec.structs import replace

from starfire.api.cosmos.account import Account, Place, Properties, set_properties
from starfire.api.cosmos.billing import Billing, RangeLoad
from starfire.api.cosmos.key_ranges import MOST_RANGES, KeyRange
from starfire.api.cosmos.settings import CosmosSettings
from starfire.engine.catalog import Catalog
from starfire.services import containers

STEP_SECONDS = 1
_BUSY_STEPS = 5
_MEASURES_PER_LIMIT = 10
"""How many times a key range is measured as it grows by the size limit. Each measurement costs a scan."""
_BYTES_PER_UNIT = 2400
"""An upper bound on the bytes that a write stores per request unit, used to estimate a key range's growth."""


class Splitter:
    def __init__(self, account: Account, billing: Billing, settings: CosmosSettings) -> None:
        self._account, self._billing, self._settings = account, billing, settings
        self._last_step = time.monotonic()
        self._busy_steps: dict[tuple[str, int], int] = {}
        self._unmeasured: Counter[tuple[bytes, int]] = Counter()

    async def step(self) -> None:
        """Split any range that is too busy or too large. This node assumes that each other node sees the same load."""
        now, nodes = time.monotonic(), len(self._account.engine.lane.members)
        seconds, self._last_step = now - self._last_step, now
        loads, catalog = self._billing.take_loads(), self._account.catalog
        self._busy_steps = {
            key: self._busy_steps.get(key, 0) + 1
            for key, load in loads.items()
            if load.units * nodes > self._settings.range_load * seconds
        }
        if not loads:
            return
        live = {container.rid for container in catalog.containers.values()}
        for key in [key for key in self._unmeasured if key[0] not in live]:
            del self._unmeasured[key]
        for (name, range_id), load in loads.items():
            if name not in catalog.containers:
                continue
            place = self._account.place_of(catalog.containers[name], catalog)
            for key_range in [each for each in place.ranges.ranges if each.id == range_id]:
                if self._busy_steps.get((name, range_id), 0) >= _BUSY_STEPS and (point := _middle_of_load(load)):
                    await self._split(place, key_range, point)
                elif self._may_have_grown(place, key_range, load.written_units * nodes):
                    await self._split_by_size(place, key_range)

    def _may_have_grown(self, place: Place, key_range: KeyRange, units: float) -> bool:
        key = place.container.rid, key_range.id
        self._unmeasured[key] += int(units * _BYTES_PER_UNIT)
        if self._unmeasured[key] * _MEASURES_PER_LIMIT < self._settings.range_bytes:
            return False
        del self._unmeasured[key]
        return True

    async def _split_by_size(self, place: Place, key_range: KeyRange) -> None:
        engine, container, low, high = self._account.engine, place.container, key_range.low, key_range.high
        if len(place.ranges.ranges) >= MOST_RANGES:
            return
        usage = await containers.usage_of(engine, container, containers.Region(low, high))
        if usage.bytes <= self._settings.range_bytes:
            return
        if (point := await containers.split_point(engine, container, low, high)) is not None:
            await self._split(place, key_range, point)
            for half in (low, point):  # Check both halves of the split range, since either may still be too large.
                catalog = self._account.catalog
                if (current := catalog.containers.get(container.name)) is not None and current.rid == container.rid:
                    place = self._account.place_of(current, catalog)
                    await self._split_by_size(place, place.ranges.holding(half))

    async def _split(self, place: Place, key_range: KeyRange, point: str) -> None:
        def split(catalog: Catalog) -> None:
            container = catalog.containers.get(place.container.name)
            if container is not None and container.rid == place.container.rid:
                properties = Properties.of(container)
                if properties.ranges.holding(point) == key_range:  # Another node may have split the range already.
                    set_properties(catalog, container, replace(properties, ranges=properties.ranges.split(point)))

        await self._account.engine.alter(split)


def _middle_of_load(load: RangeLoad) -> str | None:
    """Return the hash that halves a range's sampled load, or None if it is all on one logical partition."""
    keys = [partition.partition("/")[0] for partition in load.partitions]
    above_least = set(keys) - {min(keys, default="")}
    return max(statistics.median_high(keys), min(above_least)) if above_least else None
