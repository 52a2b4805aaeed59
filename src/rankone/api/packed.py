"""`pack`: a right-hand matrix, laid out once as the tile reads it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes
from rankone.api.operands import Array, DType, as_array
from rankone.api.panels import Panels
from rankone.api.passes import copied
from rankone.api.product import Operation, multiply
from rankone.kernels.numbers.elements import HALVES
from rankone.kernels.numbers.formats import Format
from rankone.locks import imported

# A matrix this narrow or small would be mostly padding, and the paths for it read it as it lies.
_NARROW, _SMALL = 8, 512


class Packed:
    """An immutable (k, n) matrix that is ready to be multiplied from the left. See `pack`."""

    ndim = 2

    def __init__(self, b: ArrayLike) -> None:
        matrix = as_array(b, "pack: b")
        if matrix.ndim != 2:
            raise ValueError(f"pack takes a matrix of shape (k, n), not one of {matrix.shape}")
        self._shape, self._dtype = matrix.shape, matrix.dtype
        element = dtypes.required_element("pack", matrix.dtype)
        self._in_panels = matrix.shape[1] > _NARROW and matrix.size > _SMALL
        own = _panels_of(self._operation(dtypes.required("pack", matrix.dtype, matrix.dtype)))
        self._panels = {own: own.pack(matrix)} if self._in_panels else {}
        # Where packing converts the elements, only a copy can give them back.
        keeps_bits = self._in_panels and own.format == Format(element)
        self._plain = None if keeps_bits else copied(matrix, order="C")
        self._ready: dict[DType | tuple[DType, DType], tuple[Operation, Array]] = {}
        self._rounded: dict[DType, Packed] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        held: list[Any] = [self._plain, *(panels.base for panels in list(self._panels.values()))]
        return sum(x.nbytes for x in [*held, *self._rounded.values()] if x is not None)

    def _operation(self, plain: Operation) -> Operation:
        if not self._in_panels:
            return plain.but(invariant=True)
        recipe = plain.recipe
        narrow = Format(recipe.b) if recipe.b in HALVES else None  # they are widened in registers
        return plain.but(
            arithmetics=recipe.arithmetics[:1], b_stored=narrow, b_packed=True, invariant=True
        )

    def operands(self, left: DType, wanted: DTypeLike | None = None) -> tuple[Operation, Array]:
        """For rankone's own use: the operation for a @ self, and the array that it takes as b."""
        key = left if wanted is None else (left, np.dtype(wanted))
        if key not in self._ready:
            plain = dtypes.required("a packed product", left, self.dtype, wanted)
            operation = self._operation(plain._replace(name="matmul"))
            # Threads that race here make equal panels, and one set is kept.
            if self._in_panels and (panels := _panels_of(operation)) not in self._panels:
                self._panels.setdefault(panels, panels.pack(self.__array__()))
            self._ready[key] = operation, self._panels[panels] if self._in_panels else self.plain()
        return self._ready[key]

    def plain(self) -> Array:
        """For rankone's own use: the matrix for what can't read panels, unpacked only once."""
        if self._plain is None:
            self._plain = self.__array__()
        self._plain.flags.writeable = False  # `einsum` may hand out a view of it
        return self._plain

    def rounded(self, dtype: DType) -> "Packed":
        """For rankone's own use: the matrix as PyTorch's promotion rounds it, packed once."""
        if dtype not in self._rounded:
            self._rounded[dtype] = Packed(copied(self.__array__(), dtype))
        return self._rounded[dtype]

    def known_product(self, a: Any) -> Any:
        """For rankone's own use: a @ self, or None unless a is an array of a dtype seen before."""
        ready = self._ready.get(a.dtype) if type(a) is np.ndarray else None
        return ready and multiply(ready[0], a, ready[1], None, None)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a packed matrix can't be made an array without a copy")
        if self._plain is not None:
            return copied(self._plain, dtype)
        own, panels = next(iter(self._panels.items()))
        return np.asarray(own.unpack(panels), dtype)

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


def _panels_of(operation: Operation) -> Panels:
    recipe = operation.recipe
    return Panels(recipe.target, recipe.b_format, recipe.tile.columns)


def pack(b: ArrayLike | Packed) -> Packed:
    """Lay out a (k, n) matrix once, for use as the right operand of many products.

    `a @ packed`, `matmul`, `gemm` and `dense` take the result, and a row of their output has the
    same bits at every batch size. It is a snapshot that threads can share, and it pickles as the
    plain matrix. float16 and bfloat16 stay two bytes an element.
    """
    return b if isinstance(b, Packed) else Packed(b)
