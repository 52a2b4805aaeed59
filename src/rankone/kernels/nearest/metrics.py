"""Distances between two rows: the direct form that decides, and the bound that shortlists.

For a query x and a point y, shifted, scaled and rounded to float32 by `prepare_function`,

    offset(x) + offset(y) - x·y  ≤  metric.bound(distance),

however the product's sum was rounded. A NaN offset stands for a row that float32 can't hold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, TypeAlias

from rankone.codegen.control import Function, function, loop, otherwise, when
from rankone.codegen.machine import FloatMode, add_bit_counts
from rankone.codegen.memory import Pointer
from rankone.codegen.types import F32, F64, I64
from rankone.codegen.values import (
    Int,
    Operand,
    Value,
    Variable,
    constant,
    intrinsic,
    maximum,
    minimum,
    select,
)
from rankone.kernels.epilogues.activations import half_to_the
from rankone.kernels.matrix import Matrix, vector_steps
from rankone.kernels.numbers.arithmetic import RUN, Arithmetic, Parts
from rankone.kernels.numbers.elements import FLOAT64, Element, convert
from rankone.kernels.numbers.integers import Bits

Double: TypeAlias = Annotated[Value, F64]
Doubles: TypeAlias = Annotated[Pointer, F64]
Floats: TypeAlias = Annotated[Pointer, F32]

_CHAINS = 8  # of a direct sum, on every CPU and layout, so that its bits never vary
_LARGEST_SQUARE = 2.0**100  # of a prepared row's length; float32 sums then can't overflow
_SAFE_SQUARE = 2.0**900  # a float64 sum of squares within this factor of 1 has lost nothing
_NEARLY_PARALLEL = 0.9  # a cosine past which 1 - cos starts to cancel
_SHRINK = 2.0**-560  # products of two float64s that are this much smaller can't overflow


class Row:
    """A matrix's row, read as float64."""

    def __init__(self, element: Element, matrix: Matrix, index: Int, length: Int) -> None:
        self.element, self.length = element, length
        self._start, self._stride = matrix.element(index, 0), matrix.column

    def read(self, p: Int, count: int) -> Value:
        element, address = self.element, self._start + p * self._stride
        values = Variable(element.fill(0, count))
        with when(count == 1 or self._stride == element.size):
            values.set(element.load(address, count))
        with otherwise():
            values.set(element.gather(address, [lane * self._stride for lane in range(count)]))
        return convert(values.get(), element, FLOAT64)


def _fold(
    length: Int,
    term: Callable[[Int, int], Value],
    combine: Callable[[Value, Value], Value] = lambda x, y: x + y,
) -> Value:
    """Σ term(p, count) along a row, in a fixed order."""
    chains = {count: Variable(FLOAT64.fill(0, count)) for count in (_CHAINS, 1)}
    for p, count in vector_steps(length, _CHAINS):
        chains[count].set(combine(chains[count], term(p, count)))
    total = chains[_CHAINS].get()
    while half := total.type.lanes // 2:
        total = combine(total.pick(range(half)), total.pick(range(half, 2 * half)))
    return combine(total, chains[1])


def _squares(length: Int, term: Callable[[Int, int], Value]) -> Value:
    return _fold(length, lambda p, count: (value := term(p, count)) * value)


def _unit(length: Int, term: Callable[[Int, int], Value], *rows: Row) -> Value:
    """A power of two that brings the terms near 1. Only float64 data can have need of it."""
    if all(row.element != FLOAT64 for row in rows):
        return constant(1.0, F64)
    largest = _fold(length, lambda p, count: abs(term(p, count)), maximum)
    return half_to_the(minimum(largest.view(I64) >> 52, 2045) - 1023, F64)


@dataclass(frozen=True)
class Metric:
    """Smaller distances are nearer."""

    centred: ClassVar[bool] = True  # moving the origin changes no distance
    normalised: ClassVar[bool] = False

    def distance(self, x: Row, y: Row, total: Value) -> Value:
        """From the original data. `total` is the product's sum for this pair."""
        raise NotImplementedError

    def bound(self, distance: Value, scale: Value) -> Value:
        return distance * scale

    def estimate(self, totals: Value, offsets: Value) -> Value:
        """The points' side of the inequality."""
        return offsets - totals


class Euclidean(Metric):
    def distance(self, x: Row, y: Row, total: Value) -> Value:
        def gap(p: Int, count: int) -> Value:
            return x.read(p, count) - y.read(p, count)

        unit = _unit(x.length, gap, x, y)
        return intrinsic("sqrt", _squares(x.length, lambda p, count: gap(p, count) * unit)) / unit

    def bound(self, distance: Value, scale: Value) -> Value:
        return 0.5 * (scaled := distance * scale) * scaled


