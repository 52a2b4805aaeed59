"""The words that rungs are written in. Unlike those of `rankone.codegen`, they expect mistakes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from inspect import Parameter, Signature, getclosurevars, isfunction
from typing import Annotated, Any

from rankone.codegen import control
from rankone.codegen.control import Function, leave, subroutine
from rankone.codegen.memory import Pointer
from rankone.codegen.module import body, current_target
from rankone.codegen.types import ADDRESS, F64, I64
from rankone.codegen.values import Int, Operand, Value, as_value, call, minimum
from rankone.ladder.watch import leaves, notes, trace_function, watched_block, watched_loop

Doubles = Annotated[Pointer, F64]
Kernel = Callable[..., object]

OUT_OF_MEMORY = 1
ELEMENTS = (
    "Write `a[i, j]` for an element, `a.at(i, j)` for the submatrix from there, and "
    "`a.address(i, j).load(w)` for a vector."
)


class Mistake(TypeError):
    """A misuse of the vocabulary. Its message says what to write instead."""


def _require_integers(what: str, *given: object) -> None:
    for each in given:
        if not (each.type == I64 if isinstance(each, Value) else isinstance(each, int)):
            raise Mistake(f"{what} must be an `Int` or an `int`. Divide integers with `//`.")


def _two_indices(index: object) -> tuple[Operand, Operand]:
    if not isinstance(index, tuple) or len(index) != 2 or slice in map(type, index):
        raise Mistake(f"A `Matrix` takes two indices in one `[]`, and no slices. {ELEMENTS}")
    return index


@dataclass(frozen=True)
class Matrix:
    """A column-major matrix: element (i, j) lies i + j·ld places after the first."""

    start: Pointer
    ld: Operand

    def __post_init__(self) -> None:
        if not isinstance(self.start, Pointer):
            raise Mistake("A `Matrix` starts at a pointer: write `Matrix(a.address(i, j), ld)`.")

    def address(self, i: Operand, j: Operand) -> Pointer:
        _require_integers("An index", i, j)
        return self.start + (i + j * self.ld)

    def at(self, i: Operand, j: Operand) -> "Matrix":
        """The submatrix whose top left element is (i, j)."""
        return Matrix(self.address(i, j), self.ld)

    def __getitem__(self, index: tuple[Operand, Operand]) -> Value:
        return self.address(*_two_indices(index)).load()

    def __setitem__(self, index: tuple[Operand, Operand], value: Operand) -> None:
        self.address(*_two_indices(index)).store(as_value(value, F64))


def lanes() -> int:
    """How many doubles the widest vector register holds."""
    return current_target().vector_bytes // F64.size


def registers() -> int:
    """How many vector registers there are."""
    return current_target().registers


def loop(
    start: Operand, stop: Operand | None = None, step: Operand = 1, *, unroll: int = 1
) -> Iterator[Int]:
    """A run-time `range`. A step that is known only at run time must be positive.

    With `unroll`, a trip makes that many steps, and a second loop makes those left over.
    """
    if stop is None:
        start, stop = 0, start
    _require_integers("A loop's start, stop or step", start, stop, step)
    if not isinstance(unroll, int) or unroll < 1:
        raise Mistake("`unroll` must be a positive Python integer, as in `loop(k, unroll=4)`.")
    notes.unrollings.add(unroll)
    if isinstance(step, Value) or step > 0:
        return watched_loop("loop", control.loop(start, stop, step, unroll=unroll))
    if step == 0:
        raise Mistake("A loop whose step is 0 would never end. Write `loop(start, stop, 1)`.")
    mirrored = control.loop(-start, -stop, -step, unroll=unroll)
    return watched_loop("loop", (-index for index in mirrored))


def blocks(total: Int, size: Operand) -> Iterator[tuple[Int, Int]]:
    """Loop over the start and length of each block. The last may be short."""
    _require_integers("The total or size of `blocks`", total, size)
    if isinstance(size, int) and size < 1:
        raise Mistake("A block's size must be positive, as in `blocks(k, 256)`.")
    starts = control.loop(0, total, size)
    return watched_loop("blocks", ((start, minimum(size, total - start)) for start in starts))


def when(condition: Operand) -> AbstractContextManager[None]:
    """Run the block only if the condition holds."""
    return watched_block("when", control.when(condition))


def otherwise() -> AbstractContextManager[None]:
    """The other branch of the `when` just before."""
    return watched_block("otherwise", control.otherwise())


def buffer(count: Operand) -> AbstractContextManager[Pointer]:
    """Room for `count` doubles until the block ends. Use it in `multiply`, not in a routine."""
    _require_integers("A buffer's count", count)
    if body().returns is None:  # so it couldn't say that memory has run out
        raise Mistake("A routine can't hold a `buffer`. Open it in `multiply`, and pass it in.")
    return watched_block("buffer", _allocated(count))


@contextmanager
def _allocated(count: Operand) -> Iterator[Pointer]:
    memory = Pointer(call("malloc", ADDRESS, count * F64.size), F64)
    with control.when(memory.number == 0):
        leave(OUT_OF_MEMORY)
    yield memory
    call("free", None, memory)


def _parts(argument: Matrix | Operand) -> list[Value]:
    if not isinstance(argument, Matrix | Value | int | float):
        raise Mistake(
            f"A routine takes numbers, pointers and matrices, not a {type(argument).__name__}. "
            "Pass them one by one, or remove `@routine`."
        )
    parts = [argument.start, argument.ld] if isinstance(argument, Matrix) else [argument]
    return [as_value(part) for part in parts]


def _annotation(part: Value) -> Any:
    if isinstance(part, Pointer):
        return Annotated[Pointer, part.element]
    return Annotated[Value, part.type]


def _require_no_outer_values(write: Kernel, constants: tuple[object, ...]) -> None:
    """In another function, a value's name in the IR would stand for something else."""
    outer = getclosurevars(write).nonlocals if isfunction(write) else {}
    for name, thing in [*outer.items(), *(("constants", each) for each in constants)]:
        if any(isinstance(leaf, Value) and "%" in leaf.name for leaf in leaves(thing)):
            raise Mistake(
                f"The routine `{write.__name__}` can't see the run-time value in `{name}`, which "
                "belongs to its caller. Pass it as an argument, or remove `@routine`."
            )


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
            trace_function()
            _require_no_outer_values(write, constants)
            if write(*arguments, *constants) is not None:
                raise Mistake(
                    f"The routine `{write.__name__}` can't return a value. Have it store its "
                    "result, as in `c[0, 0] += s`, or remove `@routine`."
                )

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
