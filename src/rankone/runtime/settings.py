"""The thread count and batch invariance: for the process, and for one thread."""

import math
import operator
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from rankone.codegen import Flag, Int, Pointer, Struct, Value, select
from rankone.runtime import abi
from rankone.runtime.bridge import Shared

MOST_THREADS = 1024

_own_threads, _own_invariance = abi.ThreadLocal(), abi.ThreadLocal()


class Settings(Struct):
    threads: Int  # 0 until the environment is read
    own_threads: Pointer
    own_invariance: Pointer
    batch_invariant: Flag


_settings = Shared(Settings)
_settings.python.own_threads = _own_threads.key
_settings.python.own_invariance = _own_invariance.key


def thread_limit() -> Int:
    """In generated code: the most threads that the calling thread may use."""
    own = abi.thread_local(_settings.native.own_threads)
    return select(own > 0, own, _settings.native.threads)


def is_batch_invariant() -> Value:
    """In generated code: whether the calling thread has batch invariance on."""
    settings = _settings.native
    return settings.batch_invariant | (abi.thread_local(settings.own_invariance) != 0)


def read_environment() -> None:
    """Take the defaults from the environment, once."""
    if _settings.python.threads:
        return
    switch = os.environ.get("RANKONE_BATCH_INVARIANT", "").strip().lower()
    on, off = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")
    if switch not in on + off:
        raise ValueError(f"RANKONE_BATCH_INVARIANT must be 1 or 0, not {switch!r}")
    _settings.python.batch_invariant = switch in on
    _settings.python.threads = _default_threads()


def _default_threads() -> int:
    for name in ("RANKONE_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(name, "").strip()
        if text:
            outermost = text.split(",")[0].strip()  # OpenMP lists a count for each level
            if not outermost.isdecimal() or not 1 <= int(outermost) <= MOST_THREADS:
                raise ValueError(
                    f"{name} must be a whole number from 1 to {MOST_THREADS}, not {text!r}"
                )
            return int(outermost)
    return min(usable_cores(), MOST_THREADS)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores in this process's affinity mask, or its container's quota if that is less."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup, or "max"
            text = " ".join((cgroup / file).read_text() for file in files)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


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
    _settings.python.threads = count


def process_threads() -> int:
    """What `set_num_threads` sets, whatever this thread's own limit is."""
    read_environment()
    return int(_settings.python.threads)


def get_num_threads() -> int:
    """The most threads that a product called from this thread may use."""
    return _own_threads.get() or process_threads()


@contextmanager
def _setting(local: abi.ThreadLocal, word: int) -> Iterator[None]:
    before = local.get()
    local.set(word)
    try:
        yield
    finally:
        local.set(before)


def threads(count: int) -> AbstractContextManager[None]:
    """Within the block, products called from this thread use at most `count` threads."""
    return _setting(_own_threads, _checked(count))


def batch_invariant() -> AbstractContextManager[None]:
    """Within the block, a row multiplied alone by this thread gets the bits it gets in a matrix.

    Dot and matrix-vector products are slower for it.
    """
    return _setting(_own_invariance, 1)
