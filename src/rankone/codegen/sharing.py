"""Structs that Python and generated code both use, and how Python safely changes them."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

from rankone.codegen import atomics, jit
from rankone.codegen.control import Function, function
from rankone.codegen.lifetime import immortal
from rankone.codegen.memory import Pointer, symbol
from rankone.codegen.structs import Struct
from rankone.codegen.targets import runnable_targets
from rankone.codegen.types import I64
from rankone.codegen.values import Int

_Struct = TypeVar("_Struct", bound=Struct)


class Shared(Generic[_Struct]):
    """One struct for the process: `python` is its ctypes view, and `native` its generated one."""

    def __init__(self, struct: type[_Struct]) -> None:
        self._struct, self._name = struct, f"rankone_{struct.__name__}"
        self.python: Any = immortal(struct.layout)
        jit.define_symbol(self._name, ctypes.addressof(self.python))

    @property
    def native(self) -> _Struct:
        return self._struct(symbol(self._name))


@cache
def load_plain(generate: Callable[..., Function], *descriptors: object) -> int:
    """Load code that does no arithmetic, and so is the same whatever the target."""
    return jit.load(runnable_targets()["baseline"], generate, *descriptors, quick=True)


def _publish_function() -> Function:
    @function
    def publish(word: Pointer, value: Int) -> None:
        atomics.exchange(word.of(I64), value)

    return publish


@cache
def _publisher() -> Any:
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(load_plain(_publish_function))


def publish(owner: Any, place: str | int, value: int) -> None:
    """Set a 64-bit field of a ctypes struct, or an item of such an array, after all earlier stores.

    On Arm, a plain store could be seen before the things that it points to.
    """
    offset = 8 * place if isinstance(place, int) else getattr(type(owner), place).offset
    _publisher()(ctypes.addressof(owner) + offset, value)
