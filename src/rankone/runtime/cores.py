"""How many cores the system lets this process use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The files that hold a quota and its period, by the type of the cgroup file system.
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """The cores in this process's affinity mask, or its tightest CPU quota if that is less."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError):  # only Linux has cgroups
        for files in _quota_files(process):
            with suppress(OSError, ValueError):  # this group has no quota, or it is "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def _quota_files(process: Path) -> Iterator[list[Path]]:
    """Those of the process's own cgroup and of each one above it, since every one limits it."""
    groups = {}
    for _, controllers, path in (line.split(":", 2) for line in _lines(process / "cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for fields in (line.split(" ") for line in _lines(process / "mountinfo")):
        kind = fields[fields.index("-") + 1]
        if kind in groups and (kind == "cgroup2" or "cpu" in fields[-1].split(",")):
            root, mount = map(_unescaped, fields[3:5])  # a container may see only a subtree
            for group in (groups[kind], *groups[kind].parents):
                if group.is_relative_to(root):
                    yield [mount / group.relative_to(root) / name for name in _QUOTA_FILES[kind]]


def _lines(file: Path) -> list[str]:
    return [os.fsdecode(line) for line in file.read_bytes().split(b"\n") if line]


def _unescaped(path: str) -> Path:
    """The kernel writes a space or a backslash in a mount's path as three octal digits."""
    return Path(re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), path))
