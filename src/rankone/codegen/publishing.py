"""How Python hands something that it has built to native code on other threads."""

import ctypes
from functools import cache
from typing import Any

from rankone.codegen import Function, Int, Pointer, atomics, function, jit
from rankone.codegen.targets import runnable_targets


def _publish_function() -> Function:
    @function
    def publish(word: Pointer, value: Int) -> None:
        atomics.exchange(word, value)

    return publish


@cache
def _publisher() -> Any:
    code = jit.load(runnable_targets()["baseline"], _publish_function, quick=True)
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code)


def publish(owner: Any, place: str | int, value: int) -> None:
    """Set a 64-bit field of a ctypes struct, or an item of such an array, after all earlier stores.

    On Arm, a plain store could be seen before the things that it points to.
    """
    offset = 8 * place if isinstance(place, int) else getattr(type(owner), place).offset
    _publisher()(ctypes.addressof(owner) + offset, value)
