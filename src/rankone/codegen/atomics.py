"""Sequentially consistent operations on 64-bit words that threads share."""

from rankone.codegen.memory import Pointer
from rankone.codegen.module import assign
from rankone.codegen.types import BOOL
from rankone.codegen.values import Operand, Value, as_value


def read(word: Pointer) -> Value:
    return Value(
        word.element, assign(f"load atomic {word.element.ir}, {word.typed} seq_cst, align 8")
    )


def _update(operation: str, word: Pointer, operand: Operand) -> Value:
    value = as_value(operand)
    return Value(value.type, assign(f"atomicrmw {operation} {word.typed}, {value.typed} seq_cst"))


def exchange(word: Pointer, new: Operand) -> Value:
    """Store `new` and return what was there."""
    return _update("xchg", word, new)


def fetch_add(word: Pointer, amount: Operand) -> Value:
    """Add and return what was there."""
    return _update("add", word, amount)


def set_bits(word: Pointer, bits: Operand) -> None:
    _update("or", word, bits)


def replace(word: Pointer, old: Operand, new: Operand) -> Value:
    """Store `new` if the word holds `old`, and say whether it did."""
    x, y = as_value(old), as_value(new)
    outcome = assign(f"cmpxchg {word.typed}, {x.typed}, {y.typed} seq_cst seq_cst")
    return Value(BOOL, assign(f"extractvalue {{{x.type.ir}, i1}} {outcome}, 1"))
