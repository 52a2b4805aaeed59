"""Show the CPU, and the target, tiles, blocks, threads and cache that rankone uses on it."""

import argparse

import numpy as np
from rich.filesize import decimal
from rich.table import Table

import rankone
from rankone.cli.shared import console
from rankone.codegen import disk
from rankone.codegen.caches import KIB, host_caches
from rankone.codegen.targets import cpu_name, runnable_targets
from rankone.runtime import routes
from rankone.runtime.cores import usable_cores

_FLOATS = ("float64", "float32", "float16", "complex128", "complex64")
_DTYPES = (*_FLOATS, "int64", "int32", "int8", "bool")
_SIDE = 10_000  # large enough that only the caches limit the blocks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def _cache() -> str:
    try:
        folder = disk.folder()
    except RuntimeError:
        return "unused: there is no home folder, so set RANKONE_CACHE_DIR to a full path"
    if not disk.is_trusted():
        return f"{folder} (unused: not writable, or not private)"
    sizes = [entry.stat().st_size for entry in disk.entries()]
    return f"{folder} ({len(sizes)} kernels, {decimal(sum(sizes))})"


def run(arguments: argparse.Namespace) -> int:
    target = routes.target()
    caches = [f"{level.upper()} {size // KIB} KiB" for level, size in vars(host_caches()).items()]
    facts = Table.grid(padding=(0, 2))
    facts.add_column()
    facts.add_column(overflow="fold")
    for name, text in {
        "CPU": f"{cpu_name()}, {usable_cores()} usable cores",
        "caches": ", ".join(caches),
        "target": f"{target.name}: {target.registers} registers of {8 * target.vector_bytes} bits"
        f" (this CPU runs {', '.join(runnable_targets())})",
        "features": " ".join(target.features),
        "threads": str(rankone.get_num_threads()),
        "cache": _cache(),
    }.items():
        facts.add_row(name, text)

    headings = ("dtype", "arithmetic", "tile (mr x nr)", "mc", "nc", "kc")
    kernels = Table(*headings, box=None, pad_edge=False)
    for dtype in _DTYPES:
        # The most negative integer takes the kernel that is right for every value.
        value = np.iinfo(dtype).min if "int" in dtype else 1
        a, b = (np.broadcast_to(np.array(value, dtype), (_SIDE, _SIDE)) for _ in "ab")
        with rankone.threads(1):
            plan = rankone.explain(a, b)
        tile = "{} x {}".format(*plan.tile)
        kernels.add_row(dtype, plan.arithmetic, tile, *map(str, plan.blocks))
    console().print(facts, "", kernels)
    return 0
