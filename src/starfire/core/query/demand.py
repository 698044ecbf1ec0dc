"""Tracks which fields of a keyspace have their single-field indexes stored. Nothing here does I/O.

The cloud services index every field, and most of those entries are never read. A keyspace that indexes **on demand**
stores entries only for the fields that something, such as a query, has asked for. A demanded path covers everything
beneath it, so the empty path stands for the whole collection. Demand does not change the index definitions, which stay
as the cloud would have them. `Indexing.narrowed` gives the part of the definitions that is stored.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from starfire.core.documents.field_paths import FieldPath
from starfire.core.documents.paths import END_OF_KEYS
from starfire.core.query import ranges
from starfire.core.query.indexes import ALL_FIELDS, Indexing, covers
from starfire.core.query.ranges import Range, Ranges

# Any client that may query can cause fields to be indexed, so these limits bound how many paths the catalog records.
# Past a limit, every field of the enclosing map, collection or keyspace is indexed instead.
KEYS_PER_MAP = 8
FIELDS_PER_COLLECTION = 32
COLLECTIONS_PER_KEYSPACE = 256
PATH_CHARACTERS = 200

Paths = tuple[FieldPath, ...]


def bounded(paths: Iterable[FieldPath]) -> Paths:
    """Return paths that cover all the given paths and keep within this module's limits.

    A path covers itself and the fields nested beneath it. No returned path covers another.
    """
    kept = _outermost(map(_shortened, paths))
    keys: defaultdict[FieldPath, set[str]] = defaultdict(set)
    for path in kept:
        for depth in range(1, len(path)):
            keys[path[:depth]].add(path[depth])
    kept = _outermost([*kept, *(parent for parent, names in keys.items() if len(names) > KEYS_PER_MAP)])
    return kept if len(kept) <= FIELDS_PER_COLLECTION else (ALL_FIELDS,)


def _shortened(path: FieldPath) -> FieldPath:
    length = 0
    for depth, name in enumerate(path):
        if (length := length + len(name) + 1) > PATH_CHARACTERS:
            return path[:depth]
    return path


def _outermost(paths: Iterable[FieldPath]) -> Paths:
    kept: list[FieldPath] = []
    # A field path sorts just before the paths nested in it, so only the last path kept can cover the next one.
    for path in sorted(paths):
        if not covers(kept[-1:], path):
            kept.append(path)
    return tuple(kept)


class Build(msgspec.Struct, frozen=True):
    """The backfill of a newly demanded field. Writes already store its entries, but older documents may lack them."""

    path: FieldPath
    since: int
    """The catalog version in which the field was demanded."""
    remaining: Ranges = ranges.EVERYTHING
    """The ranges of document keys that the backfill has yet to visit.

    A build that joins another field's scan part-way must still visit the earlier keys after that scan ends.
    """


class Demand(msgspec.Struct, frozen=True, omit_defaults=True):
    """The demanded fields of the collections with one id, in one keyspace."""

    paths: Paths = ()
    """The paths for which every write stores entries. The set of fields that they cover only ever grows."""
    ready: Paths = ()
    """The paths for which every document has its entries, so that queries may read their indexes."""
    builds: tuple[Build, ...] = ()
    """The backfills that are under way, oldest first."""

    def adding(self, wanted: Iterable[FieldPath], version: int) -> "Demand":
        paths = bounded([*self.paths, *wanted])
        kept = [build for build in self.builds if build.path in paths]
        return Demand(paths, self.ready, (*kept, *(Build(path, version) for path in paths if path not in self.paths)))

    def visited(self, keys: Range, version: int) -> "Demand":
        """Return the demand after the documents in `keys` have been indexed under catalog `version` or a later one."""
        others = ranges.between(b"", keys[0]) + ranges.between(keys[1], END_OF_KEYS)
        builds = [
            replace(build, remaining=ranges.intersect(build.remaining, others)) if build.since <= version else build
            for build in self.builds
        ]
        ready = _outermost([*self.ready, *(build.path for build in builds if not build.remaining)])
        return Demand(self.paths, ready, tuple(build for build in builds if build.remaining))


class Stage(StrEnum):
    """A keyspace's indexing mode (ALL or ON_DEMAND), or a step between the two. Conversions cycle in this order."""

    ALL = "all"
    RETIRING = "retiring"
    """Writes still index every field, but queries use only the demanded fields' indexes, until all nodes know this."""
    PRUNING = "pruning"
    """Writes index only the demanded fields, and a background sweep removes the other fields' entries."""
    ON_DEMAND = "on-demand"
    FILLING = "filling"
    """Writes index every field, and a background sweep adds the entries that older documents lack."""


