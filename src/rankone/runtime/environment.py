"""The environment's settings, and the process's thread count.

threadpoolctl and `rankone run` need these before NumPy is loaded, so nothing here may import it.
"""

import ctypes
import os

from rankone.codegen.lifetime import immortal
from rankone.codegen.targets import chosen_target
from rankone.runtime.cores import usable_cores

MOST_THREADS = 1024
_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")

thread_count = immortal(ctypes.c_int64)  # 0 until it is first needed; generated code reads it too


def check() -> None:
    """Refuse a variable of ours that has an unusable value. Nothing else here raises for one."""
    if (text := _text("RANKONE_NUM_THREADS")) and not _count(text):
        raise ValueError(
            f"RANKONE_NUM_THREADS must be a whole number from 1 to {MOST_THREADS}, not {text!r}"
        )
    if (text := _text("RANKONE_BATCH_INVARIANT")) not in _ON + _OFF:
        raise ValueError(f"RANKONE_BATCH_INVARIANT must be 1 or 0, not {text!r}")
    chosen_target()


def wants_batch_invariance() -> bool:
    return _text("RANKONE_BATCH_INVARIANT") in _ON


def process_threads() -> int:
    """What `set_num_threads` sets, whatever this thread's own limit is."""
    if not thread_count.value:
        default = (
            _count(_text("RANKONE_NUM_THREADS"))
            or _count(_text("OMP_NUM_THREADS"))
            or min(usable_cores(), MOST_THREADS)
        )
        thread_count.value = thread_count.value or default  # another thread may have set it since
    return int(thread_count.value)


def _text(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _count(text: str) -> int | None:
    try:
        count = int(text.split(",")[0])  # OpenMP lists a count for each level
    except ValueError:
        return None
    return count if 1 <= count <= MOST_THREADS else None
