"""The epilogues that reduce sums of residues, and the choice of an exact method for a modulus.

No kernel knows the modulus: it reaches the epilogue as a parameter.
"""

import struct
from dataclasses import dataclass

from rankone.codegen.control import when
from rankone.codegen.targets import Target
from rankone.codegen.types import F64, I64, U64, Type
from rankone.codegen.values import Value, Variable, any_lane, constant, gather, minimum, select
from rankone.kernels.epilogues.epilogue import Epilogue, Site
from rankone.kernels.numbers.arithmetic import RUN, Arithmetic
from rankone.kernels.numbers.elements import FLOAT64, INT16, INT32, INT64, UINT8, Element, convert
from rankone.kernels.numbers.integers import Pairs
from rankone.kernels.numbers.modular import (
    FOUR_DIGITS,
    ROUNDER,
    TWO_DIGITS,
    OneLimb,
    Parity,
    SplitPairs,
    TwoLimbs,
    nearest_integer,
)

_U128 = Type("uint", 128)
_ROUNDABLE = 1 << 51  # the size up to which ROUNDER works


class Reduce(Epilogue):
    """Stores totals modulo a number."""

    located = False

    def parameters(self, modulus: int) -> bytes:
        return b""


class LowestBit(Reduce):
    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        return convert(sums & 1, total, self.c)


class ReduceInFloats(Reduce):
    """For totals below 2^51, whose quotient a reciprocal gives to within one."""

    def parameters(self, modulus: int) -> bytes:
        return struct.pack("2d", modulus, 1 / modulus)

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        modulus, reciprocal = (site.parameters.of(F64)[index] for index in (0, 1))
        if total == INT64:
            sums = (sums + constant(ROUNDER, F64).view(I64)).view(F64) - ROUNDER
        rest = sums - (sums * reciprocal + ROUNDER - ROUNDER) * modulus
        return nearest_integer(select(rest < 0, rest + modulus, rest))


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


@dataclass(frozen=True)
class Centre(Epilogue):
    """Makes 64-bit integers into residues centred on zero. The parameter is the modulus."""

    signed: bool

    located = False

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        modulus, residues = site.parameters.of(I64)[0], Variable(sums)
        # Read as unsigned, a negative number is too large, so one test checks both ends.
        with when(any_lane(sums.to(U64) >= modulus.to(U64))):
            rest = sums % modulus if self.signed else (sums.to(U64) % modulus.to(U64)).to(I64)
            residues.set(select(rest < 0, rest + modulus, rest))
        centred = select(residues > (modulus - 1) >> 1, residues - modulus, residues)
        return convert(centred, total, self.c)


def method_for(modulus: int, k: int, target: Target) -> tuple[Element, Arithmetic, Reduce]:
    """The fastest exact way to sum k ≤ LONGEST_K terms, and the dtype that it takes them in."""
    if modulus == 2:
        return UINT8, Parity(INT32), LowestBit(INT64)
    term = (modulus // 2) ** 2
    if max(k, 1) * term < _ROUNDABLE:
        if target.is_x86 and modulus < 1 << 16:
            pairs = Pairs if Pairs.b_format.steps * RUN * term < 1 << 31 else SplitPairs
            return INT16, pairs(INT64), ReduceInFloats(INT64)
        return INT32, Arithmetic(FLOAT64), ReduceInFloats(INT64)
    if modulus <= 1 << 32:
        return INT32, OneLimb(TWO_DIGITS), ReduceDigits(INT64)
    return INT64, TwoLimbs(FOUR_DIGITS), ReduceDigits(INT64)
