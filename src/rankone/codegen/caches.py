"""The sizes of this CPU's data caches."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

KIB = 1024
_LINUX_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Caches:
    """In bytes. The defaults are the least that a recent core has, for systems that don't say."""

    l1: int = 32 * KIB
    l2: int = 512 * KIB
    l3: int = 8192 * KIB


@cache
def host_caches() -> Caches:
    return Caches(**{f"l{level}": size for level, size in listed_caches() if level <= 3 and size})


def listed_caches() -> Iterator[tuple[int, int]]:
    """The level and size of each data cache that the system tells of."""
    if sys.platform == "win32":
        ask, length = ctypes.WinDLL("kernel32").GetLogicalProcessorInformation, ctypes.c_uint32()
        ask(None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        ask(records, ctypes.byref(length))
        # SYSTEM_LOGICAL_PROCESSOR_INFORMATION: relation 2 is a cache, and type 1 is for code.
        for relation, level, size, type in struct.iter_unpack("<8xi4xB3xIi4x", records.raw):
            if relation == 2 and type != 1:
                yield level, size
    elif sys.platform == "darwin":  # level 0 is the fast cores, of which several share an L2
        yield 1, _sysctl("hw.perflevel0.l1dcachesize")
        yield 2, _sysctl("hw.perflevel0.l2cachesize") // (_sysctl("hw.perflevel0.cpusperl2") or 1)
    else:
        for folder in _LINUX_CACHES.glob("index*"):
            with suppress(OSError, ValueError):  # virtual machines often list a cache with no size
                type, level, size = (
                    (folder / name).read_text().strip() for name in ("type", "level", "size")
                )
                if type != "Instruction":
                    yield int(level), int(size.removesuffix("K")) * KIB


def _sysctl(name: str) -> int:
    """One of macOS's numbers, or 0 if it has none of that name."""
    number, length = ctypes.c_int64(), ctypes.c_size_t(8)
    places = map(ctypes.byref, (number, length))
    ctypes.CDLL(None).sysctlbyname(name.encode(), *places, None, ctypes.c_size_t(0))
    return number.value
