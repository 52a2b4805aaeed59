"""Random shapes, dtypes, layouts and entry points: a search for cases where NumPy is faster."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import rankone
from rankone.bench.cases import Array, Case, Problem, Random, Shape, Sizes
from rankone.bench.products import operand, product, spelled
from rankone.bench.suites import interfaces
from rankone.bench.suites.interfaces import rival_calls

_CASES = 360
# NumPy has a BLAS for the first four, which makes them the hard ones, so they come up most.
_DTYPES = [
    *["float64", "float32"] * 4,
    *["complex128", "complex64"] * 2,
    *["float16", "bool", "int8", "uint8", "int16", "int32", "int64"],
    *["float32@float64", "float64@complex128", "uint8@float32", "int64@float64"],
]
# A case stays within these, so that NumPy's slowest loops take no more than a tenth of a second.
_MOST_MULTIPLY_ADDS, _MOST_ELEMENTS = 50_000_000, 3_000_000


def _calls(ours: Callable[..., Any], theirs: Callable[..., Any], *before: str, **after: int) -> Any:
    def pose(a: Array, b: Array) -> Problem:
        our_call, their_call = (partial(f, *before, a, b, **after) for f in (ours, theirs))
        return rival_calls(a, b, our_call, their_call)

    return pose


def _entries() -> dict[str, Callable[[Array, Array], Problem]]:
    return {
        "matmul": product,
        "out": interfaces.into_out,
        "gemm": interfaces.adding,
        "accelerate": partial(interfaces.accelerated, operator.matmul),
        "einsum": _calls(rankone.einsum, partial(np.einsum, optimize=True), "...ik,...kj->...ij"),
        "dot": _calls(rankone.dot, np.dot),
        "tensordot": _calls(rankone.tensordot, np.tensordot, axes=1),
        "pack": _packed,
    }


def _packed(a: Array, b: Array) -> Problem:
    return rival_calls(a, b, partial(rankone.matmul, a, rankone.pack(b)), partial(np.matmul, a, b))


def _shapes(sizes: Sizes, choices: Random, may_stack: bool) -> tuple[Shape, Shape]:
    """Sides are log-uniform. Some cases may have a very long one, and some are stacks."""
    while True:
        limits = [3000, 3000, 3000, 5000 if may_stack and choices.random() < 1 / 4 else 1]
        if choices.random() < 1 / 6:
            limits[choices.integers(3)] = 1_000_000
        m, k, n, count = (
            sizes.between(1, limit, int(limit ** choices.random())) for limit in limits
        )
        stack = (count,) * (count > 1)
        a, b = (*stack, m, k), (*stack * int(choices.integers(3) > 0), k, n)
        largest = max(math.prod(a), math.prod(b), count * m * n)
        if count * m * k * n <= _MOST_MULTIPLY_ADDS and largest <= _MOST_ELEMENTS:
            return a, b


def _build(
    entry: str, shapes: tuple[Shape, Shape], dtypes: str, layouts: str, random: Random
) -> Problem:
    sides = zip(shapes, cycle(dtypes.split("@")), layouts)
    problem = _entries()[entry](*(operand(random, *side) for side in sides))
    return replace(problem, peers={"numpy": problem.peers["numpy"]})


def cases(sizes: Sizes) -> Iterator[Case]:
    choices = np.random.default_rng(sizes.seed or 0)
    entries = ["matmul"] * 4 + list(_entries())
    for entry in sorted(entries * (_CASES // len(entries)), key=entries.index):
        shapes = _shapes(sizes, choices, may_stack=entry not in ("dot", "tensordot", "pack"))
        dtypes, layouts = str(choices.choice(_DTYPES)), "".join(choices.choice(list("NNTS"), 2))
        build = partial(_build, entry, shapes, dtypes, layouts)
        yield Case(entry, f"{spelled(*shapes)} {layouts}", dtypes, build)
