"""Ctrl-C, as native code sees it."""

import os
import sys

from rankone.codegen.control import leave, subroutine, when
from rankone.codegen.machine import FloatMode
from rankone.codegen.sharing import Shared
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import I64
from rankone.codegen.values import Int
from rankone.runtime import abi
from rankone.runtime.bridge import FAILED, Callback

_NANOSECONDS_APART = 40_000_000  # a look may wait 5 ms for the GIL, so not more often


class MainThread(Struct):
    ident: Int
    generation: Int  # it changes in a forked child
    next_look: Int


def _refuse_to_go_on(_: int, __: int) -> None:
    raise RuntimeError("a signal handler forked during this product, and the child can't finish it")


_main_thread, _refuse = Shared(MainThread), Callback(_refuse_to_go_on)


@subroutine
def interrupted() -> Flag:
    """Run Python's signal handlers, and say whether one left an exception set.

    Other threads have no handlers to run, and must not ask for the GIL in the middle of a product:
    as Python exits, that would end them while their workers still use their stack.
    """
    main = _main_thread.native
    with when(abi.thread_ident().to(I64) != main.ident):
        leave(False)
    with when(abi.nanoseconds() < main.next_look):
        leave(False)
    mode, generation = FloatMode(), main.generation  # a handler's own flags are not the product's
    with abi.holding_gil():
        raised = abi.check_signals() != 0
    mode.restore()
    main.next_look = abi.nanoseconds() + _NANOSECONDS_APART
    with when(~raised & (main.generation != generation)):
        leave(_refuse(0, 0) == FAILED)  # the workers' tasks were lost with them
    return raised


def _note_main_thread() -> None:
    # CPython lists its threads newest first. `threading` may name a greenlet, as under gevent.
    *_, _main_thread.python.ident = sys._current_exceptions()
    _main_thread.python.generation += 1


_note_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)
