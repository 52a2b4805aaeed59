"""Operands of any dtype and layout, and the plain product of two of them."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

import rankone
from rankone.bench.cases import Array, Case, Contender, Problem, Random, Shape

Values: TypeAlias = Callable[[Random, Shape, np.dtype[Any]], Array]

# Each layout's last axes as memory holds them, outermost first. H and K are an attention layer's
# queries and transposed keys, both stored as (token, head, feature).
_AXES = {"N": (), "S": (), "T": (-1, -2), "H": (-2, -3, -1), "K": (-1, -3, -2)}
# Up to this many multiply-adds the call is most of the cost, and ndarray.dot's is the cheaper call.
_TINY = 16**3


def named_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def full_range(random: Random, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Any integer or bool of the type, or numbers between -1 and 1."""
    if dtype.kind == "b":
        return random.integers(2, size=shape, dtype=bool)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if dtype.kind == "c":
        return full_range(random, (*shape, 2), np.finfo(dtype).dtype).view(dtype)[..., 0]
    values = random.random(shape, np.float64 if dtype == np.float64 else np.float32)
    values *= 2
    values -= 1
    return values.astype(dtype, copy=False)


def operand(
    random: Random, shape: Shape, dtype: str, layout: str = "N", values: Values = full_range
) -> Array:
    """N is C order, T is transposed, and S is a slice from inside a larger matrix."""
    if layout == "S":
        larger = (*shape[:-2], *(size + 2 for size in shape[-2:]))
        inside: Any = (..., *[slice(1, -1)] * len(shape[-2:]))
        return np.asarray(values(random, larger, named_dtype(dtype))[inside])
    last = _AXES[layout] if len(shape) > 1 else ()
    order = [*range(len(shape) - len(last)), *(len(shape) + axis for axis in last)]
    stored = values(random, tuple(shape[axis] for axis in order), named_dtype(dtype))
    return stored.transpose(np.argsort(order))


def multiply_adds(a: Shape, b: Shape) -> int:
    """How many a product of these shapes takes. Raises ValueError if they have no product."""
    (*a_batch, m, k), (*b_batch, depth, n) = (1, *a), (*b, 1) if len(b) == 1 else b
    if k != depth:
        raise ValueError(f"cannot multiply {a} by {b}: {k} columns against {depth} rows")
    return math.prod(np.broadcast_shapes(a_batch, b_batch)) * m * n * k


def exact_real(a: Array, b: Array) -> type[np.floating[Any]] | None:
    """The narrowest float that holds every partial sum of this integer product, if one does."""
    largest = math.prod(max(int(x.max()), -int(x.min())) for x in (a, b)) * a.shape[-1]
    return np.float32 if largest <= 2**24 else np.float64 if largest <= 2**53 else None


def _through_float(a: Array, b: Array, real: type, steps: list[np.dtype[Any]]) -> Any:
    result: Array = a.astype(real) @ b.astype(real)
    for dtype in steps:
        result = result.astype(dtype)
    return result


def _workaround(a: Array, b: Array, result: np.dtype[Any]) -> dict[str, Contender]:
    """Casting to float and back, where NumPy has no fast loop and the cast loses nothing."""
    if result == np.float16:
        return {"cast": Contender(partial(_through_float, a, b, np.float32, [result]))}
    real = exact_real(a, b) if result.kind in "biu" else None
    if real is None:
        return {}
    # A float that is out of an integer's range doesn't wrap, so it goes through one that holds it.
    holds = np.dtype(f"i{np.dtype(real).itemsize}")
    wraps = result.kind != "b" and not np.can_cast(holds, result)
    steps = [holds, result] if wraps else [result]
    return {"cast": Contender(partial(_through_float, a, b, real, steps))}


def product(a: Array, b: Array, dtype: type | None = None) -> Problem:
    """`matmul(a, b)`, with the keyword `dtype` if there is one."""
    options: dict[str, Any] = {"dtype": dtype} if dtype else {}
    result: np.dtype[Any] = np.dtype(dtype or np.result_type(a, b))
    count = multiply_adds(a.shape, b.shape)
    peers = {"numpy": Contender(partial(np.matmul, a, b, **options))}
    if count <= _TINY and max(a.ndim, b.ndim) <= 2 and not options and result.kind != "V":
        peers["ndarray.dot"] = Contender(partial(a.dot, b))
    summed = np.promote_types(result, np.float32)
    return Problem(
        "matmul",
        (a, b),
        Contender(partial(rankone.matmul, a, b, **options)),
        peers | _workaround(a, b, result),
        operations=count * (8 if result.kind == "c" else 2),
        read=a.nbytes + b.nbytes,
        depth=a.shape[-1],
        real=None if result.kind in "biu" else np.finfo(summed).dtype.name,
        options=options,
    )


def spelled(*shapes: Shape) -> str:
    return "@".join(f"({','.join(map(str, shape))})" for shape in shapes)


def product_case(
    group: str,
    a: Shape,
    b: Shape,
    dtype: str,
    layouts: str = "NN",
    note: str = "",
    values: Values = full_range,
    result: type | None = None,
) -> Case:
    def build(random: Random) -> Problem:
        pairs = zip((a, b), layouts, strict=True)
        left, right = (operand(random, shape, dtype, layout, values) for shape, layout in pairs)
        return product(left, right, result)

    words = spelled(a, b), "" if layouts == "NN" else layouts, note
    return Case(group, " ".join(filter(None, words)), dtype, build)
