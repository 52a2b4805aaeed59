"""The machine types that generated code computes with."""

import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal


@dataclass(frozen=True)
class Type:
    """A scalar, or a vector of `lanes` scalars."""

    kind: Literal["int", "uint", "float", "pointer"]
    bits: int
    lanes: int = 1

    def vector(self, lanes: int) -> "Type":
        """The same kind of number, `lanes` at a time."""
        return replace(self, lanes=lanes)

    @property
    def scalar(self) -> "Type":
        return self.vector(1)

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return self.bits * self.lanes // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def ir(self) -> str:
        if self.lanes > 1:
            return f"<{self.lanes} x {self.scalar.ir}>"
        if self.is_float:
            return {16: "half", 32: "float", 64: "double"}[self.bits]
        return "ptr" if self.kind == "pointer" else f"i{self.bits}"

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        scalar = f"{'f' if self.is_float else 'i'}{self.bits}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def literal(self, number: float) -> str:
        """One lane's constant as IR spells it."""
        if self.kind == "pointer":
            return {0: "null"}[int(number)]
        if self.is_float:
            if self.bits == 32:  # IR writes a float as the double that equals it
                (number,) = struct.unpack("f", struct.pack("f", number))
            return f"0x{struct.pack('>d', number).hex()}"
        if not isinstance(number, int):
            raise TypeError(f"{number!r} is not an integer, which {self.ir} needs")
        half = 1 << (self.bits - 1)
        return str((number + half) % (2 * half) - half)


BOOL = Type("uint", 1)
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
ADDRESS = Type("pointer", 64)
HUGE = 1 << 62  # above any size, stride or time, and yet far enough from overflow to add to
