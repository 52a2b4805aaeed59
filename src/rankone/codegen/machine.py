"""Instructions that portable IR can't ask for."""

from typing import TypeVar

from rankone.codegen.control import when
from rankone.codegen.memory import Cursor, Pointer, first_lanes, stack
from rankone.codegen.module import assign, current_target, emit
from rankone.codegen.types import I8, I16, I32, I64, U8, U16
from rankone.codegen.values import Value, Variable, as_value, call, constant, intrinsic, select

Word = TypeVar("Word", bound=Value)

# NumPy's numbers for floating-point errors, and the bit of each in x86's MXCSR and Arm's FPSR.
DIVIDE_BY_ZERO, OVERFLOW, UNDERFLOW, INVALID = 1, 2, 4, 8
_X86_FLAGS = {DIVIDE_BY_ZERO: 4, OVERFLOW: 8, UNDERFLOW: 16, INVALID: 1}
_ARM_FLAGS = {DIVIDE_BY_ZERO: 2, OVERFLOW: 4, UNDERFLOW: 8, INVALID: 1}
_X86_DEFAULT = 0x1F80  # round to nearest, subnormals on, no traps, no flags
_X86_HARMLESS = 0x22  # the inexact and denormal flags, which nobody reports


def pause() -> None:
    """Idle for some tens of cycles, in a loop that waits for another thread."""
    if current_target().is_x86:
        call("llvm.x86.sse2.pause", None)
    else:
        call("llvm.aarch64.isb", None, constant(15, I32))  # `yield` takes no time on most cores


def keep_lanes(value: Value) -> Value:
    """Have LLVM compute every lane as written, though some are never used.

    It would otherwise fill spare lanes as it likes, and they could raise floating-point flags.
    """
    return intrinsic("arithmetic.fence", value) if value.type.is_float else value


def opaque(value: Word) -> Word:
    """The same integer or address, with its origin hidden from LLVM. It costs no instruction.

    LLVM would otherwise reach each row of a tile by one more addition to a single pointer.
    """
    return value.like(assign(f'call {value.type.ir} asm sideeffect "", "=r,0"({value.typed})'))


def store_first(count: Value, vectors: list[tuple[Pointer, Value]]) -> None:
    """Store the first `count` lanes of each vector at its address."""
    type = vectors[0][1].type
    if type.lanes > 1 and type.bits >= 32 and "avx512f" in current_target().features:
        for address, vector in vectors:
            name, mask = f"llvm.masked.store.{type.suffix}.p0", first_lanes(count, type)
            call(name, None, vector, address, constant(1, I32), mask)
        return
    # By the bits of the count: AVX2's masked store takes tens of cycles on AMD's cores.
    rest = [(Cursor(address.of(type.scalar)), Variable(vector)) for address, vector in vectors]
    for power in reversed(range(type.lanes.bit_length())):
        width = 1 << power
        with when(count & width != 0):
            for address, vector in rest:
                address.store(vector.pick(range(width)))
                address.advance(width)
                vector.set(
                    vector.pick(width + lane % width for lane in range(type.lanes))
                    if width < type.lanes
                    else vector
                )


def _read(register: str) -> Value:
    if register == "mxcsr":
        word = stack(4).of(I32)
        call("llvm.x86.sse.stmxcsr", None, word)
        return word.load().to(I64)
    return Value(I64, assign(f'call i64 asm sideeffect "mrs $0, {register}", "=r,~{{memory}}"()'))


def _write(register: str, value: Value | int) -> None:
    bits = as_value(value, I64)
    if register == "mxcsr":
        word = stack(4).of(I32)
        word.store(bits.to(I32))
        call("llvm.x86.sse.ldmxcsr", None, word)
    else:
        emit(f'call void asm sideeffect "msr {register}, $0", "r,~{{memory}}"({bits.typed})')


def _status() -> tuple[str, dict[int, int]]:
    return ("mxcsr", _X86_FLAGS) if current_target().is_x86 else ("fpsr", _ARM_FLAGS)


def _translate(bits: Value, table: dict[int, int]) -> Value:
    return sum((select(bits & old != 0, new, 0) for old, new in table.items()), constant(0, I64))


class FloatMode:
    """Switches this thread to round-to-nearest with subnormals and no flags, until `restore`.

    Writing these registers is slow, so each is written only if it has to change.
    """

    def __init__(self) -> None:
        # For each register: the bits that matter, and what they should be.
        self.wanted = (
            {"mxcsr": (~_X86_HARMLESS, _X86_DEFAULT)}
            if current_target().is_x86
            else {"fpcr": (-1, 0), "fpsr": (sum(_ARM_FLAGS.values()), 0)}
        )
        self.saved = {register: _read(register) for register in self.wanted}
        for register, (mask, default) in self.wanted.items():
            with when(self.saved[register] & mask != default):
                _write(register, default)

    def restore(self) -> Value:
        """Put the old mode and flags back. Returns the errors raised since, in NumPy's numbers."""
        now = {register: _read(register) for register in self.wanted}
        for register, (mask, _) in self.wanted.items():
            with when((now[register] ^ self.saved[register]) & mask != 0):
                _write(register, self.saved[register])
        register, flags = _status()
        return _translate(now[register], {bit: error for error, bit in flags.items()})


def raise_flags(errors: Value) -> None:
    """Set this thread's flags for these errors, where NumPy will look for them."""
    register, flags = _status()
    _write(register, _read(register) | _translate(errors, flags))


def add_pair_products(sums: Value, a: Value, b: Value) -> Value:
    """Add to each 32-bit lane the two products of its signed 16-bit halves. For x86."""
    bits = sums.type.size * 8
    if {"avxvnni", "avx512vnni"} & set(current_target().features):
        return call(f"llvm.x86.avx512.vpdpwssd.{bits}", sums.type, sums, a, b)
    name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
    return sums + call(f"llvm.x86.{name}", sums.type, a.view(I16), b.view(I16))


def add_quad_products(sums: Value, a: Value, b: Value) -> Value:
    """Add to each 32-bit lane the four products of its signed bytes. For Arm's `dotprod`."""
    return call("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, a.view(I8), b.view(I8))


def add_bit_counts(sums: Value, bits: Value) -> Value:
    """Count each 32-bit lane's set bits into its two 16-bit halves, shared between them somehow."""
    target = current_target()
    if "avx512vpopcntdq" in target.features:
        return sums + intrinsic("ctpop", bits)
    counts = intrinsic("ctpop", bits.view(U16))
    if "avx2" in target.features and bits.type.size == 32:  # LLVM adds the bytes in three steps
        bytewise = intrinsic("ctpop", bits.view(U8))
        counts = call(
            "llvm.x86.avx2.pmadd.ub.sw", counts.type, bytewise, constant(1, bytewise.type)
        )
    return (sums.view(U16) + counts).view(sums.type.scalar)
