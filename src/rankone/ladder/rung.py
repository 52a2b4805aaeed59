"""A rung's file as something to call: `rungs[8](a, b, c)` does c += a @ b."""

import re
from collections.abc import Callable
from ctypes import c_void_p
from functools import cache, cached_property, partial
from importlib import import_module
from itertools import chain
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from rankone.codegen import jit
from rankone.codegen.control import Function, function
from rankone.codegen.module import Body, Module, Observer, writing
from rankone.codegen.targets import Target, chosen_target
from rankone.codegen.values import Int, as_value
from rankone.ladder import library
from rankone.ladder.edges import Array, Binder, Call, Tile, in_whole_tiles
from rankone.ladder.vocabulary import OUT_OF_MEMORY, Doubles, Kernel, Matrix
from rankone.ladder.watch import trace_function

FIRST_LIBRARY_RUNG, TOP_RUNG = 17, 18


class TileError(ValueError):
    """A rung's `TILE` or `tile()` is no tile."""


def _entry(multiply: Kernel) -> Function:
    @function
    def rung(
        m: Int, n: Int, k: Int, a: Doubles, lda: Int, b: Doubles, ldb: Int, c: Doubles, ldc: Int
    ) -> Int:
        trace_function()
        multiply(m, n, k, Matrix(a, lda), Matrix(b, ldb), Matrix(c, ldc))
        return as_value(0)

    return rung


def compile_product(multiply: Kernel, target: Target, observer: Observer | None = None) -> Binder:
    """`multiply` as machine code, for column-major arrays that are whole tiles."""
    native = jit.compile_callable(_entry(multiply), target, observer)

    def bind(a: Array, b: Array, c: Array) -> Call:
        # Each of these pointers keeps its array alive.
        places = [(x.ctypes.data_as(c_void_p), x.strides[1] // x.itemsize) for x in (a, b, c)]
        return partial(native, *c.shape, len(b), *chain(*places))

    native.errcheck = _raise_if_out_of_memory
    return bind


def _raise_if_out_of_memory(status: int, *_: object) -> None:
    if status == OUT_OF_MEMORY:
        raise MemoryError("there is no room for the rung's buffer")


def _operand(name: str, given: ArrayLike, c: Array) -> Array:
    array = np.asarray(given)
    if array.ndim != 2:
        raise ValueError(f"{name} must be a matrix, but its shape is {array.shape}")
    if not np.can_cast(array.dtype, np.float64):
        raise TypeError(f"the ladder multiplies float64, and {name} holds {array.dtype}")
    return array.astype(np.float64, copy=np.may_share_memory(array, c))


def _operands(a: ArrayLike, b: ArrayLike, c: Array) -> tuple[Array, Array]:
    if not isinstance(c, np.ndarray) or c.dtype != np.float64:
        raise TypeError("c is updated in place, so it must be a NumPy array of float64")
    if any(isinstance(x, np.ma.MaskedArray) for x in (a, b, c)):
        raise TypeError("the ladder can't multiply a masked array: fill it first, with `filled`")
    if not c.flags.writeable:
        raise ValueError("c is read-only")
    a, b = _operand("a", a, c), _operand("b", b, c)
    if a.shape[1] != len(b) or c.shape != (len(a), b.shape[1]):
        raise ValueError(f"cannot add {a.shape} @ {b.shape} to {c.shape}")
    return a, b


class Rung:
    """A module with a function `multiply`, and perhaps a `TILE` or a function `tile`."""

    def __init__(self, name: str, load: Callable[[], ModuleType]) -> None:
        self.name, self._load = name, load
        self._binder = cache(self._compile)

    def __repr__(self) -> str:
        return f"<rung {self.name}: {self.title}>"

    def __call__(self, a: ArrayLike, b: ArrayLike, c: Array) -> None:
        """c += a @ b."""
        self.bind(a, b, c)()

    def bind(self, a: ArrayLike, b: ArrayLike, c: Array) -> Call:
        """Check and compile now, and return the call that does the rest."""
        return self._binder(chosen_target())(*_operands(a, b, c), c)

    @cached_property
    def module(self) -> ModuleType:
        return self._load()

    @property
    def title(self) -> str:
        return (self.module.__doc__ or "").strip().partition("\n")[0].removesuffix(".")

    def tile(self, target: Target) -> Tile:
        with writing(Body(Module(target), None)):  # so that `lanes` and `registers` can answer
            given = getattr(self.module, "tile", getattr(self.module, "TILE", (1, 1)))
            sizes = given() if callable(given) else given
        is_sized = isinstance(sizes, tuple | list) and len(sizes) in (2, 3)
        if not is_sized or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise TileError(f"A tile is two or three positive integers, not {sizes!r}.")
        return Tile(*sizes)

    def assembly(self, target: Target) -> str:
        return jit.assembly(_entry(self.module.multiply), target)

    def observed(self, target: Target, observer: Observer) -> Binder:
        """The code for whole tiles, with whatever the observer adds to it."""
        return compile_product(self.module.multiply, target, observer)

    def _compile(self, target: Target) -> Binder:
        whole, tile = compile_product(self.module.multiply, target), self.tile(target)
        return partial(in_whole_tiles, whole, tile)


class LibraryRung(Rung):
    """A module whose `run` calls the library. What can be inspected is the library's main tile."""

    def tile(self, target: Target) -> Tile:
        return library.tile(target)

    def assembly(self, target: Target) -> str:
        return library.assembly(target)

    def observed(self, target: Target, observer: Observer) -> Binder:
        return compile_product(library.multiply_one_tile, target, observer)

    def _compile(self, target: Target) -> Binder:
        return lambda a, b, c: partial(self.module.run, a, b, c)


def _built_in(number: int) -> Rung:
    kind = Rung if number < FIRST_LIBRARY_RUNG else LibraryRung
    return kind(str(number), lambda: import_module(f"rankone.ladder.steps.optim{number}"))


rungs = tuple(map(_built_in, range(TOP_RUNG + 1)))


def rung_number(text: str) -> int:
    """The number in "5" or "optim5"."""
    match = re.fullmatch(r"(?:optim|rung)?\s*([0-9]{1,9})", text.strip().lower())
    if not match or int(match[1]) > TOP_RUNG:
        raise ValueError(f"no rung {text!r}: they run from 0 to {TOP_RUNG}, as in 5 or optim5")
    return int(match[1])
