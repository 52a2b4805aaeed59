"""Products that a BLAS can't do, beside what a NumPy user would write instead."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

import rankone
from rankone.bench.cases import Array, Case, Contender, Problem, Random, Sizes
from rankone.bench.products import exact_real, operand, product, spelled

_NEIGHBOURS = 10
# Products of two such limbs, summed over k up to 2048, are exact in float64.
_LIMB_BITS = 21
_MODULI = {"2": 2, "251": 251, "65521": 65521, "2^31-1": 2**31 - 1, "2^61-1": 2**61 - 1}


def _packed(m: int, k: int, n: int, dtype: str, random: Random) -> Problem:
    """Peers get the same weights in float32."""
    x, weights = operand(random, (m, k), "float32"), operand(random, (k, n), dtype)
    return replace(
        product(x, weights.astype(np.float32, copy=False)),
        operation="packed",
        ours=Contender(partial(rankone.matmul, x, rankone.pack(weights))),
        read=x.nbytes + weights.nbytes,
    )


def _numpy_dense(x: Array, weights: Array, bias: Array, activation: str | None) -> Array:
    y: Array = x @ weights
    y += bias
    if activation == "relu":
        np.maximum(y, 0, out=y)
    elif activation == "silu":
        y /= 1 + np.exp(-y)
    return y


def forward(dense: Any, x: Any, layers: Sequence[tuple[Any, Any, str | None]]) -> Any:
    for weights, bias, activation in layers:
        x = dense(x, weights, bias, activation)
    return x


def _mlp(batch: int, widths: Sequence[int], activation: str, random: Random) -> Problem:
    draw = partial(operand, random, dtype="float32")
    x, activations = draw((batch, widths[0])), [activation, activation, None]
    layers = [
        (draw((k, n)) * (3 / math.sqrt(k)), draw((n,)), applied)  # keeps the outputs near 1
        for (k, n), applied in zip(pairwise(widths), activations, strict=True)
    ]
    packed = [(rankone.pack(weights), bias, applied) for weights, bias, applied in layers]
    return Problem(
        "mlp",
        (x, layers),
        Contender(partial(forward, rankone.dense, x, packed)),
        {"numpy": Contender(partial(forward, _numpy_dense, x, layers))},
        operations=2 * batch * sum(weights.size for weights, *_ in layers),
        read=x.nbytes + sum(weights.nbytes for weights, *_ in layers),
        real="float32",
    )


def _numpy_nearest(queries: Array, points: Array, k: int) -> tuple[Array, Array]:
    squares = (-2 * queries) @ points.T
    squares += np.einsum("ij,ij->i", points, points)
    indices = np.argpartition(squares, k)[:, :k]
    distances = np.linalg.norm(points[indices] - queries[:, None], axis=-1)
    order = np.argsort(distances)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)


def _nearest(m: int, n: int, d: int, random: Random) -> Problem:
    queries, points = (operand(random, (rows, d), "float32") for rows in (m, n))

    def claimed_and_true_distances(found: Any) -> Array:
        """Indices themselves may differ where two points are equally near but for rounding."""
        distances, indices = found
        true = np.linalg.norm(points[indices] - queries[:, None], axis=-1)
        return np.stack([distances, true], dtype=np.float32)

    operands = queries, points, _NEIGHBOURS
    return Problem(
        "nearest",
        operands,
        Contender(partial(rankone.nearest, *operands), tuple),
        {"numpy": Contender(partial(_numpy_nearest, *operands), tuple)},
        operations=2 * m * n * d,
        read=queries.nbytes + points.nbytes,
        real="float32",
        comparable=claimed_and_true_distances,
    )


def _numpy_tropical(choose: np.ufunc, a: Array, b: Array) -> Array:
    return np.array([choose.reduce(row[:, None] + b) for row in a])


def _numpy_modular(a: Array, b: Array, modulus: int, real: type | None) -> Array:
    """Through floats where that is exact, and otherwise in limbs that Python's integers join."""
    if real:
        return np.asarray((a.astype(real) @ b.astype(real)).astype(np.int64) % modulus)
    shifts = range(0, modulus.bit_length(), _LIMB_BITS)
    left, right = (
        {shift: (x >> shift & 2**_LIMB_BITS - 1).astype(float) for shift in shifts} for x in (a, b)
    )
    sums: dict[int, Any] = {}
    for i in shifts:
        for j in shifts:
            sums[i + j] = sums.get(i + j, 0) + (left[i] @ right[j]).astype(np.int64)
    total = sum(part.astype(object) << shift for shift, part in sums.items())
    return np.asarray(total % modulus, np.int64)


