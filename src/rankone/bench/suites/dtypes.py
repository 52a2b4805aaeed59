"""Integers, bools, half precision and complex numbers."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from rankone.bench.cases import Array, Case, Random, Shape, Sizes
from rankone.bench.products import product_case


def _under_100(random: Random, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return random.integers(100, size=shape, dtype=dtype)


def _sparse(random: Random, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """NumPy's bool loop stops at the first true, which on these seldom comes."""
    return random.random(shape, np.float32) < 0.01


def _kinds() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each dtype, a note on the data or the result, and the keywords that make it so."""
    yield "int64", "", {}
    yield "int64", "under 100", {"values": _under_100}
    yield "int32", "", {}
    yield "int16", "", {}
    yield "int8", "to int32", {"result": np.int32}
    yield "bool", "dense", {}
    yield "bool", "sparse", {"values": _sparse}
    yield "bool", "counts", {"result": np.int32}
    yield "float16", "", {}
    if find_spec("ml_dtypes"):
        yield "bfloat16", "", {}
    yield "complex128", "", {}
    yield "complex64", "", {}


def cases(sizes: Sizes) -> Iterator[Case]:
    n, tiny, small = sizes.near(1000), sizes.between(2, 16, 4), sizes.between(17, 64, 33)
    thin, long, wide = sizes.between(2, 12, 8), sizes.near(20_000), sizes.near(1000)
    groups: dict[str, list[tuple[Shape, Shape]]] = {
        "large": [((n, n), (n, n))],
        "small": [((tiny, tiny), (tiny, tiny)), ((small, small), (small, small))],
        "skinny": [((long, thin), (thin, thin)), ((thin, long), (long, thin))],
        "vector": [((wide, wide), (wide,)), ((wide,), (wide, wide))],
    }
    for group, shapes in groups.items():
        for dtype, note, keywords in _kinds():
            for a, b in shapes:
                yield product_case(group, a, b, dtype, note=note, **keywords)
    for dtype in ("complex128", "complex64", "int64", "int32"):
        for side in (2, 3, 4):
            stack = sizes.near(20_000), side, side
            yield product_case("stacks", stack, stack, dtype)
