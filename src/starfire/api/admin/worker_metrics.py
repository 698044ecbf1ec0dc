"""Adds the figures of a node's other workers to those of its first, so that a node has one set of series."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import msgspec

from starfire.net.rpc import Call
from starfire.services.links.links import Links, Process, ask_each

if TYPE_CHECKING:
    from prometheus_client import Metric

_PATIENCE_SECONDS = 2
_SUMMED_GAUGES = frozenset(
    {"starfire_streams", "starfire_listeners", "starfire_views", "process_resident_memory_bytes"}
)

Series = tuple[str, tuple[tuple[str, str], ...]]


class _Figures(msgspec.Struct):
    incarnation: str = ""
    counters: dict[Series, float] = {}
    gauges: dict[Series, float] = {}


class WorkerMetrics:
    def __init__(self, links: Links, incarnation: str, collect: Callable[[], Iterable["Metric"]]) -> None:
        self._links, self._incarnation, self._collect = links, incarnation, collect
        self._last: dict[Process, _Figures] = {}
        self._retired: defaultdict[Series, float] = defaultdict(float)
        """What workers had counted before they were replaced. A counter must not fall, or it passes for restarted."""
        links.handlers["metrics"] = self._report

    async def _report(self, request: bytes, call: Call) -> bytes:
        figures = _Figures(self._incarnation)
        for family in self._collect():
            if family.type != "gauge" or family.name in _SUMMED_GAUGES:
                table = figures.gauges if family.type == "gauge" else figures.counters
                table |= {(each.name, tuple(each.labels.items())): each.value for each in family.samples}
        return msgspec.msgpack.encode(figures)

    async def add_to(self, families: list["Metric"]) -> None:
        links = self._links
        others = [Process(links.own.node, worker) for worker in range(1, links.seat.workers)]
        replies = await ask_each(links, others, "metrics", b"", _PATIENCE_SECONDS)
        added: defaultdict[Series, float] = defaultdict(float)
        for process, reply in replies.items():
            figures, place = msgspec.msgpack.decode(reply, type=_Figures), Process(0, process.worker)
            if (last := self._last.get(place)) and last.incarnation != figures.incarnation:
                _add(self._retired, last.counters)
            self._last[place] = figures
            _add(added, figures.gauges)
        for counters in (self._retired, *(each.counters for each in self._last.values())):
            _add(added, counters)
        for family in families:
            family.samples = [
                each._replace(value=each.value + added.pop((each.name, tuple(each.labels.items())), 0))
                for each in family.samples
            ]
            # What is left in `added` are series that only the other workers have, so append them.
            for (name, labels), value in added.items():
                if family.type == "histogram" and name.startswith(family.name):
                    family.add_sample(name, dict(labels), value)
        from prometheus_client.core import GaugeMetricFamily

        families.append(GaugeMetricFamily("starfire_workers", "This node's workers that answered.", 1 + len(replies)))


def _add(totals: defaultdict[Series, float], figures: dict[Series, float]) -> None:
    for series, value in figures.items():
        totals[series] += value
