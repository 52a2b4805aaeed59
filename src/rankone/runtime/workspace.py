"""Reusable buffers for packing and sums: one for each product that is running."""

import ctypes
import os

import numpy as np

from rankone.codegen import atomics
from rankone.codegen.control import leave, repeat, subroutine, when
from rankone.codegen.lifetime import immortal, keep
from rankone.codegen.memory import CACHE_LINE, NULL, Cursor, Pointer
from rankone.codegen.sharing import Shared, publish
from rankone.codegen.structs import Struct
from rankone.codegen.values import Int
from rankone.locks import changing
from rankone.runtime import abi
from rankone.runtime.bridge import FAILED, Callback

# With huge pages a packed block maps evenly onto L2. NumPy asks for them from 4 MiB up.
_HUGE_PAGE = 2 << 20


class Workspace(Struct):
    next: Pointer
    busy: Int
    capacity: Int
    data: Pointer


_first = Shared(Workspace)
_memory: dict[int, object] = keep({})
_all = [_first.python]


def _grow_workspace(address: int, size: int) -> None:
    space = Workspace.layout.from_address(address)
    space.capacity = 0
    _memory.pop(address, None)
    capacity = -(-size // _HUGE_PAGE) * _HUGE_PAGE
    # Room to align it, and for a vector that is read across its end.
    memory = _memory[address] = np.empty(capacity + _HUGE_PAGE + CACHE_LINE, np.uint8)
    start = abi.data_address(memory)
    space.data, space.capacity = start + -start % _HUGE_PAGE, capacity


def _add_workspace(_: int, __: int) -> None:
    with changing:
        new = immortal(Workspace.layout)
        _all.append(new)
        new.next = _first.python.next
        publish(_first.python, "next", ctypes.addressof(new))


_grow, _add = Callback(_grow_workspace), Callback(_add_workspace)


@subroutine
def claim(size: Int) -> Pointer:
    """A Workspace of at least `size` bytes, or NULL with an exception set."""
    here = Cursor(_first.native.address)
    with repeat(lambda: ~atomics.replace(Workspace(here).field("busy"), 0, 1)):
        here.set(atomics.read(Workspace(here).field("next")))
        with when(here == NULL):
            with when(_add(0, 0) == FAILED):
                leave(NULL)
            here.set(_first.native.address)
    with when(Workspace(here).capacity < size):
        with when(_grow(here.number, size) == FAILED):
            release(Workspace(here))
            leave(NULL)
    return here


def release(space: Workspace) -> None:
    atomics.exchange(space.field("busy"), 0)


def _release_all() -> None:
    for space in _all:
        space.busy = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
