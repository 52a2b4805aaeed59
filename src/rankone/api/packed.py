"""`pack`: a right-hand matrix, laid out once as the tile reads it."""

import ctypes
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes
from rankone.api.dtypes import Choice
from rankone.api.operands import Array, DType, as_array, product_shape
from rankone.api.passes import copied
from rankone.codegen import CACHE_LINE, Target, jit
from rankone.kernels.arithmetic import Arithmetic
from rankone.kernels.catalogue import Recipe
from rankone.kernels.matrix import Matrix
from rankone.kernels.packing import pack_function
from rankone.kernels.tile import main_tile
from rankone.locks import imported
from rankone.runtime import routes
from rankone.runtime.entry import native_multiply

_PIECE = 32 << 20  # bytes packed by one native call, after which Python sees Ctrl-C
_Packer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


class Layout(NamedTuple):
    """Panels of `nr` columns of an arithmetic's items, each holding all of k."""

    target: Target
    arithmetic: Arithmetic
    nr: int

    @classmethod
    def of(cls, recipe: Recipe) -> "Layout":
        stored = Arithmetic(recipe.b) if recipe.b_unconverted else recipe.arithmetic
        return cls(recipe.target, stored, main_tile(recipe.arithmetic, recipe.target).columns)

    def pack(self, b: Array) -> Array:
        """The panels, as an array whose strides lead to any panel's corner and down its rows."""
        (k, n), size, steps = b.shape, self.arithmetic.item.size, self.arithmetic.steps
        column = -(-k // steps) * size
        # One panel's room for the padding, and one to keep the far corner of the view in bounds.
        memory = np.empty((n + 2 * self.nr) * column + 2 * CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        source = dtypes.required_element("pack", b.dtype)
        code = _Packer(jit.load(self.target, pack_function, self.arithmetic, source, self.nr))
        width = self.nr * (1 + _PIECE // (self.nr * max(column, 1)))
        for j in range(0, n, width):
            piece = Matrix.layout(b.ctypes.data + j * b.strides[1], *b.strides)
            code(ctypes.byref(piece), k, min(width, n - j), memory.ctypes.data + start + j * column)
        return np.ndarray((k, n), b.dtype, memory, start, (self.nr * size // steps, column))

    def unpack(self, panels: Array) -> Array:
        """The matrix again, if its elements are the items."""
        (k, n), (row, column), nr = panels.shape, panels.strides, self.nr
        shape, strides = (k, -(-n // nr), nr), (row, nr * column, panels.itemsize)
        memory: Any = panels.base
        padded = np.ndarray(shape, panels.dtype, memory, -memory.ctypes.data % CACHE_LINE, strides)
        return copied(copied(padded, order="C").reshape(k, shape[1] * nr)[:, :n], order="C")


@cache
def packed_choice(choice: Choice) -> Choice:
    """The kernels for the same product when its right operand is `Packed.panels`."""
    recipe = replace(choice.recipe, arithmetics=choice.recipe.arithmetics[:1], b_packed=True)
    return Choice(choice.dtype, recipe, routes.open_table(recipe))


class Packed:
    """An immutable (k, n) matrix that is ready to be multiplied from the left. See `pack`."""

    ndim = 2

    def __init__(self, b: ArrayLike) -> None:
        matrix = as_array(b, "pack: b")
        if matrix.ndim != 2:
            raise ValueError(f"pack takes a matrix of shape (k, n), not one of {matrix.shape}")
        element = dtypes.required_element("pack", matrix.dtype)
        choice = packed_choice(dtypes.required("pack", matrix.dtype, matrix.dtype))
        self._layout = Layout.of(choice.recipe)
        self._own = self._layout.pack(matrix)
        # Where packing converts the elements, only a copy can give them back.
        self._copy = None if self._layout.arithmetic.item == element else copied(matrix, order="C")
        self._layouts = {self._layout: self._own}
        self._routes: dict[DType | tuple[DType, DType], tuple[Array, Choice]] = {}
        self._rounded: dict[DType, Packed] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._own.shape

    @property
    def dtype(self) -> DType:
        return self._own.dtype

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        held: list[Any] = [self._copy, *(panels.base for panels in list(self._layouts.values()))]
        return sum(x.nbytes for x in [*held, *self._rounded.values()] if x is not None)

    def panels(self, left: DType, wanted: DTypeLike | None = None) -> tuple[Array, Choice]:
        """For rankone's own use: the driver's right operand, and the kernels that can read it."""
        key = left if wanted is None else (left, np.dtype(wanted))
        if not (route := self._routes.get(key)):
            choice = packed_choice(dtypes.required("a packed product", left, self.dtype, wanted))
            layout = Layout.of(choice.recipe)
            # Threads that race here make equal panels, and one set is kept.
            if layout not in self._layouts:
                self._layouts.setdefault(layout, layout.pack(self.__array__()))
            route = self._routes[key] = self._layouts[layout], choice
        return route

    def rounded(self, dtype: DType) -> "Packed":
        """For rankone's own use: the matrix as PyTorch's promotion rounds it, packed once."""
        if dtype not in self._rounded:
            self._rounded[dtype] = Packed(copied(self.__array__(), dtype))
        return self._rounded[dtype]

    def known_product(self, a: Any) -> Any:
        """For rankone's own use: a @ self, or None unless a is an array of a dtype seen before."""
        route = self._routes.get(a.dtype) if type(a) is np.ndarray else None
        return route and multiply("matmul", route[1].table, a, route[0], route[1].dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a packed matrix can't be made an array without a copy")
        matrix = self._layout.unpack(self._own) if self._copy is None else copied(self._copy)
        return np.asarray(matrix, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # Stored pickles name rankone.api.packed.pack, so that name must stay for good.
        return pack, (self.__array__(),)

    def __repr__(self) -> str:
        return f"Packed(shape={self.shape}, dtype={self.dtype})"

    def __rmatmul__(self, a: Any) -> Any:
        return self.__array_ufunc__(np.matmul, "__call__", a, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if ufunc is not np.matmul or isinstance(inputs[0], Packed) or inputs[-1] is not self:
            raise TypeError(
                "a packed matrix can only be the right operand of a matrix product; "
                "numpy.asarray gives the plain one"
            )
        if not keywords and (result := self.known_product(inputs[0])) is not None:
            return result
        return imported("rankone.api.matmul").matmul(*inputs, **keywords)


def pack(b: ArrayLike | Packed) -> Packed:
    """Lay out a (k, n) matrix once, for use as the right operand of many products.

    `a @ packed`, `matmul`, `gemm` and `dense` take the result, and a row of their output has the
    same bits at every batch size. It is a snapshot that threads can share, and it pickles as the
    plain matrix. float16 and bfloat16 stay two bytes an element.
    """
    return b if isinstance(b, Packed) else Packed(b)


def multiply(name: str, table: int, a: Array, b: Array, c: DType, row: Array | None = None) -> Any:
    """A new C-ordered array of the table's epilogue on a @ b."""
    result = native_multiply()(table, a, b, c, row, 0, 0)
    if result is NotImplemented:
        out = np.empty(product_shape(name, a.shape, b.shape), c)
        return native_multiply()(table, a, b, out, row, 0, 0)
    return result
