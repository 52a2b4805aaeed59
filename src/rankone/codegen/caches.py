"""The sizes of this CPU's data caches."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

KIB = 1024


@dataclass(frozen=True)
class Caches:
    """In bytes. The defaults are the least that a recent core has, for systems that don't say."""

    l1: int = 32 * KIB
    l2: int = 512 * KIB
    l3: int = 8192 * KIB


@cache
def host_caches() -> Caches:
    sizes = {}
    for level in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, number, size = (
                (level / name).read_text().strip() for name in ("type", "level", "size")
            )
            kibibytes = int(size.removesuffix("K"))
        except (OSError, ValueError):  # virtual machines often list a cache with no size
            continue
        if kind != "Instruction" and number in ("1", "2", "3") and kibibytes:
            sizes[f"l{number}"] = kibibytes * KIB
    return Caches(**sizes)
