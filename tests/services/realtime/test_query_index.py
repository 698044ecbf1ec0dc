import random

import pytest

from starfire.core.documents.document import Change, Document
from starfire.core.documents.paths import collection_of, key_of
from starfire.core.query.filters import And, Comparison, Operator
from starfire.services.realtime import interest, intervals, query_index
from starfire.services.realtime.interest import Interest
from starfire.services.realtime.intervals import Interval, IntervalTree
from starfire.services.realtime.query_index import QueryIndex
from tests.support.model import NAME, ModelQuery, leaves
from tests.support.model_random import any_fields, any_path, any_query


def change_of(path, before, after):
    key = key_of(path)
    versions = (Document.absent(key) if each is None else Document(key, 1, 1, b"", each) for each in (before, after))
    return Change(1, collection_of(key), *versions)


def depth(node):
    return 0 if isinstance(node, Interval) else 1 + max(map(depth, node.children))


@pytest.mark.parametrize("seed", range(8))
def test_the_interval_tree_finds_exactly_the_intervals_around_a_point(seed, monkeypatch):
    monkeypatch.setattr(intervals, "_MOST_CHILDREN", [3, 32][seed % 2])
    rng, lows = random.Random(seed), [5, 200][seed // 4]
    live = [Interval(b"\x01", b"\x02", -1)]
    tree = IntervalTree(live.copy())
    for number in range(1500):
        # The tree grows for the first half, and shrinks for the second.
        if len(live) > 1 and rng.random() < (0.3 if number < 750 else 0.7):
            tree.remove(live.pop(rng.randrange(len(live))))
        else:
            low = rng.randrange(lows)
            live.append(Interval(bytes([low]), bytes([low + rng.choice([1, 1, 1, 2, 30])]), number))
            tree.insert(live[-1])
        point, found = bytes([rng.randrange(lows + 30)]), set()
        tree.collect(point, found)
        assert found == {each.value for each in live if each.low <= point < each.high}


@pytest.mark.parametrize("low_of", [lambda number: number, lambda _: 0], ids=["ascending", "equal"])
def test_the_interval_tree_stays_shallow(low_of):
    first, *others = (Interval(low_of(number).to_bytes(2), b"\xff", number) for number in range(4096))
    tree = IntervalTree([first])
    for interval in others:
        tree.insert(interval)
    assert depth(tree) == 3


def is_indexed_exactly(query):
    """The index keeps a range for the leading order alone, and a parent only where the name leads."""
    leading = query.complete_order()[0].field
    return not (query.descendants and query.parent and leading != NAME) and all(
        leaf.field == leading if leaf.is_inequality else leaf.field != NAME for leaf in leaves(query.where)
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_probe_finds_every_query_that_a_change_touches_and_hardly_any_other(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(query_index, "_FEW_ANCHORS", seed % 2 * 100)
    index, live = QueryIndex(), {}
    for number in range(150):
        live[number] = ModelQuery(**vars(any_query(rng)) | {"offset": 0, "limit": None})
        index.add(live[number].build(), number)
    for number in rng.sample(list(live), 50):
        index.remove(live.pop(number).build(), number)
    touches = 0
    for _ in range(100):
        path, versions = any_path(rng), [any_fields(rng) if rng.random() < 0.8 else None for _ in range(2)]
        touched = {
            number
            for number, query in live.items()
            if any(query.run({path: fields}) for fields in versions if fields is not None)
        }
        found = index.probe(change_of(path, *versions))
        assert found >= touched
        assert not [live[number] for number in found - touched if is_indexed_exactly(live[number])]
        touches += len(touched)
    assert touches > 100
    for number, query in live.items():
        index.remove(query.build(), number)
    assert not any(vars(index).values())


def test_a_probe_walks_a_few_of_many_ranges(monkeypatch):
    index = QueryIndex()
    for n in range(5000):
        bounds = Comparison(("n",), Operator.GREATER_THAN_OR_EQUAL, n), Comparison(("n",), Operator.LESS_THAN, n + 1)
        index.add(ModelQuery("c", where=And(bounds)).build(), n)
    visited, slot = set(), Interval.high
    monkeypatch.setattr(Interval, "high", property(lambda node: visited.add(node) or slot.__get__(node)))
    assert index.probe(change_of("c/1", {"n": 17.5}, {"n": 4000})) == {17, 4000}
    assert len(visited) < 10


@pytest.mark.parametrize("exact", [1, 32])
def test_interest_covers_whatever_is_still_listened_to(monkeypatch, exact):
    monkeypatch.setattr(interest, "_EXACT_SCOPES", exact)
    monkeypatch.setattr(interest, "_EXACT_COLLECTIONS", exact)
    rng, wanted, live = random.Random(exact), Interest(), []
    for _ in range(200):
        if live and rng.random() < 0.45:
            wanted.remove(live.pop(rng.randrange(len(live))))
        else:
            live.append(any_query(rng).build().log_scopes())
            wanted.add(live[-1])
        key = key_of(any_path(rng))
        if any(scope.holds(collection_of(key), key) for scopes in live for scope in scopes):
            assert any(scope.holds(collection_of(key), key) for scope in wanted.scopes())
    for scopes in live:
        wanted.remove(scopes)
    assert wanted.scopes() == []
