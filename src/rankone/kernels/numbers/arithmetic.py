"""What "multiply" and "add" mean to a tile. Real and complex floats are here."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from rankone.codegen.memory import Pointer
from rankone.codegen.targets import Target
from rankone.codegen.types import Type
from rankone.codegen.values import Value, constant, multiply_add
from rankone.kernels.numbers.elements import Element
from rankone.kernels.numbers.formats import Format

# The registers that stand for one vector of operands or sums: two for complex numbers, say.
Parts: TypeAlias = list[Value]

# The summation order (docs/numerics.md). Changing any of these changes users' results.
RUN = 256  # items summed in one chain
GROUP = 64 * RUN  # steps of k whose runs are added together first
CHAIN_BYTES = 128  # of interleaved chains, when vectors run along k
SHORTEST_DOT = 33  # the least k at which they do


@dataclass(frozen=True)
class Arithmetic:
    """Sums of products in one type. Other arithmetics override what differs.

    Each operand comes in a format, whose items are what a lane holds. A tile keeps `chains`
    registers for each vector of C, and `settle` turns them into `total`s at the end of a run.
    The planner may swap the operands, so a term must not depend on their order.
    """

    total: Element

    chains: ClassVar[int] = 1
    instructions: ClassVar[int] = 1  # multiplier slots that one `multiply_add` takes
    ignores_zeros: ClassVar[bool] = True  # a term whose operands are both zero changes nothing

    @property
    def b_format(self) -> Format:
        return Format(self.total)

    @property
    def a_format(self) -> Format:
        """It may differ from B's but for its steps. After a swap, each holds the other operand."""
        return self.b_format

    @property
    def item(self) -> Element:
        return self.b_format.item

    @property
    def lanewise(self) -> "Arithmetic":
        """One with the same totals that takes a step at a time, for operands that aren't packed."""
        if self.b_format.steps > 1:
            raise NotImplementedError(f"{self} takes several steps at once, so it needs `lanewise`")
        return self

    def spare_registers(self, target: Target) -> int:
        """What a tile needs beside its sums and a row of B: here a value of A and a product."""
        return 1 if target.fma and self.item.scalar.is_float else 2

    def lanes(self, target: Target) -> int:
        return max(1, target.vector_bytes // self.item.size)

    def broadcast(self, address: Pointer, lanes: int) -> Parts:
        """The item of A at `address`, in every lane."""
        return self.spread(self.a_format.item.load(address).broadcast(lanes))

    def spread(self, items: Value) -> Parts:
        """Items of A as `multiply_add` takes them."""
        return [items]

    def start(self, lanes: int) -> Parts:
        """The chains before the first term."""
        first = self.zero(lanes) if self.item == self.total else self.item.fill(0, lanes)
        return [first] * self.chains

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [multiply_add(part, b, chain) for part, chain in zip(a, sums, strict=True)]

    def settle(self, sums: Parts) -> Value:
        return sums[0]

    def zero(self, lanes: int) -> Value:
        """The total of no terms."""
        return self.total.fill(0, lanes)

    def add(self, x: Value, y: Value) -> Value:
        """The total of two totals."""
        return x + y

    def is_final(self, sums: Parts) -> Value | None:
        """Whether more terms can't change the total, if that ever happens."""
        return None


class Complex(Arithmetic):
    """Four real chains. B stays interleaved, and meets A's real part and its imaginary part."""

    chains = 2
    instructions = 2

    def spare_registers(self, target: Target) -> int:
        return super().spare_registers(target) + 1

    def broadcast(self, address: Pointer, lanes: int) -> Parts:
        return [address.of(self.item.scalar)[part].broadcast(2 * lanes) for part in (0, 1)]

    def spread(self, items: Value) -> Parts:
        return [items.pick(lane & ~1 | part for lane in range(items.type.lanes)) for part in (0, 1)]

    def settle(self, sums: Parts) -> Value:
        by_real, by_imaginary = sums  # (ar·br, ar·bi) and (ai·br, ai·bi)
        lanes, bits = by_real.type.lanes, Type("uint", by_real.type.bits)
        swapped = by_imaginary.pick(lane ^ 1 for lane in range(lanes))
        minus_plus = constant([1 << bits.bits - 1, 0] * (lanes // 2), bits)
        return by_real + (swapped.view(bits) ^ minus_plus).view(self.item.scalar)
