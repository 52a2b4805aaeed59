"""The words that rungs use besides those of `rankone.codegen`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from inspect import Parameter, Signature
from typing import Annotated, Any

from rankone.codegen import (
    ADDRESS,
    F64,
    Function,
    Int,
    Operand,
    Pointer,
    Value,
    as_value,
    call,
    current_target,
    leave,
    loop,
    minimum,
    subroutine,
    when,
)

Doubles = Annotated[Pointer, F64]
Kernel = Callable[..., None]

OUT_OF_MEMORY = 1


@dataclass(frozen=True)
class Matrix:
    """A column-major matrix: element (i, j) lies i + j·ld places after the first."""

    start: Pointer
    ld: Operand

    def address(self, i: Operand, j: Operand) -> Pointer:
        return self.start + (i + j * self.ld)

    def at(self, i: Operand, j: Operand) -> "Matrix":
        """The submatrix whose top left element is (i, j)."""
        return Matrix(self.address(i, j), self.ld)

    def __getitem__(self, index: tuple[Operand, Operand]) -> Value:
        return self.address(*index).load()

    def __setitem__(self, index: tuple[Operand, Operand], value: Operand) -> None:
        self.address(*index).store(as_value(value, F64))


def lanes() -> int:
    """How many doubles the widest vector register holds."""
    return current_target().vector_bytes // F64.size


def registers() -> int:
    """How many vector registers there are."""
    return current_target().registers


def blocks(total: Int, size: int) -> Iterator[tuple[Int, Int]]:
    """Loop over the start and length of each block. The last may be short."""
    for start in loop(0, total, size):
        yield start, minimum(size, total - start)


@contextmanager
def buffer(count: Operand) -> Iterator[Pointer]:
    """Room for `count` doubles until the block ends. Use it in `multiply`, not in a routine."""
    memory = Pointer(call("malloc", ADDRESS, count * F64.size), F64)
    with when(memory.number == 0):
        leave(OUT_OF_MEMORY)
    yield memory
    call("free", None, memory)


def _parts(argument: Matrix | Operand) -> list[Value]:
    parts = [argument.start, argument.ld] if isinstance(argument, Matrix) else [argument]
    return [as_value(part) for part in parts]


def _annotation(part: Value) -> Any:
    if isinstance(part, Pointer):
        return Annotated[Pointer, part.element]
    return Annotated[Value, part.type]


def routine(write: Kernel, *constants: object) -> Kernel:
    """Make this a function of its own in the machine code, with its own use of the registers.

    `constants` are passed to it, as they are, after the arguments of each call.
    """

    @cache
    def compiled(are_matrices: tuple[bool, ...], annotations: tuple[Any, ...]) -> Function:
        def flat(*parts: Any) -> None:
            rest = iter(parts)
            arguments = [
                Matrix(next(rest), next(rest)) if is_matrix else next(rest)
                for is_matrix in are_matrices
            ]
            write(*arguments, *constants)

        parameters = [
            Parameter(f"p{index}", Parameter.POSITIONAL_ONLY, annotation=annotation)
            for index, annotation in enumerate(annotations)
        ]
        vars(flat)["__signature__"], flat.__name__ = Signature(parameters), write.__name__
        return subroutine(flat)

    @wraps(write)
    def call_it(*arguments: Matrix | Operand) -> None:
        parts = [part for argument in arguments for part in _parts(argument)]
        are_matrices = tuple(isinstance(argument, Matrix) for argument in arguments)
        compiled(are_matrices, tuple(map(_annotation, parts)))(*parts)

    return call_it