def _semiring(name: str, operands: tuple[Any, ...], numpy_way: Contender) -> Problem:
    a, b = operands[:2]
    return Problem(
        name,
        operands,
        Contender(partial(getattr(rankone, name), *operands)),
        {"numpy": numpy_way},
        operations=2 * len(a) * b.size,
        read=a.nbytes + b.nbytes,
    )


def _tropical(name: str, n: int, dtype: str, random: Random) -> Problem:
    a, b = random.uniform(0, 10_000, (2, n, n)).astype(dtype)
    choose = np.minimum if name == "min_plus" else np.maximum
    return _semiring(name, (a, b), Contender(partial(_numpy_tropical, choose, a, b)))


def _modular(n: int, modulus: int, random: Random) -> Problem:
    a, b = random.integers(modulus, size=(2, n, n))
    numpy_way = Contender(partial(_numpy_modular, a, b, modulus, exact_real(a, b)))
    return _semiring("matmul_mod", (a, b, modulus), numpy_way)


def cases(sizes: Sizes) -> Iterator[Case]:
    batches = [1, sizes.between(2, 7, 4), sizes.between(8, 31, 16), sizes.between(32, 64, 64)]
    halves = ["float16", "bfloat16"] if find_spec("ml_dtypes") else ["float16"]
    weights = [(sizes.near(k), sizes.near(n)) for k, n in [(768, 3072), (4096, 4096)]]
    for group, dtypes, rows in [("pack", ["float32"], batches), ("pack-half", halves, [1])]:
        for k, n in weights:
            for dtype, m in ((dtype, m) for dtype in dtypes for m in rows):
                yield Case(group, spelled((m, k), (k, n)), dtype, partial(_packed, m, k, n, dtype))

    for usual, activation in [((784, 256, 128, 10), "relu"), ((256, 512, 512, 256), "silu")]:
        widths = [sizes.near(width) for width in usual]
        for batch in (1, sizes.between(2, 16, 8), sizes.near(64), sizes.between(128, 256, 256)):
            label = f"{'-'.join(map(str, widths))} {activation}, batch {batch}"
            yield Case("dense", label, "float32", partial(_mlp, batch, widths, activation))

    for low, high, usual_d in [(8, 15, 8), (16, 63, 32), (64, 255, 128), (256, 768, 768)]:
        m, n, d = sizes.near(1000), sizes.near(30_000), sizes.between(low, high, usual_d)
        label = f"{_NEIGHBOURS} of {n} for {m}, d={d}"
        yield Case("nearest", label, "float32", partial(_nearest, m, n, d))

    squares = sizes.near(200), sizes.near(1000)
    kinds = [("min_plus", "float32"), ("min_plus", "float64"), ("min_plus", "int32")]
    for name, dtype in [*kinds, ("max_plus", "float32")]:
        for n in squares:
            label = f"{spelled((n, n), (n, n))} {name}"
            yield Case("tropical", label, dtype, partial(_tropical, name, n, dtype))
    for name, modulus in _MODULI.items():
        for n in squares:
            label = f"{spelled((n, n), (n, n))} mod {name}"
            yield Case("modular", label, "int64", partial(_modular, n, modulus))
