"""Runs the compiler on a thread of its own, so that it needs none of the caller's stack."""

import ctypes
import mmap
import os
import sys
from _queue import Empty, SimpleQueue  # gevent replaces queue's
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from rankone.codegen.lifetime import keep
from rankone.locks import changing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_STACK = 8 << 20  # what a main thread usually has; LLVM overflows 64 KiB
# glibc reserves 128 MiB for a new thread's heap, and without it takes a page for each allocation.
_ROOM_FOR_A_THREAD = 192 << 20
_SECONDS_A_LOOK = 0.1  # for whether a signal handler has forked, which loses the thread


class CompileError(RuntimeError):
    """Generated code could not be compiled or linked."""


def has_room(size: int) -> bool:
    """Whether this much memory can be had. LLVM ends the process if an allocation fails."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def staged(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`work`, made to hold the lock `changing` and to run on a new thread if one can be had."""

    @wraps(work)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def job() -> None:
            try:
                with changing:
                    outcomes.put((work(*arguments, **keywords), None))
            except BaseException as error:
                outcomes.put((None, error))

        process = os.getpid()
        if changing._is_owned() or sys.is_finalizing() or not _start(job):
            # As Python exits, it stops other threads for good, perhaps with the lock in hand.
            if not changing.acquire(blocking=not sys.is_finalizing()):
                raise CompileError("rankone can't compile while Python exits")
            try:
                return work(*arguments, **keywords)
            finally:
                changing.release()
        try:
            while process == os.getpid():
                with suppress(Empty):
                    result, error = outcomes.get(timeout=_SECONDS_A_LOOK)
                    if error:
                        raise error
                    return result  # type: ignore[no-any-return]
        finally:
            with changing:  # even after Ctrl-C: the process must not exit while LLVM is at work
                pass
        return run(*arguments, **keywords)

    return run


# Not `threading`: gevent replaces its threads, and it has none for an atexit handler.
_start_thread, _stack_size, _set_stack_size = (
    ctypes.pythonapi[f"PyThread_{name}"]
    for name in ("start_new_thread", "get_stacksize", "set_stacksize")
)
_start_thread.restype, _stack_size.restype = ctypes.c_long, ctypes.c_size_t
_waiting: set[Callable[[], None]] = set()  # keeps each job alive until its thread has it


def _take(job: Callable[[], None]) -> None:
    _waiting.discard(job)
    job()


@cache
def _entry() -> Any:
    return keep(ctypes.CFUNCTYPE(None, ctypes.py_object)(_take))


def _start(job: Callable[[], None]) -> bool:
    if not has_room(_ROOM_FOR_A_THREAD):
        return False
    with changing:
        usual = ctypes.c_size_t(_stack_size())
        try:
            _set_stack_size(ctypes.c_size_t(_STACK))
            _waiting.add(job)
            return bool(_start_thread(_entry(), ctypes.py_object(job)) != -1)
        finally:
            _set_stack_size(usual)
