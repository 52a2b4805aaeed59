"""Every lock that rankone takes. A fork waits for them, so no child inherits one that is held."""

import os
from _thread import RLock  # gevent replaces threading's
from importlib import import_module
from typing import Any

# Around the imports that we put off until first use, each of which holds a lock of Python's.
importing = RLock()
# Around all use of LLVM, and every change to what native code reads.
changing: Any = RLock()

_all = [importing, changing]  # in the order in which one thread may take them
_held: list[Any] = []


def imported(name: str) -> Any:
    """The module of that name. Use this for every import that is not at the top of a file."""
    with importing:
        return import_module(name)


def hold_across_forks(lock: Any) -> None:
    """Add another library's lock, which is taken only after ours."""
    _all.append(lock)


def _acquire_all() -> None:
    for lock in _all:
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    held, _held[:] = _held[::-1], []  # emptied first, since another thread may be waiting to fork
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )
