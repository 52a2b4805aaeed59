"""Ctrl-C, as native code sees it."""

import os
import threading

from rankone.codegen import I64, Flag, Int, Struct, Variable, subroutine, when
from rankone.codegen.machine import FloatMode
from rankone.runtime import abi
from rankone.runtime.bridge import FAILED, Callback, Shared


class MainThread(Struct):
    ident: Int
    generation: Int  # it changes in a forked child


def _refuse_to_go_on(_: int, __: int) -> None:
    raise RuntimeError("a signal handler forked during this product, and the child can't finish it")


_main_thread, _refuse = Shared(MainThread), Callback(_refuse_to_go_on)


@subroutine
def interrupted() -> Flag:
    """Run Python's signal handlers, and say whether one left an exception set.

    Other threads have no handlers to run, and must not ask for the GIL in the middle of a product:
    as Python exits, that would end them while their workers still use their stack.
    """
    raised = Variable(False)
    with when(abi.thread_ident().to(I64) == _main_thread.native.ident):
        mode = FloatMode()  # a handler's own flags are not the product's
        generation = _main_thread.native.generation
        with abi.holding_gil():
            raised.set(abi.check_signals() != 0)
        with when(~raised & (_main_thread.native.generation != generation)):
            raised.set(_refuse(0, 0) == FAILED)  # the workers' tasks were lost with them
        mode.restore()
    return raised


def _note_main_thread() -> None:
    _main_thread.python.ident = threading.main_thread().ident
    _main_thread.python.generation += 1


_note_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)