class Cosine(Metric):
    """1 - cos, which is half the squared distance between unit vectors. A zero vector is at 1."""

    normalised = True

    def distance(self, x: Row, y: Row, total: Value) -> Value:
        def scaled(row: Row) -> Callable[[Int, int], Value]:
            unit = _unit(row.length, row.read, row)
            return lambda p, count: row.read(p, count) * unit

        d, u, v = x.length, scaled(x), scaled(y)
        uu, vv, uv = _squares(d, u), _squares(d, v), _fold(d, lambda *at: u(*at) * v(*at))
        # With small integers all is exact up to one division, so equal angles tie exactly.
        cos = intrinsic("copysign", intrinsic("sqrt", uv * uv / (uu * vv)), uv)
        distance = Variable(select(uv == 0.0, 1.0, 1.0 - maximum(cos, -1.0)))
        with when(cos > _NEARLY_PARALLEL):  # 1 - cos = sin² / (1 + cos)
            across = _squares(d, lambda *at: v(*at) * uu - u(*at) * uv)
            distance.set(across / (uu * uu * vv) / (1.0 + cos))
        return distance.get()


class Dot(Metric):
    """Minus the dot product."""

    centred = False

    def distance(self, x: Row, y: Row, total: Value) -> Value:
        def dot(unit: float) -> Value:
            terms = _fold(x.length, lambda *at: (x.read(*at) * unit) * (y.read(*at) * unit))
            return terms / unit / unit

        product = Variable(dot(1.0))
        if FLOAT64 in (x.element, y.element):
            with when(~(abs(product) < math.inf)):  # terms that overflow may yet cancel
                product.set(dot(_SHRINK))
        return -product


class Hamming(Metric):
    """The product's sum, in the arithmetic `Differences`, is the distance itself."""

    def distance(self, x: Row, y: Row, total: Value) -> Value:
        return total

    def estimate(self, totals: Value, offsets: Value) -> Value:
        return totals.to(F32)


class DifferencesOfBytes(Arithmetic):
    """As `Differences`, with one boolean in each lane."""

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] + (a[0] ^ b)]


class Differences(Bits):
    """Counts where two rows of booleans differ."""

    @property
    def lanewise(self) -> Arithmetic:
        return DifferencesOfBytes(self.total)

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [add_bit_counts(sums[0], a[0] ^ b)]


METRICS = {type(each).__name__.lower(): each for each in (Euclidean(), Cosine(), Dot(), Hamming())}


def margins(metric: Metric, d: int) -> tuple[float, float]:
    """`weight` and `floor` such that a row's offset can be weight·‖row‖² - floor.

    A term of x·y is rounded once for each later step of its run and for each later run, and
    Σ|x·y| ≤ (‖x‖² + ‖y‖²) / 2. Sixteen more roundings cover the operands, the offsets and the
    direct sum. The floor covers underflow, and the float64 error in a unit vector.
    """
    roundings = min(d, RUN) + d // RUN + 16
    return (metric.centred - math.expm1(roundings * 2.0**-24)) / 2, (d + 16) ** 2 * 2.0**-76


def prepare_function(metric: Metric, source: Element) -> Function:
    """Code that writes (row - centre)·scale in float32, and its offset, for `count` rows."""

    @function
    def prepare(
        given: Matrix,
        count: Int,
        d: Int,
        centre: Doubles,
        scale: Double,
        weight: Double,
        floor: Double,
        prepared: Floats,
        offsets: Floats,
    ) -> None:
        mode, matrix = FloatMode(), given.copy()

        def prepare_row(row: Row, out: Pointer) -> Value:
            unit: Operand = 1.0
            if metric.normalised:
                square = _squares(d, row.read)
                safe = (square > 1 / _SAFE_SQUARE) & (square < _SAFE_SQUARE)
                unit = select(safe, 1.0 / intrinsic("sqrt", square), math.nan)

            def move(p: Int, lanes: int) -> Value:
                moved = (row.read(p, lanes) * unit - (centre + p).load(lanes)) * scale
                (out + p).store(moved.to(F32))
                return moved

            square = _squares(d, move)
            return select(square < _LARGEST_SQUARE, square * weight - floor, math.nan).to(F32)

        for i in loop(count):
            offsets[i] = prepare_row(Row(source, matrix, i, d), prepared + i * d)
        mode.restore()

    return prepare
