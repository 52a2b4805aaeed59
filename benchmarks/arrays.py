"""The cases of the interfaces suite that need other libraries' arrays."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import rankone
from rankone.bench.cases import Array, Case, Problem, Random, Sizes
from rankone.bench.products import operand, spelled
from rankone.bench.suites import SUITES
from rankone.bench.suites.interfaces import rival_calls, square_case


def _tensors(a: Array, b: Array) -> Problem:
    import torch

    tensors = torch.from_numpy(a), torch.from_numpy(b)
    ours, theirs = (partial(matmul, *tensors) for matmul in (rankone.matmul, torch.matmul))
    return rival_calls(a, b, ours, theirs, "torch")


def _computed(matmul: Any, a: Any, b: Any) -> Any:
    """One task at a time, each on all the threads allowed."""
    # Dask's own @ adds int32 chunks in int64, so its result has still to be wrapped.
    return matmul(a, b).compute(scheduler="synchronous").astype(a.dtype, copy=False)


def _dask(m: int, k: int, chunk: int, dtype: str, random: Random) -> Problem:
    import dask.array

    from rankone.dask import matmul

    a, b = operand(random, (m, k), dtype), operand(random, (k, m), dtype)
    chunked = [dask.array.from_array(x, chunks=chunk, name=False) for x in (a, b)]
    ours, theirs = (partial(_computed, f, *chunked) for f in (matmul, dask.array.matmul))
    return rival_calls(a, b, ours, theirs, "dask")


def interfaces(sizes: Sizes) -> Iterator[Case]:
    yield from SUITES["interfaces"](sizes)
    if find_spec("torch"):
        for n in map(sizes.near, (4, 64, 800)):
            yield square_case("tensors", "", n, "float32", _tensors)
    if find_spec("dask"):
        for usual, dtype in [
            ((200, 200, 100), "float64"),
            ((500, 10_000, 500), "float64"),
            ((1000, 1000, 500), "int32"),
        ]:
            m, k, chunk = map(sizes.near, usual)
            label = f"{spelled((m, k), (k, m))} in {chunk}s"
            yield Case("dask", label, dtype, partial(_dask, m, k, chunk, dtype))
