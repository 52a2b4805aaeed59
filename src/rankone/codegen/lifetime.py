"""Objects that native code uses are never freed: a thread may be in it even as Python exits."""

import ctypes
from typing import Any, TypeVar

Kept = TypeVar("Kept")


def keep(value: Kept) -> Kept:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def immortal(layout: Any) -> Any:
    """A zeroed ctypes object that is kept."""
    return keep(layout())
