"""The thread count and batch invariance: for the process, and for one thread."""

import ctypes
import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from rankone.codegen.memory import Pointer
from rankone.codegen.sharing import Shared
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import I64
from rankone.codegen.values import Int, Value, maximum, select
from rankone.runtime import abi, environment
from rankone.runtime.environment import MOST_THREADS

_own_threads, _own_invariance = abi.ThreadLocal(), abi.ThreadLocal()


class Settings(Struct):
    threads: Pointer
    own_threads: Pointer
    own_invariance: Pointer
    batch_invariant: Flag


_settings = Shared(Settings)
_settings.python.threads = ctypes.addressof(environment.thread_count)
_settings.python.own_threads = _own_threads.key
_settings.python.own_invariance = _own_invariance.key


def thread_limit() -> Int:
    """In generated code: the most threads that the calling thread may use."""
    own = abi.thread_local(_settings.native.own_threads)
    return select(own > 0, own, _settings.native.threads.of(I64).load())


def shared_limit() -> Int:
    """In generated code: how many threads may run in all, for a worker to help the calling one."""
    return maximum(thread_limit(), _settings.native.threads.of(I64).load())


def is_batch_invariant() -> Value:
    """In generated code: whether the calling thread has batch invariance on."""
    settings = _settings.native
    return settings.batch_invariant | (abi.thread_local(settings.own_invariance) != 0)


@cache
def read_environment() -> None:
    """Check the environment and take the defaults from it, once."""
    environment.check()
    environment.process_threads()
    _settings.python.batch_invariant = environment.wants_batch_invariance()


def _checked(count: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(count).__name__}")
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count}")
    return operator.index(count)


def set_num_threads(count: int) -> None:
    """Set the most threads that a product may use, for the whole process."""
    count = _checked(count)
    read_environment()
    environment.thread_count.value = count


def get_num_threads() -> int:
    """The most threads that a product called from this thread may use."""
    read_environment()
    return _own_threads.get() or environment.process_threads()


# The system's own thread, which gevent's `threading.get_ident` isn't.
_this_thread = abi.python_function("PyThread_get_thread_ident", ctypes.c_ulong)
_open_blocks: dict[tuple[abi.ThreadLocal, int], dict[object, int]] = {}


@contextmanager
def _setting(local: abi.ThreadLocal, word: int) -> Iterator[None]:
    """The newest open block holds. Those of coroutines and greenlets may end in any order."""
    owner, block = _this_thread(), object()
    blocks = _open_blocks.setdefault((local, owner), {})
    try:
        blocks[block] = word
        local.set(word)
        yield
    finally:
        del blocks[block]
        if _this_thread() == owner:  # a generator may be closed by another thread
            local.set(next(reversed(blocks.values()), 0))


def threads(count: int) -> AbstractContextManager[None]:
    """Within the block, products called from this thread use at most `count` threads."""
    return _setting(_own_threads, _checked(count))


def batch_invariant() -> AbstractContextManager[None]:
    """Within the block, a row multiplied alone by this thread gets the bits it gets in a matrix.

    Dot and matrix-vector products are slower for it.
    """
    return _setting(_own_invariance, 1)
