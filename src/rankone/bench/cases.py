"""What a suite is made of: cases, the problems that they build, and those who solve them."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Random: TypeAlias = np.random.Generator


@dataclass(frozen=True)
class Contender:
    """One way to solve a problem. Only `call` is timed."""

    call: Callable[[], Any]
    convert: Callable[[Any], Any] = np.asarray  # from its own kind of result to NumPy's
    within: Callable[[], AbstractContextManager[Any]] = nullcontext


@dataclass(frozen=True)
class Problem:
    """An operation on real data. The first peer's answer is the one that all must give."""

    operation: str  # with the operands and options, all that an outside peer needs to join in
    operands: tuple[Any, ...]
    ours: Contender
    peers: dict[str, Contender]
    operations: int  # two for each real multiply-add
    read: int  # bytes
    depth: int = 1  # terms in each sum, which rounding error grows with
    real: str | None = None  # the type whose FMA peak bounds it, if any does
    options: dict[str, Any] = field(default_factory=dict)
    comparable: Callable[[Any], Array] = np.asarray  # what right answers have in common


@dataclass(frozen=True)
class Case:
    """A row of the table. Its data is made only when its turn comes."""

    group: str
    label: str
    dtype: str
    build: Callable[[Random], Problem]


class Sizes:
    """The usual sizes, or with a seed, fresh ones of the same class."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self._random = None if seed is None else np.random.default_rng(seed)

    def between(self, low: int, high: int, usual: int) -> int:
        """Log-uniform, so that small sizes are drawn as often as large ones."""
        if self._random is None:
            return usual
        return int(math.exp(self._random.uniform(math.log(low), math.log(high + 1))))

    def near(self, usual: int) -> int:
        return self.between(max(1, usual * 4 // 5), usual * 6 // 5, usual)


Suite: TypeAlias = Callable[[Sizes], Iterable[Case]]
Peers: TypeAlias = Mapping[str, Callable[[Problem], Contender | None]]


def agrees(result: Array, expected: Array, depth: int = 1) -> bool:
    """Integers must be equal. Floats, sums of `depth` terms near 1, may differ by rounding."""
    if result.shape != expected.shape:
        return False
    if expected.dtype.kind in "biu":
        return bool(np.array_equal(result, expected))
    summed = np.promote_types(expected.dtype, np.float32)
    # Any order of summation keeps two thirds of the digits, and then the result is rounded.
    last_place = float(np.spacing(np.ones((), result.real.dtype)))
    tolerance = float(np.finfo(summed).eps) ** (2 / 3) + 2 * last_place
    scale = max(float(np.abs(expected).max()), math.sqrt(depth))
    error = np.abs(result.astype(summed, copy=False) - expected).max()
    return bool(error <= tolerance * scale)  # false for NaN
