"""Workers and readers: what they take off the first process, and what they add to the cost of a write."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import systems, workload
from benchmarks.audience import Audience
from benchmarks.clients.client import chunks, open_many
from benchmarks.clients.firestore import StarfireClient
from benchmarks.errors import BenchmarkError, NotInstalledError, verify
from benchmarks.measure import Load, apply, figures, requests
from benchmarks.process import cpu_clock
from benchmarks.results import Comparison, Result, Target
from benchmarks.scenarios.bench import Bench
from benchmarks.scenarios.operations import LARGE_AT_ONCE, SMALL_AT_ONCE
from benchmarks.scenarios.realtime import prove_live, watch_unmatched
from benchmarks.sizes import Sizes
from benchmarks.systems import Server, System

_ATTEMPTS = 100
_READERS = 4
_SECONDS_FOR_EACH_QUERY = 0.002

Node = Server[StarfireClient]


async def workers(bench: Bench) -> Result:
    result = Result("A second worker over the embedded store", leans_on="The documents fit in each worker's memory.")
    sizes, stored = bench.sizes, workload.products(bench.sizes.documents)
    rows = workload.cheapest_rows(stored, 0)
    stock = sum(row.fields["stock"] for row in stored)
    for count in (1, 2):
        async with bench.serve(_with(bench.starfire, "--workers", str(count)), 60) as node, _on_each(node) as clients:
            first, last, pids = clients[0], clients[-1], _pids(node)
            await first.store(stored)
            await first.index_for(workload.cheapest(0))
            name = "one worker" if count == 1 else "through the second worker"
            result.rows[f"A read, {name}"] = await _measure(
                requests(await last.reads(stored), SMALL_AT_ONCE), node, pids, sizes
            )

            load = _sums(clients, stock)
            await first.sum("stock")
            await first.indexes_built()
            result.rows[f"A large query, {count} working"] = await _measure(load, node, pids, sizes)

            audience = Audience(sizes.listeners)
            for _ in range(sizes.listeners):
                await _listen_on(last, node, count > 1, len(rows), audience)
            result.rows[f"A delivery, {name}"] = await _measure(_changes(first, rows, audience), node, pids, sizes)
    for what in ("A read", "A delivery"):
        alone, through = result.rows[f"{what}, one worker"], result.rows[f"{what}, through the second worker"]
        result.comparisons += [
            Comparison(f"{what}: the owner's share", through["node_cpu_us"] / alone["cpu_us"], Target("under", 0.1)),
            Comparison(f"{what}: all processes", through["cpu_us"] / alone["cpu_us"], Target("at most", 1.3)),
        ]
    two, one = "A large query, 2 working", "A large query, 1 working"
    result.compare("Queries a second, two workers against one", "per_second", two, one, Target("at least", 1.5))
    return result


def _sums(clients: Sequence[StarfireClient], expected: int) -> Load:
    """A query with a one-row reply, since reading large replies would take a core from the workers."""

    async def add_up(serial: int) -> None:
        verify("sum", await clients[serial % len(clients)].sum("stock"), expected)

    return requests(add_up, 2 * LARGE_AT_ONCE)


async def unmatched(bench: Bench) -> Result:
    """The `unmatched` scenario, with ten times the live queries spread over two workers."""
    sizes, count = bench.sizes, 10 * bench.sizes.live_queries
    result = Result(f"Single writes beside {count:,} live queries on two workers")
    system, audience = _with(bench.starfire, "--workers", "2"), Audience(1)
    async with bench.serve(system, count * _SECONDS_FOR_EACH_QUERY) as node, _on_each(node) as (first, _):
        for shape in range(workload.UNMATCHED_SHAPES):
            verify("rows", await first.find(workload.unmatched(shape)), [])
        await first.indexes_built()
        load = requests(await first.inserts(chunks(workload.products(sizes.documents), 1)), SMALL_AT_ONCE)
        result.rows["No live queries"] = await _measure(load, node, _pids(node), sizes)
        before_mib = _resident_mib(node)
        listeners = await watch_unmatched(first, count, audience)
        added_mib = _resident_mib(node) - before_mib
        result.rows["With live queries"] = await _measure(load, node, _pids(node), sizes)
        await prove_live(first, count, listeners, audience)
    result.compare("Cost against none", "cpu_us", "With live queries", "No live queries", Target("at most", 1.5))
    result.comparisons.append(Comparison("Memory of the live queries, in all workers", added_mib, None, "MiB"))
    return result


async def readers(bench: Bench) -> Result:
    from starfire.tools.localcluster.postgres import PostgresCluster, find_programs

    if not find_programs():
        raise NotInstalledError("it needs PostgreSQL")
    sizes = bench.sizes
    result = Result(f"A write over PostgreSQL, with {_READERS} readers against none")
    async with contextlib.AsyncExitStack() as running:
        writer_system = systems.starfire(running.enter_context(PostgresCluster()).url)
        writer = await running.enter_async_context(bench.serve(writer_system, 120))
        load = requests(await writer.client.inserts(chunks(workload.products(sizes.documents), 1)), SMALL_AT_ONCE)

        async def measure() -> dict[str, float]:
            return await _measure(load, writer, [writer.process.pid, *_postgres_pids()], sizes)

        result.rows["No readers"] = await measure()
        reader_system = _with(writer_system, "--role", "reader")
        nodes = [await running.enter_async_context(reader_system.serve()) for _ in range(_READERS)]
        result.rows["Readers"] = await measure()
        # The listeners watch a document that is never written, so that the figure leaves out the rows of the log.
        await open_many(_READERS, lambda number: nodes[number].client.listen([workload.unmatched(0)], 0, Audience(1)))
        result.rows["Readers that follow the log"] = await measure()
    result.compare("Cost against none", "cpu_us", "Readers", "No readers", Target("at most", 1.25))
    result.compare("The same, with their reads of the log", "cpu_us", "Readers that follow the log", "No readers")
    return result


def _with(system: System[StarfireClient], *flags: str) -> System[StarfireClient]:
    return replace(system, command=lambda folder: [*system.command(folder), *flags])


def _changes(client: StarfireClient, rows: list[workload.Product], audience: Audience) -> Load:
    return Load(
        lambda: audience.broadcast(lambda revision: client.store([rows[revision % len(rows)].revised(revision)]))
    )


async def _measure(load: Load, node: Node, pids: Sequence[int], sizes: Sizes) -> dict[str, float]:
    """`cpu_us` is that of all the processes, and `node_cpu_us` that of the node's first."""
    await apply(load, node.process, sizes.warm_up_seconds)
    before = _cpu_seconds(pids)
    window = await apply(load, node.process, sizes.measured_seconds)
    spent = sum(seconds - before[pid] for pid, seconds in _cpu_seconds(pids).items())
    found = figures([window])
    return found | {"cpu_us": spent / len(window.latencies) * 1e6, "node_cpu_us": found["cpu_us"]}


