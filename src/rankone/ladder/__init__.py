"""Every step from the triple loop to the library, and the words that a step is written in."""

from rankone.codegen.memory import Cursor, Pointer
from rankone.codegen.types import F64
from rankone.codegen.values import Int, Value, Variable, constant, maximum, minimum, multiply_add
from rankone.ladder.rung import rungs
from rankone.ladder.vocabulary import (
    Kernel,
    Matrix,
    blocks,
    buffer,
    lanes,
    loop,
    otherwise,
    registers,
    routine,
    when,
)

__all__ = [
    "F64",
    "Cursor",
    "Int",
    "Kernel",
    "Matrix",
    "Pointer",
    "Value",
    "Variable",
    "blocks",
    "buffer",
    "constant",
    "lanes",
    "loop",
    "maximum",
    "minimum",
    "multiply_add",
    "otherwise",
    "registers",
    "routine",
    "rungs",
    "when",
]
