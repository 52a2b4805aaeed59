"""`accelerate`: our loops inside NumPy's own product ufuncs."""

from typing import Self

import numpy as np

from rankone.locks import changing
from rankone.runtime import abi, gufunc, settings

# The dtypes that keep NumPy's loop. vecmat and vecdot conjugate their first operand, which our
# loops never do, and a BLAS dot has less to set up than they have.
_LEFT_TO_NUMPY = {"matmul": "", "matvec": "", "vecmat": "FD", "vecdot": "fdFD"}

_holders: set["Acceleration"] = set()
_displaced: list[tuple[np.ufunc, int, int]] = []  # NumPy's loops, with their dtype numbers


class Acceleration:
    """One claim on NumPy's loops. They come back when every claim has ended."""

    def __enter__(self) -> Self:
        settings.read_environment()  # a bad setting is reported here, and not by some later `@`
        loops = _our_loops()  # all that can fail comes before the first change
        with changing:
            if not _holders:
                for ufunc, number, loop in loops:
                    _displaced.append((ufunc, number, abi.replace_loop(ufunc, number, loop)))
            _holders.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()

    def restore(self) -> None:
        """End this claim. Doing so again changes nothing."""
        with changing:
            _holders.discard(self)
            while _displaced and not _holders:
                abi.replace_loop(*_displaced.pop())


def accelerate() -> Acceleration:
    """Make `a @ b` and numpy.matmul, matvec, vecmat and vecdot run on rankone, in every thread.

    It lasts until the end of the `with` block, if it is used in one, or until `restore()` is called
    on what it returns. Calls nest. numpy.dot and LAPACK are not reached.
    """
    return Acceleration().__enter__()


def _our_loops() -> list[tuple[np.ufunc, int, int]]:
    return [
        (getattr(np, name), number, loop)
        for name, left in _LEFT_TO_NUMPY.items()
        if hasattr(np, name)  # matvec and vecmat came with NumPy 2.2
        for number, loop in gufunc.loops_for(name).items()
        if gufunc.DTYPES[number].char not in left
    ]
