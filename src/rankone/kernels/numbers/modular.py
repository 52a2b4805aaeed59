"""Exact sums of products of residues. Centring those on zero makes a product two bits shorter."""

from dataclasses import dataclass
from typing import ClassVar

from rankone.codegen.memory import Pointer
from rankone.codegen.targets import Target
from rankone.codegen.types import F32, F64, I16, I32, I64
from rankone.codegen.values import Value, constant, multiply_add
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import FLOAT64, INT64, UINT8, UINT32, Element, convert
from rankone.kernels.numbers.formats import Format, TruthBits
from rankone.kernels.numbers.integers import Bits, Pairs

LONGEST_K = 1 << 31  # on average a term adds less than 2^32 to a digit
_LOW = (1 << 32) - 1
# Added to a float64 below 2^51, this leaves the nearest integer in the last bits. Before
# AVX-512, x86 has no other way between vectors of int64 and of float64.
ROUNDER = 1.5 * 2**52


@dataclass(frozen=True, repr=False)
class Digits(Element):
    """A wide integer, Σ digit[i]·2^(32·i). Digits have 64 bits, so adding needs no carries."""

    count: int

    @property
    def parts(self) -> int:
        return self.count


TWO_DIGITS, FOUR_DIGITS = (Digits(f"{count} digits", "integer", I64, count) for count in (2, 4))


class LowestBits(TruthBits):
    def admit(self, elements: Value, source: Element) -> Value:
        return convert(elements, source, UINT8) & 1 != 0


class RoughLimb(Format):
    """The residue as a float64 whose low half is replaced by the residue as an int32.

    The integer multiplier reads only that half, and to the other one it is an error of 2^-20.
    """

    def admit(self, elements: Value, source: Element) -> Value:
        return elements.to(F64).view(I64) & ~_LOW | elements.to(I64) & _LOW


class SignedLimbs(Format):
    def admit(self, elements: Value, source: Element) -> Value:
        return elements + ((elements & 1 << 31) << 1)  # a negative low limb borrows


class Parity(Bits):
    """An XOR of ANDs of lowest bits. Only the lowest bit of a total is right."""

    b_format = LowestBits(UINT32)
    instructions = 1

    def spare_registers(self, target: Target) -> int:
        return 2

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] ^ a[0] & b]

    def settle(self, sums: Parts) -> Value:
        folded = sums[0]
        for shift in (16, 8, 4, 2, 1):
            folded ^= folded >> shift
        return folded.to(self.total.scalar)


class SplitPairs(Pairs):
    """Pairs of 16-bit residues. One chain wraps, and one on B's high bytes tells how often."""

    chains = 2
    instructions = 2

    def spare_registers(self, target: Target) -> int:
        # Enough to halve the tile's width, so that four rows share each split of B.
        return 3 * target.registers // 8 + 1

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        # Rounded to nearest, so both bytes are within ±128, and a run of either fits 32 bits.
        high = ((b.view(I16) >> 7) + 1 >> 1).view(I32)
        return super().multiply_add(a, b, sums[:1]) + super().multiply_add(a, high, sums[1:])

    def settle(self, sums: Parts) -> Value:
        wrapped, high = sums
        return (high.to(I64) << 8) + (wrapped - (high << 8)).to(I64)


class OneLimb(Arithmetic):
    """32-bit residues. A 64-bit chain wraps, and a floating-point one tells how often."""

    b_format: ClassVar[Format] = RoughLimb(INT64)
    chains = 2
    instructions = 2

    def start(self, lanes: int) -> Parts:
        return [INT64.fill(0, lanes), FLOAT64.fill(0, lanes)]

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] + _low_product(a[0], b), multiply_add(a[0].view(F64), b.view(F64), sums[1])]

    def settle(self, sums: Parts) -> Value:
        return _interleave(*_unwrap(*sums))


class TwoLimbs(OneLimb):
    """63-bit residues, as two signed 32-bit limbs.

    The chains are low·low, the cross terms and high·high, which wrap, and two of float32 that
    estimate all four products.
    """

    b_format: ClassVar[Format] = SignedLimbs(INT64)
    chains = 5
    instructions = 5

    def spare_registers(self, target: Target) -> int:
        return 5 * target.registers // 16  # each vector of B comes in four forms

    def broadcast(self, address: Pointer, lanes: int) -> Parts:
        whole, _, rough = super().broadcast(address, lanes)
        return [whole, address.of(I32)[1].broadcast(2 * lanes).view(I64), rough]  # saves a shuffle

    def spread(self, items: Value) -> Parts:
        return [items, _swap_limbs(items), items.view(I32).to(F32)]

    def start(self, lanes: int) -> Parts:
        return [INT64.fill(0, lanes)] * 3 + [constant(0, F32.vector(2 * lanes))] * 2

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        (a_low, a_high, a_rough), (b_low, b_high, b_rough) = a, self.spread(b)
        return [
            sums[0] + _low_product(a_low, b_low),
            sums[1] + _low_product(a_low, b_high) + _low_product(a_high, b_low),
            sums[2] + _low_product(a_high, b_high),
            multiply_add(a_rough, b_rough, sums[3]),
            multiply_add(a_rough, _swap_limbs(b_rough), sums[4]),
        ]

    def settle(self, sums: Parts) -> Value:
        lanes = sums[3].type.lanes
        low, high, *crossed = (
            chain.pick(range(limb, lanes, 2)).to(F64) for chain in sums[3:] for limb in (0, 1)
        )
        first, second, third = map(_unwrap, sums, (low, crossed[0] + crossed[1], high))
        digits = first[0], first[1] + second[0], second[1] + third[0], third[1]
        return _interleave(_interleave(*digits[::2]), _interleave(*digits[1::2]))


def _low_product(x: Value, y: Value) -> Value:
    return x.to(I32).to(I64) * y.to(I32).to(I64)


def _swap_limbs(items: Value) -> Value:
    limbs = items.view(I32)
    return limbs.pick(lane ^ 1 for lane in range(limbs.type.lanes)).view(items.type.scalar)


def _interleave(x: Value, y: Value) -> Value:
    lanes = x.type.lanes
    return x.pick((lane + side for lane in range(lanes) for side in (0, lanes)), y)


def nearest_integer(x: Value) -> Value:
    return (x + ROUNDER).view(I64) - constant(ROUNDER, F64).view(I64)


def _unwrap(wrapped: Value, estimate: Value) -> tuple[Value, Value]:
    """The two digits of a sum that is known modulo 2^64, and to within 2^62."""
    high = nearest_integer(estimate * 2.0**-32)
    rest = wrapped - (high << 32)
    return rest & _LOW, high + (rest >> 32)