_NO_DEMAND = Demand()
_NARROW_STAGES = frozenset({Stage.PRUNING, Stage.ON_DEMAND})


class FieldIndexes(msgspec.Struct, frozen=True, omit_defaults=True):
    """The state of one keyspace's single-field indexes: its mode, and the fields that are demanded."""

    stage: Stage
    demands: dict[str, Demand] = {}
    """The demanded fields of each collection id.

    In a keyspace that indexes every field, these fields stay indexed if the keyspace is converted to on-demand.
    """
    since: int = 0
    """The catalog version that set the stage."""
    swept: bytes = b""
    """The document key from which a conversion's sweep resumes."""

    @property
    def is_converting(self) -> bool:
        return self.stage not in (Stage.ALL, Stage.ON_DEMAND)

    @property
    def building_collections(self) -> list[str]:
        return [collection for collection, demand in self.demands.items() if demand.builds]

    @property
    def is_building(self) -> bool:
        return self.is_converting or bool(self.building_collections)

    @property
    def on_demand(self) -> bool:
        """True if the keyspace indexes on demand, or is being converted to do so."""
        return self.stage not in (Stage.ALL, Stage.FILLING)

    def demand(self, collection: str) -> Demand:
        return self.demands.get(collection, _NO_DEMAND)

    def stored(self, collection: str, indexing: Indexing) -> Indexing:
        """Return the part of a collection's index definitions for which a write makes entries."""
        if self.stage not in _NARROW_STAGES:
            return indexing
        return indexing.narrowed(self.demands.get(collection, _NO_DEMAND).paths)

    def readable(self, collection: str, indexing: Indexing) -> Indexing:
        """Return the part of a collection's index definitions that a query may read, provided that they are built."""
        return indexing if self.stage is Stage.ALL else indexing.narrowed(self.demand(collection).ready)

    def demanding(self, collection: str, wanted: Iterable[FieldPath], version: int) -> "FieldIndexes":
        if collection not in self.demands and len(self.demands) >= COLLECTIONS_PER_KEYSPACE:
            return self.converted(on_demand=False, version=version)
        demand = self.demand(collection).adding(wanted, version)
        # In these stages every field is still indexed, so newly demanded fields are ready without a backfill.
        if self.stage in (Stage.ALL, Stage.RETIRING):
            demand = Demand(demand.paths, demand.paths)
        return self.with_demand(collection, demand)

    def with_demand(self, collection: str, demand: Demand) -> "FieldIndexes":
        return replace(self, demands=self.demands | {collection: demand})

    def converted(self, on_demand: bool, version: int) -> "FieldIndexes":
        """Return the state at the start of a conversion to the given mode, which may reverse a conversion under way."""
        if on_demand == self.on_demand:
            return self
        following = {Stage.ALL: Stage.RETIRING, Stage.RETIRING: Stage.ALL, Stage.FILLING: Stage.PRUNING}
        return FieldIndexes(following.get(self.stage, Stage.FILLING), self.demands, version)

    def advanced(self, version: int) -> "FieldIndexes":
        """Return the state that follows when the work of a conversion's present stage is done."""
        if self.stage is Stage.FILLING:
            return FieldIndexes(Stage.ALL, since=version)
        return FieldIndexes(Stage.PRUNING if self.stage is Stage.RETIRING else Stage.ON_DEMAND, self.demands, version)
