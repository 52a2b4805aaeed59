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
from rankone.runtime.settings import usable_cores

_DTYPES = (
    "float64",
    "float32",
    "float16",
    "complex128",
    "complex64",
    "int64",
    "int32",
    "int8",
    "bool",
)
_SIDE = 10_000  # large enough that only the caches limit the blocks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    target, caches, stored = routes.target(), host_caches(), disk.entries()
    cache = f"{len(stored)} kernels, {decimal(sum(entry.stat().st_size for entry in stored))}"
    if not disk.is_trusted():
        cache = "unused: not writable, or not private"
    facts = Table.grid(padding=(0, 2))
    facts.add_column()
    facts.add_column(overflow="fold")
    for name, text in {
        "CPU": f"{cpu_name()}, {usable_cores()} usable cores",
        "caches": ", ".join(
            f"{level.upper()} {size // KIB} KiB" for level, size in vars(caches).items()
        ),
        "target": f"{target.name}: {target.registers} registers of {8 * target.vector_bytes} bits"
        f" (this CPU runs {', '.join(runnable_targets())})",
        "features": " ".join(target.features),
        "threads": str(rankone.get_num_threads()),
        "cache": f"{disk.folder()} ({cache})",
    }.items():
        facts.add_row(name, text)

    kernels = Table(
        "dtype", "arithmetic", "tile (mr x nr)", "mc", "nc", "kc", box=None, pad_edge=False
    )
    for dtype in _DTYPES:
        # The most negative integer takes the kernel that is right for every value.
        value = np.iinfo(dtype).min if "int" in dtype else 1
        a, b = (np.broadcast_to(np.array(value, dtype), (_SIDE, _SIDE)) for _ in "ab")
        with rankone.threads(1):
            plan = rankone.explain(a, b)
        kernels.add_row(
            dtype, plan.arithmetic, "{} x {}".format(*plan.tile), *map(str, plan.blocks)
        )
    console().print(facts, "", kernels)
    return 0
