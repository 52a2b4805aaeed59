"""The (min, +) and (max, +) semirings."""

import math
from dataclasses import dataclass

from rankone.codegen.machine import keep_lanes
from rankone.codegen.module import current_target
from rankone.codegen.targets import Target
from rankone.codegen.types import Type
from rankone.codegen.values import (
    Value,
    constant,
    intrinsic,
    maximum,
    minimum,
    multiply_add,
    select,
)
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import FLOAT64, INT32, INT64, Element
from rankone.kernels.numbers.formats import Format

INT128 = Element("int128", "integer", Type("int", 128))


@dataclass(frozen=True)
class Weights(Format):
    """Converts each integer dtype's value for "no edge" to the arithmetic's."""

    largest: bool
    no_edge: float

    def holds(self, source: Element) -> bool:
        return source.kind == "real" and source == self.item

    def admit(self, elements: Value, source: Element) -> Value:
        weights = super().admit(elements, source)
        # Zero is a weight, so an unsigned type has no value for "no edge" at its low end.
        if source.kind == "real" or (self.largest and source.scalar.kind == "uint"):
            return weights
        return select(elements == limits(source)[not self.largest], self.no_edge, weights)


@dataclass(frozen=True)
class Tropical(Arithmetic):
    """The least sum, or the largest. A term that is NaN is passed over, as is inf - inf."""

    largest: bool

    instructions = 2
    ignores_zeros = False

    @property
    def b_format(self) -> Format:
        return Weights(self.total, self.largest, self.no_edge)

    @property
    def no_edge(self) -> float:
        """Infinity. In integers, the furthest number that can be added to itself."""
        scalar = self.total.scalar
        far = math.inf if scalar.is_float else (1 << scalar.bits - 2) - 1
        return -far if self.largest else far

    @property
    def heaviest(self) -> int:
        """Sums of two integers up to this size are exact, and can be told from `no_edge`."""
        return 1 << (52 if self.total == FLOAT64 else self.total.scalar.bits - 4)

    def spare_registers(self, target: Target) -> int:
        if self.total == INT128:
            return target.registers - 3  # general registers do the work, and hold a 2 x 2 tile
        # One more holds the constant one, or the mask that a 64-bit minimum needs on most CPUs.
        return 3 if self.total == INT64 or self._adds_by_fma(target) else 2

    def lanes(self, target: Target) -> int:
        return 2 if self.total == INT128 else super().lanes(target)

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        if not self._adds_by_fma(current_target()):
            return [self.add(sums[0], a[0] + b)]
        one = keep_lanes(constant(1, b.type))  # hidden, or LLVM would make it an addition again
        return [self.add(sums[0], multiply_add(a[0], one, b))]

    def _adds_by_fma(self, target: Target) -> bool:
        """a·1 + b is exact, and on AMD's cores leaves the adders free for the minimum."""
        return target.is_x86 and target.fma and self.total.kind == "real"

    def settle(self, sums: Parts) -> Value:
        return sums[0] + 0  # -0 becomes +0: the order and the CPU decide which of them wins a tie

    def zero(self, lanes: int) -> Value:
        return self.total.fill(self.no_edge, lanes)

    def add(self, x: Value, y: Value) -> Value:
        # Each form is one instruction on its own architecture, and gives x if y is NaN.
        if x.type.is_float and current_target().is_arm:
            return intrinsic("maxnum" if self.largest else "minnum", x, y)
        return maximum(y, x) if self.largest else minimum(y, x)


def exact_arithmetic(heaviest: int, largest: bool) -> Tropical:
    """The fastest arithmetic that is exact for integers of this magnitude."""
    choices = (Tropical(total, largest) for total in (INT32, FLOAT64, INT64, INT128))
    return next(choice for choice in choices if heaviest <= choice.heaviest)


def limits(integer: Element) -> tuple[int, int]:
    least = -(1 << integer.scalar.bits - 1) if integer.scalar.kind == "int" else 0
    return least, least + (1 << integer.scalar.bits) - 1