def _cpu_seconds(pids: Sequence[int]) -> dict[int, float]:
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError):  # One of PostgreSQL's processes has ended.
            found[pid] = time.clock_gettime(cpu_clock(pid))
    return found


def _children(pid: int) -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(status.read_text().rpartition(") ")[2].split()[1]) == pid:
                found.append(int(status.parent.name))
    return found


def _pids(node: Node) -> list[int]:
    return [node.process.pid, *_children(node.process.pid)]


def _postgres_pids(parent: int = 0) -> list[int]:
    """The PostgreSQL processes that descend from this one."""
    found = []
    for pid in _children(parent or os.getpid()):
        with contextlib.suppress(OSError):
            found += [pid] * (Path(f"/proc/{pid}/comm").read_text() == "postgres\n") + _postgres_pids(pid)
    return found


def _resident_mib(node: Node) -> float:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in _pids(node))
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def _sockets(node: Node) -> set[str]:
    """The sockets of the first worker. A connection that adds none has reached another worker."""
    found = set()
    for descriptor in Path(f"/proc/{node.process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.add(os.readlink(descriptor))
    return {each for each in found if each.startswith("socket:")}


@contextlib.asynccontextmanager
async def _on_each(node: Node) -> AsyncIterator[list[StarfireClient]]:
    """A client of the first worker, and one of the second if there is one."""
    found: dict[bool, StarfireClient] = {}
    await node.client.read_missing()
    with contextlib.ExitStack() as cleanup:
        for _ in range(_ATTEMPTS):
            before = _sockets(node)
            client = cleanup.enter_context(contextlib.closing(await StarfireClient.connect(node.port)))
            await client.read_missing()
            found.setdefault(_sockets(node) <= before, client)
            if len(found) == len(_pids(node)):
                yield [found[is_second] for is_second in sorted(found)]
                return
    raise BenchmarkError("the connections did not reach both workers")


async def _listen_on(client: StarfireClient, node: Node, second: bool, rows: int, audience: Audience) -> None:
    """Opens connections until one reaches the wanted worker, and leaves that one listening."""
    for _ in range(_ATTEMPTS):
        before = _sockets(node) if second else set()
        await client.listen([workload.cheapest(0)], rows, audience)
        if not second or _sockets(node) <= before:
            return
        client.drop_last_listener()
        await asyncio.sleep(0)
    raise BenchmarkError("no connection reached the second worker")
