"""A whole matrix in panels, as `pack` keeps it."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from rankone.api.dtypes import required_element
from rankone.api.operands import Array
from rankone.api.passes import copied
from rankone.codegen import jit
from rankone.codegen.memory import CACHE_LINE
from rankone.codegen.targets import Target
from rankone.kernels.matrix import Matrix
from rankone.kernels.micro.packing import pack_function
from rankone.kernels.numbers.formats import Format
from rankone.runtime import abi

_PIECE = 32 << 20  # bytes packed by one native call, after which Python sees Ctrl-C
_Packer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


class Panels(NamedTuple):
    """Panels of `nr` columns in some format, each holding all of k."""

    target: Target
    format: Format
    nr: int

    def pack(self, b: Array) -> Array:
        """The panels, as an array whose strides lead to any panel's corner and down its rows."""
        (k, n), size, steps = b.shape, self.format.item.size, self.format.steps
        column = -(-k // steps) * size
        # One panel's room for the padding, and one to keep the far corner of the view in bounds.
        memory = np.empty((n + 2 * self.nr) * column + 2 * CACHE_LINE, np.uint8)
        start, source = -abi.data_address(memory) % CACHE_LINE, required_element("pack", b.dtype)
        code = _Packer(jit.load(self.target, pack_function, self.format, source, self.nr))
        width = self.nr * (1 + _PIECE // (self.nr * max(column, 1)))
        for j in range(0, n, width):
            piece = Matrix.layout(abi.data_address(b[:, j:]), *b.strides)
            code(
                ctypes.byref(piece),
                k,
                min(width, n - j),
                abi.data_address(memory) + start + j * column,
            )
        return np.ndarray((k, n), b.dtype, memory, start, (self.nr * size // steps, column))

    def unpack(self, panels: Array) -> Array:
        """The matrix again, if its elements are the items."""
        (k, n), (row, column), nr = panels.shape, panels.strides, self.nr
        shape, strides = (k, -(-n // nr), nr), (row, nr * column, panels.itemsize)
        memory: Any = panels.base
        padded = np.ndarray(
            shape, panels.dtype, memory, -abi.data_address(memory) % CACHE_LINE, strides
        )
        return copied(copied(padded, order="C").reshape(k, shape[1] * nr)[:, :n], order="C")
