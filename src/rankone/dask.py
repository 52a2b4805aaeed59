"""Products of Dask arrays. This needs the extra `dask`."""

# mypy: disable-error-code="no-untyped-call, no-any-return, arg-type"

import math
from collections import defaultdict
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.tokenize import tokenize

import rankone
from rankone.api.foreign import is_tensor_type
from rankone.api.operands import Array, DType, as_array, has_own_rules, product_shape

__all__ = ["matmul"]

Key: TypeAlias = tuple[Any, ...]

# Products along k that may be ahead of their sum. Fewer leave workers idle, and an idle worker
# loads chunks long before they are needed. More cost a block of the result each.
_LOOKAHEAD = 4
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
    a, b = _without_empty_chunks(a), _without_empty_chunks(b)
    chunks, operands = da.unify_chunks(a, labels[0], b, labels[1], warn=False)
    if [x.chunks for x in operands] != [a.chunks, b.chunks]:  # joining chunks could drop a mask
        a, b = (x.map_blocks(_plain_chunk, meta=np.empty((0,) * x.ndim, x.dtype)) for x in (a, b))
        _, operands = da.unify_chunks(a, labels[0], b, labels[1], warn=False)
    sums = _running_sums(operands, labels, batch + m + n, chunks, total)
    sums = da.reduction(
        sums, _add, _add, axis=0, keepdims=True, dtype=total, split_every=2, concatenate=False
    )
    return sums[0].astype(dtype)


def _without_empty_chunks(array: da.Array) -> da.Array:
    """The array with just one chunk along each axis of length 0 or 1.

    `unify_chunks` assumes that such an axis has one chunk, but a filter leaves empty ones too.
    """
    for axis, sizes in enumerate(array.chunks):
        if sum(sizes) <= 1 < len(sizes):
            kept = sizes.index(sum(sizes))
            array = array.blocks[(slice(None),) * axis + (kept,)]
    return array


def _plain_chunk(chunk: Any) -> Array:
    """Only a task can tell: Dask's idea of an array's chunk type is a guess."""
    if np.ma.is_masked(chunk):
        raise TypeError(
            "matmul: a chunk has masked entries, which have no value to multiply; "
            "pass dask.array.ma.filled(x, 0) to leave them out of the sums"
        )
    only_numbers = type(chunk) in (np.ma.MaskedArray, np.matrix) or is_tensor_type(type(chunk))
    if not only_numbers and (has_own_rules(type(chunk)) or not hasattr(chunk, "__array__")):
        raise TypeError(
            f"matmul: a chunk is a {type(chunk).__name__}, which has its own rules for products; "
            "convert the chunks to NumPy arrays with map_blocks, or use Dask's own @"
        )
    return as_array(chunk, "matmul: a chunk")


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
    # Blocks that share chunks go along k together, as a team, so that those can be dropped. That
    # keeps all of their sums in memory, which pays if the operand is larger than the result.
    large = [
        dict(zip(own, x.numblocks, strict=True))
        for x, own in zip(operands, labels, strict=True)
        if size <= x.size
    ]
    unshared = [label for label in result if all(counts.get(label, 1) > 1 for counts in large)]

    def sum_key(k: int, block: tuple[int, ...]) -> Key:
        return (name, k // run, *block) if (k + 1) % run == 0 else (f"sum-{name}", k, *block)

    tasks: list[Task] = []
    awaited: dict[Key, list[TaskRef]] = defaultdict(list)
    for block in np.ndindex(*(len(chunks[label]) for label in result)):
        place = dict(zip(result, block, strict=True))
        team = [place[label] for label in unshared]
        for k in range(depth):
            place["k"] = k
            inputs = [_chunk_key(x, own, place) for x, own in zip(operands, labels, strict=True)]
            if k % run >= _LOOKAHEAD:
                # A signal is a task of its own, so that no sum is sent to a worker that waits.
                done, turn = (f"done-{name}", k, *block), (f"turn-{name}", k, *team)
                tasks.append(Task(done, _signal, TaskRef(sum_key(k - _LOOKAHEAD, block))))
                awaited[turn].append(TaskRef(done))
                inputs.append(turn)
            # With the product apart from its sum, a free worker can multiply rather than load.
            product = (f"product-{name}", k, *block) if k % run else sum_key(k, block)
            tasks.append(Task(product, _product, total, *map(TaskRef, inputs)))
            if k % run:
                parts = List(TaskRef(sum_key(k - 1, block)), TaskRef(product))
                tasks.append(Task(sum_key(k, block), _add, parts))
    tasks += [Task(turn, _signal, *signals) for turn, signals in awaited.items()]

    graph = HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, operands)
    grid = ((1,) * (depth // run), *(chunks[label] for label in result))
    return da.Array(graph, name, grid, meta=np.empty((0,) * len(grid), total))


def _chunk_key(array: da.Array, labels: list[str], place: dict[str, int]) -> Key:
    """An axis that is broadcast has one chunk."""
    blocks = zip(labels, array.numblocks, strict=True)
    return (array.name, *(place[label] % count for label, count in blocks))


def _signal(*_: object) -> None:
    """A task that only says that others are done."""


def _product(total: DType, a: Array, b: Array, *_: object) -> Array:
    # Dask may change a chunk's layout as it sends it, and that must not change the order.
    with rankone.batch_invariant():
        return np.asarray(rankone.matmul(_plain_chunk(a), _plain_chunk(b), dtype=total), total)[
            np.newaxis
        ]


def _add(parts: Array | list[Array], **_: object) -> Array:
    """No part is changed: Dask may need it again, if a worker is lost."""
    first, *others = parts if isinstance(parts, list) else [parts]
    return sum(others, first)
