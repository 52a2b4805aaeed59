"""Products of Dask arrays. This needs the extra `dask`."""

# mypy: disable-error-code="no-untyped-call, no-any-return, arg-type"

import math
from collections import defaultdict
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask._task_spec import Task, TaskRef, convert_legacy_graph
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize

import rankone
from rankone.api.operands import Array, DType, product_shape

__all__ = ["matmul"]

Key: TypeAlias = Any
Graph: TypeAlias = dict[Key, Any]

_LOOKAHEAD = 2  # chunks along k that may be in memory: one in use, and one loading
_NEGLIGIBLE = 4  # partial products this many times smaller than their operands need no saving


def matmul(a: Any, b: Any) -> da.Array:
    """a @ b as a Dask array, with the shape and dtype that numpy.matmul would give.

    Each block of the result is a running sum along k. The order of the sums is part of the graph,
    so the result doesn't depend on scheduling.
    """
    a, b = da.asarray(a), da.asarray(b)
    if np.isnan(a.shape + b.shape).any():
        raise ValueError("matmul: the chunk sizes are unknown; call compute_chunk_sizes() first")
    shape = product_shape("matmul", a.shape, b.shape)
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2]
    total = np.dtype(np.float32) if dtype == np.float16 else dtype  # it is rounded once, at the end

    m, n = ["m"][: a.ndim - 1], ["n"][: b.ndim - 1]
    batch = [f"batch{axis}" for axis in range(len(shape) - len(m + n))]
    labels = [*batch, *m, "k"][-a.ndim :], [*batch, "k", *n][-b.ndim :]
    chunks, operands = da.unify_chunks(a, labels[0], b, labels[1], warn=False)
    sums = _running_sums(operands, labels, batch + m + n, chunks, total)
    sums = da.reduction(
        sums, _add, _add, axis=0, keepdims=True, dtype=total, split_every=2, concatenate=False
    )
    return sums[0].astype(dtype)


def _running_sums(
    operands: list[da.Array],
    labels: tuple[list[str], list[str]],
    result: list[str],
    chunks: dict[str, tuple[int, ...]],
    total: DType,
) -> da.Array:
    """Sums that add up to the product along their first axis.

    There is one, unless the result is so small that every chunk of k may as well run in parallel.
    """
    name, depth = "rankone-matmul-" + tokenize(*operands), len(chunks["k"])
    size = math.prod(sum(chunks[label]) for label in result)
    run = 1 if _NEGLIGIBLE * size * depth <= sum(x.size for x in operands) else depth
    steps: Graph = {}
    first_use: dict[Key, int] = {}
    awaited: dict[Key, list[Key]] = defaultdict(list)  # the steps that each chunk waits for

    def step_key(k: int, block: tuple[int, ...]) -> Key:
        return (name, k // run, *block) if (k + 1) % run == 0 else (f"step-{name}", k, *block)

    for k in range(depth):
        for block in np.ndindex(*(len(chunks[label]) for label in result)):
            place = dict(zip(result, block, strict=True), k=k)
            pair = [_chunk_key(x, own, place) for x, own in zip(operands, labels, strict=True)]
            key, before = step_key(k, block), TaskRef(step_key(k - 1, block)) if k % run else None
            steps[key] = Task(key, _step, before, *map(TaskRef, pair), total)
            for x, chunk in zip(operands, pair, strict=True):
                # Waiting keeps the whole result in memory, which pays if the operand is larger.
                waits = k % run >= _LOOKAHEAD and size <= x.size
                if first_use.setdefault(chunk, k) == k:  # in x @ x, a chunk is used at two depths
                    awaited[chunk] += [step_key(k - _LOOKAHEAD, block)] * waits

    sources = HighLevelGraph.merge(*(x.dask for x in operands))
    needed = {x.name for x in operands}
    if any(awaited.values()):
        steps = _paced(steps, convert_legacy_graph(dict(sources.cull(set(awaited)))), awaited, name)
        needed = set(sources.layers)  # the copies may read any layer, so none may be fused away
    graph = HighLevelGraph({**sources.layers, name: steps}, {**sources.dependencies, name: needed})
    grid = ((1,) * (depth // run), *(chunks[label] for label in result))
    return da.Array(graph, name, grid, meta=np.empty((0,) * len(grid), total))


def _chunk_key(array: da.Array, labels: list[str], place: dict[str, int]) -> Key:
    """An axis that is broadcast has one chunk."""
    blocks = zip(labels, array.numblocks, strict=True)
    return (array.name, *(place[label] % count for label, count in blocks))


def _paced(steps: Graph, sources: Graph, awaited: dict[Key, list[Key]], name: str) -> Graph:
    """The steps, reading copies of the sources that don't start until the awaited steps are done.

    A running sum is serial, so idle workers would otherwise load both operands whole. `awaited` is
    in order of k, and a task that several chunks need goes with the first.
    """
    needs = {
        key: {need for need in task.dependencies if need in sources and need != key}
        for key, task in sources.items()
    }
    waits: dict[Key, list[Key]] = {}
    for chunk in awaited:
        upstream = [chunk]
        while upstream:
            if (key := upstream.pop()) not in waits:
                waits[key] = awaited[chunk]
                upstream += needs.get(key, ())  # a cluster may hold it already

    copies: Graph = {}
    renamed: dict[Key, Key] = {}
    for key in toposort(sources, dependencies=needs):
        task, copy = sources[key], (f"load-{name}", len(renamed))
        if not renamed.keys().isdisjoint(needs[key]):
            copies[copy], renamed[key] = task.substitute(renamed, key=copy), copy
        elif waits.get(key) and isinstance(task, Task):
            # A signal is a task of its own, so that no sum is sent to the worker that loads.
            signals = {(f"done-{step[0]}", *step[1:]): TaskRef(step) for step in waits[key]}
            copies |= {done: Task(done, _first, None, step) for done, step in signals.items()}
            copies[copy], renamed[key] = Task(copy, _first, task, *map(TaskRef, signals)), copy
    return copies | {key: task.substitute(renamed) for key, task in steps.items()}


def _first(value: Any, *_: object) -> Any:
    return value


def _step(before: Array | None, a: Array, b: Array, total: DType) -> Array:
    """`before` is never changed: Dask may need it again, if a worker is lost."""
    after = np.asarray(rankone.matmul(a, b, dtype=total), total)[np.newaxis]
    if before is not None:
        after += before
    return after


def _add(parts: Array | list[Array], **_: object) -> Array:
    first, *others = parts if isinstance(parts, list) else [parts]
    return sum(others, first)
