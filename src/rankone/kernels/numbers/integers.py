"""Arithmetics for integers and booleans. Sums wrap, so their order never matters."""

from typing import ClassVar

from rankone.codegen.machine import add_bit_counts, add_pair_products, add_quad_products
from rankone.codegen.targets import Target
from rankone.codegen.types import BOOL, I32, I64, U32, U64
from rankone.codegen.values import Value, any_lane
from rankone.kernels.numbers.arithmetic import RUN, Arithmetic, Parts
from rankone.kernels.numbers.elements import BOOLEAN, INT8, INT16, INT32, INT64, UINT32, Element
from rankone.kernels.numbers.formats import Fields, TruthBits, Truths


class Narrow(Arithmetic):
    """Exact for operands of small magnitude only. A number has b bits if -2^b ≤ it < 2^b."""

    operand_bits: ClassVar[int]

    @property
    def product_bits(self) -> int:
        """The most that two operands' bits may come to."""
        return 2 * self.operand_bits

    @property
    def lanewise(self) -> Arithmetic:
        return full_range(self.total)


class Fused(Narrow):
    """Several steps of k in each 32-bit lane, multiplied and summed by one instruction."""

    @property
    def product_bits(self) -> int:
        # A run may wrap only if the total wraps the same way.
        run_bits = (RUN * self.b_format.steps).bit_length() - 1
        return super().product_bits if self.total == INT32 else 30 - run_bits

    def settle(self, sums: Parts) -> Value:
        return sums[0].to(self.total.scalar)


class Pairs(Fused):
    """x86's pmaddwd or vpdpwssd."""

    operand_bits = 15
    b_format = Fields(INT32, INT16)

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [add_pair_products(sums[0], a[0], b)]


class Quads(Fused):
    """Arm's sdot."""

    operand_bits = 7
    b_format = Fields(INT32, INT8)

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [add_quad_products(sums[0], a[0], b)]


class Words(Narrow):
    """64-bit products of 32-bit operands, which take one multiplication and not three."""

    operand_bits = 31

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] + a[0].to(I32).to(I64) * b.to(I32).to(I64)]

    @property
    def lanewise(self) -> Arithmetic:
        return self


class SplitWords(Arithmetic):
    """Any 64-bit product from two 32-bit multiplications: low·low + (low·high + high·low)·2^32."""

    chains = 2
    instructions = 2

    def spare_registers(self, target: Target) -> int:
        return 3 if target.is_x86 else 7  # Arm keeps B's low halves apart from B

    def spread(self, items: Value) -> Parts:
        halves = items.view(U32)
        return [items, halves.pick(lane ^ 1 for lane in range(halves.type.lanes))]

    def start(self, lanes: int) -> Parts:
        return [INT64.fill(0, lanes), UINT32.fill(0, 2 * lanes)]

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        low = 0xFFFFFFFF
        return [sums[0] + (a[0] & low) * (b & low), sums[1] + a[1] * b.view(U32)]

    def settle(self, sums: Parts) -> Value:
        crossed = sums[1].view(U64)
        return sums[0] + (crossed + (crossed >> 32) << 32)


class AnyOfBytes(Arithmetic):
    """An OR of ANDs, a byte a lane."""

    b_format = Truths(BOOLEAN)

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] | a[0] & b]

    def add(self, x: Value, y: Value) -> Value:
        return x | y

    def is_final(self, sums: Parts) -> Value:
        return any_lane(sums[0] != 0)


class Bits(Arithmetic):
    """Booleans packed 32 steps of k to a lane. This one counts where both are true."""

    b_format = TruthBits(UINT32)
    instructions = 4  # without a vector popcount, a table look-up for each half byte

    @property
    def lanewise(self) -> Arithmetic:
        return full_range(self.total) if self.total == INT32 else Words(self.total)

    def spare_registers(self, target: Target) -> int:
        return 2 if "avx512vpopcntdq" in target.features else 6 if target.is_x86 else 9

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [add_bit_counts(sums[0], a[0] & b)]

    def settle(self, sums: Parts) -> Value:
        return ((sums[0] & 0xFFFF) + (sums[0] >> 16)).to(self.total.scalar)


class AnyOfBits(Bits):
    """An OR of ANDs."""

    instructions = 1

    @property
    def lanewise(self) -> Arithmetic:
        return AnyOfBytes(self.total)

    def spare_registers(self, target: Target) -> int:
        return 2 if target.is_x86 else 5  # on Arm, a sixth row spills

    multiply_add, add = AnyOfBytes.multiply_add, AnyOfBytes.add

    def settle(self, sums: Parts) -> Value:
        return (sums[0] != 0).to(BOOL).to(self.total.scalar)


def full_range(total: Element) -> Arithmetic:
    return SplitWords(total) if total == INT64 else Arithmetic(total)


def magnitude_bits(source: Element, result: Element) -> int:
    """The most bits that a `source` can have, given that the result's own width wraps."""
    own = 1 if source == BOOLEAN else source.scalar.bits - (source.scalar.kind == "int")
    return min(own, result.scalar.bits - 1)


def integer_arithmetics(
    a: Element, b: Element, result: Element, target: Target
) -> list[Arithmetic]:
    """One that is exact for all values of these types, then faster ones for smaller values."""
    if result == BOOLEAN:
        return [AnyOfBits(BOOLEAN)]
    total = INT64 if result.size == 8 else INT32
    if a == b == BOOLEAN:
        return [Bits(total)]
    narrow: list[Narrow] = [Words(total)] if total == INT64 else []
    if target.is_x86:
        narrow.append(Pairs(total))
    elif "dotprod" in target.features:
        narrow.append(Quads(total))
    bits = [magnitude_bits(source, result) for source in (a, b)]
    always = sum(max(bits) <= x.operand_bits and sum(bits) <= x.product_bits for x in narrow)
    return [full_range(total), *narrow][always:]
