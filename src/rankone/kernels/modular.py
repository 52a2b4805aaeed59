"""Exact sums of products of residues, and the epilogues that reduce them.

Residues are centred on zero, which makes a product two bits shorter. No kernel knows the modulus:
it reaches the epilogue as a parameter.
"""

import struct
from dataclasses import dataclass

from rankone.codegen import (
    F32,
    F64,
    I16,
    I32,
    I64,
    U64,
    Pointer,
    Target,
    Type,
    Value,
    constant,
    gather,
    minimum,
    multiply_add,
    select,
)
from rankone.kernels.arithmetic import RUN, Arithmetic, Parts
from rankone.kernels.elements import FLOAT64, INT16, INT32, INT64, UINT8, Element, convert
from rankone.kernels.epilogue import Epilogue, Site
from rankone.kernels.integers import Bits, Pairs

LONGEST_K = 1 << 31  # on average a term adds less than 2^32 to a digit
_LOW = (1 << 32) - 1
_U128 = Type("uint", 128)
# Added to a float64 below _ROUNDABLE, this leaves the nearest integer in the last bits. Before
# AVX-512, x86 has no other way between vectors of int64 and of float64.
_ROUNDER, _ROUNDABLE = 1.5 * 2**52, 1 << 51


@dataclass(frozen=True, repr=False)
class Digits(Element):
    """A wide integer, Σ digit[i]·2^(32·i). Digits have 64 bits, so adding needs no carries."""

    count: int

    @property
    def parts(self) -> int:
        return self.count


TWO_DIGITS, FOUR_DIGITS = (Digits(f"{count} digits", "integer", I64, count) for count in (2, 4))


@dataclass(frozen=True)
class Parity(Bits):
    """An XOR of ANDs of lowest bits. Only the lowest bit of a total is right."""

    instructions = 1

    def spare_registers(self, target: Target) -> int:
        return 2

    def admit(self, elements: Value, source: Element) -> Value:
        return convert(elements, source, UINT8) & 1 != 0

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] ^ a[0] & b]

    def settle(self, sums: Parts) -> Value:
        folded = sums[0]
        for shift in (16, 8, 4, 2, 1):
            folded ^= folded >> shift
        return folded.to(self.total.scalar)


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class OneLimb(Arithmetic):
    """32-bit residues. A 64-bit chain wraps, and a floating-point one tells how often.

    An item is the residue as a float64 whose low half is replaced by the residue as an int32. The
    integer multiplier reads only that half, and to the other one it is an error of 2^-20.
    """

    chains = 2
    instructions = 2

    @property
    def operand(self) -> Element:
        return INT64

    def reads_in_place(self, source: Element) -> bool:
        return False

    def admit(self, elements: Value, source: Element) -> Value:
        return elements.to(F64).view(I64) & ~_LOW | elements.to(I64) & _LOW

    def start(self, lanes: int) -> Parts:
        return [INT64.fill(0, lanes), FLOAT64.fill(0, lanes)]

    def multiply_add(self, a: Parts, b: Value, sums: Parts) -> Parts:
        return [sums[0] + _low_product(a[0], b), multiply_add(a[0].view(F64), b.view(F64), sums[1])]

    def settle(self, sums: Parts) -> Value:
        return _interleave(*_unwrap(*sums))


@dataclass(frozen=True)
class TwoLimbs(OneLimb):
    """63-bit residues, as two signed 32-bit limbs.

    The chains are low·low, the cross terms and high·high, which wrap, and two of float32 that
    estimate all four products.
    """

    chains = 5
    instructions = 5

    def spare_registers(self, target: Target) -> int:
        return 5 * target.registers // 16  # each vector of B comes in four forms

    def admit(self, elements: Value, source: Element) -> Value:
        return elements + ((elements & 1 << 31) << 1)  # a negative low limb borrows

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


def _nearest_integer(x: Value) -> Value:
    return (x + _ROUNDER).view(I64) - constant(_ROUNDER, F64).view(I64)


def _unwrap(wrapped: Value, estimate: Value) -> tuple[Value, Value]:
    """The two digits of a sum that is known modulo 2^64, and to within 2^62."""
    high = _nearest_integer(estimate * 2.0**-32)
    rest = wrapped - (high << 32)
    return rest & _LOW, high + (rest >> 32)


@dataclass(frozen=True)
class Reduce(Epilogue):
    """Stores totals modulo a number."""

    def parameters(self, modulus: int) -> bytes:
        return b""


@dataclass(frozen=True)
class LowestBit(Reduce):
    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        return convert(sums & 1, total, self.c)


@dataclass(frozen=True)
class ReduceInFloats(Reduce):
    """For totals below 2^51, whose quotient a reciprocal gives to within one."""

    def parameters(self, modulus: int) -> bytes:
        return struct.pack("2d", modulus, 1 / modulus)

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        modulus, reciprocal = (site.parameters.of(F64)[index] for index in (0, 1))
        if total == INT64:
            sums = (sums + constant(_ROUNDER, F64).view(I64)).view(F64) - _ROUNDER
        rest = sums - (sums * reciprocal + _ROUNDER - _ROUNDER) * modulus
        return _nearest_integer(select(rest < 0, rest + modulus, rest))


@dataclass(frozen=True)
class ReduceDigits(Reduce):
    """Multiplies each digit by its weight in Shoup's way, which needs no division."""

    def parameters(self, modulus: int) -> bytes:
        """The modulus, then for each digit: minus its bias, its weight w, and w·2^64 / modulus."""
        weights = [pow(2, 32 * place, modulus) for place in range(FOUR_DIGITS.count)]
        rows = ((-(w << 63) % modulus, w, (w << 64) // modulus) for w in weights)
        return struct.pack("Q", modulus) + b"".join(struct.pack("3Q", *row) for row in rows)

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        words = site.parameters.of(U64)
        modulus = words[0]

        def below_modulus(x: Value) -> Value:
            return minimum(x - modulus, x)  # given less than twice the modulus

        def residue(first: int) -> Value:
            result = constant(0, U64)
            for place in range(total.parts):
                unbias, weight, scaled = (words[1 + 3 * place + index] for index in range(3))
                digit = sums.lane(first + place).to(U64) ^ 1 << 63  # biased, to be unsigned
                quotient = (digit.to(_U128) * scaled.to(_U128) >> 64).to(U64)
                term = below_modulus(digit * weight - quotient * modulus)
                result = below_modulus(result + below_modulus(term + unbias))
            return result

        return gather([residue(first) for first in range(0, sums.type.lanes, total.parts)])


def method_for(modulus: int, k: int, target: Target) -> tuple[Element, Arithmetic, Reduce]:
    """The fastest exact way to sum k ≤ LONGEST_K terms, and the dtype that it takes them in."""
    if modulus == 2:
        return UINT8, Parity(INT32), LowestBit(INT64)
    term = (modulus // 2) ** 2
    if max(k, 1) * term < _ROUNDABLE:
        if target.is_x86 and modulus < 1 << 16:
            pairs = Pairs if Pairs.steps * RUN * term < 1 << 31 else SplitPairs
            return INT16, pairs(INT64), ReduceInFloats(INT64)
        return INT32, Arithmetic(FLOAT64), ReduceInFloats(INT64)
    if modulus <= 1 << 32:
        return INT32, OneLimb(TWO_DIGITS), ReduceDigits(INT64)
    return INT64, TwoLimbs(FOUR_DIGITS), ReduceDigits(INT64)
