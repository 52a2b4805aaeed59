"""The number types that arrays hold, and the conversions between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rankone.codegen.machine import keep_lanes
from rankone.codegen.memory import Pointer
from rankone.codegen.module import current_target
from rankone.codegen.types import F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Type
from rankone.codegen.values import Operand, Value, constant, gather, maximum, select


@dataclass(frozen=True, repr=False)
class Element:
    """A dtype. A vector of n elements has n·parts lanes of `scalar`."""

    name: str
    kind: Literal["bool", "integer", "real", "complex"]
    scalar: Type  # the 16-bit floats are carried as their bits

    def __repr__(self) -> str:
        return self.name

    @property
    def parts(self) -> int:
        return 2 if self.kind == "complex" else 1

    @property
    def size(self) -> int:
        return self.scalar.size * self.parts

    def holds_same_bits(self, other: "Element") -> bool:
        """Whether converting to `other` changes nothing. A sign makes no odds to wrapping sums."""
        return self == other or (self.kind == other.kind == "integer" and self.size == other.size)

    def fill(self, number: float, count: int) -> Value:
        return constant(number, self.scalar.vector(count * self.parts))

    def load(self, address: Pointer, count: int = 1) -> Value:
        return address.of(self.scalar).load(count * self.parts)

    def load_first(self, address: Pointer, present: Value, count: int) -> Value:
        """`present` elements, then zeros up to `count`."""
        return address.of(self.scalar).load_first(present * self.parts, count * self.parts)

    def gather(self, address: Pointer, offsets: Sequence[Operand]) -> Value:
        places = [(address + offset).of(self.scalar) for offset in offsets]
        return gather([place[part] for place in places for part in range(self.parts)])

    def pick(self, vector: Value, indices: Sequence[int], other: Value | None = None) -> Value:
        """As `Value.pick`, but counting whole elements."""
        lanes = [index * self.parts + part for index in indices for part in range(self.parts)]
        return vector.pick(lanes, other)


BOOLEAN = Element("bool", "bool", U8)
INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64 = _INTEGERS = [
    Element(f"{type.kind}{type.bits}", "integer", type)
    for type in (I8, I16, I32, I64, U8, U16, U32, U64)
]
FLOAT16, BFLOAT16 = Element("float16", "real", U16), Element("bfloat16", "real", U16)
FLOAT32, FLOAT64 = Element("float32", "real", F32), Element("float64", "real", F64)
COMPLEX64, COMPLEX128 = Element("complex64", "complex", F32), Element("complex128", "complex", F64)
NOTHING = Element("nothing", "integer", Type("uint", 0))  # the C of a product that stores none
HALVES = (FLOAT16, BFLOAT16)
ELEMENTS = {
    element.name: element
    for element in (BOOLEAN, *_INTEGERS, *HALVES, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)
}


def convert(value: Value, source: Element, to: Element) -> Value:
    """Cast as NumPy does, rounding once. No imaginary part is ever dropped."""
    if source == to and to != BOOLEAN:
        return value
    if source in HALVES:
        return convert(_widen_half(value, source), FLOAT32, to)
    if BOOLEAN in (source, to):  # any byte but 0 is true
        value = value != 0
    if to in HALVES:
        return _narrow_to_half(_odd_float32(value), to)
    value = value.to(to.scalar)
    if to.parts > source.parts:
        count = value.type.lanes
        lanes = [lane for real in range(count) for lane in (real, count)]
        return value.pick(lanes, constant(0, value.type))
    return value


def _converts_float16() -> bool:
    return current_target().is_arm or "f16c" in current_target().features


def _filled(value: Value) -> Value:
    """Repeated to four lanes. x86 converts no fewer, and stale ones could raise a flag."""
    return value.pick(lane % value.type.lanes for lane in range(max(4, value.type.lanes)))


_EXPONENT_GAP = 2.0**112  # between the biases of float32 and float16


def _widen_half(bits: Value, half: Element) -> Value:
    if half == BFLOAT16:
        return (bits.to(U32) << 16).view(F32)
    if _converts_float16():
        return keep_lanes(_filled(bits).view(F16).to(F32)).pick(range(bits.type.lanes))
    magnitude = (bits & 0x7FFF).to(U32) << 13
    scaled = (magnitude.view(F32) * _EXPONENT_GAP).view(U32)  # right for subnormals too
    special = magnitude >= 0x7C00 << 13
    return (select(special, magnitude | 0x7F800000, scaled) | (bits & 0x8000).to(U32) << 16).view(
        F32
    )


def _odd_float32(value: Value) -> Value:
    """To float32, with an inexact result made odd, so that rounding it again is harmless."""
    if value.type.scalar == F32:
        return value
    exact = value.to(F64)
    near = exact.to(F32)
    exact_bits, near_bits = (x.view(U64) << 1 for x in (exact, near.to(F64)))
    toward_zero = near.view(U32) - (near_bits > exact_bits).to(U32)
    return (toward_zero | (near_bits != exact_bits).to(U32)).view(F32)


def _narrow_to_half(value: Value, half: Element) -> Value:
    if half == FLOAT16 and _converts_float16():
        return keep_lanes(_filled(value)).to(F16).view(U16).pick(range(value.type.lanes))
    bits = value.view(U32)
    magnitude, factor = bits & 0x7FFFFFFF, constant(0, value.type)
    if half == BFLOAT16:
        infinity, rounded = 0x7F80, (magnitude + 0x7FFF + (magnitude >> 16 & 1)) >> 16
    else:
        # Adding a power of two 13 places above the value has the adder round it to 11 bits.
        # Anything from 2^16 up is infinite, and below 2^-14 the spacing stays 2^-24.
        capped = select(magnitude < 0x47800000, magnitude, 0x47800000)
        power = maximum(capped & 0x7F800000, 0x38800000) + (13 << 23)
        shifted = capped.view(F32) + power.view(F32)
        steps, exact = shifted.view(U32) - power, (shifted - power.view(F32)).view(U32) == capped
        factor = select(~exact & (magnitude < 0x38800000), 2.0**-126, factor)
        infinity, rounded = 0x7C00, steps + ((power >> 13) - (126 << 10))
    # Integer rounding raises no flag, so a real multiplication is made to overflow or underflow.
    overflows = (rounded == infinity) & (magnitude < 0x7F800000)
    factor = keep_lanes(select(overflows, 2.0**127, factor))
    rounded = select((factor * factor).view(U32) != 0, infinity, rounded)
    rounded = select(magnitude > 0x7F800000, 0x7FFF, rounded)
    return (rounded | bits >> 16 & 0x8000).to(U16)
