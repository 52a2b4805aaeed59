"""Compile the kernels for some dtypes into the cache now, so that later programs needn't."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import rankone
from rankone.bench.products import named_dtype
from rankone.cli.shared import console, progress
from rankone.codegen import disk, jit
from rankone.codegen.sharing import load_plain
from rankone.kernels import catalogue
from rankone.kernels.epilogues.activations import ACTIVATIONS
from rankone.kernels.numbers.elements import ELEMENTS
from rankone.kernels.recipe import GENERAL
from rankone.runtime import pool
from rankone.runtime.bridge import all_deferred

_USUAL = ("float32", "float64")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtypes",
        nargs="+",
        default=_USUAL,
        metavar="DTYPE",
        help="by default float32 and float64",
    )


def run(arguments: argparse.Namespace) -> int:
    names = ",".join(arguments.dtypes).lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in ELEMENTS]:
        raise ValueError(f"unknown dtype {unknown[0]!r}: choose from {', '.join(ELEMENTS)}")
    rankone.accelerate().restore()  # the first compile, which also makes the folder
    if not disk.is_trusted():
        raise OSError(f"the cache {disk.folder()} is not writable, or not private")
    _meet_recipes(list(dict.fromkeys(names)))
    steps = list(_steps())
    with progress(len(steps)) as starting:
        for label, compile_one in steps:
            starting(label)
            compile_one()
    if not all(jit.is_stored(*kernel) for kernel in _kernels()):
        raise OSError(f"the cache {disk.folder()} could not keep every kernel")
    console().print(f"{len(steps)} kernels for {', '.join(names)} are ready in {disk.folder()}")
    return 0


def _meet_recipes(names: list[str]) -> None:
    """Call each function on no rows, which makes its tables and computes nothing."""
    mixed = product([name for name in names if name in _USUAL], repeat=2)
    for left, right in dict.fromkeys([*zip(names, names, strict=True), *mixed]):
        # Packing treats a wide matrix in one way, and a narrow one in another.
        a, b = np.empty((0, 64), named_dtype(left)), np.ones((64, 64), named_dtype(right))
        for weights in (b, rankone.pack(b), rankone.pack(b[:, :1])):
            c = rankone.matmul(a, weights)
            for beta in (0, 1):
                rankone.gemm(a, weights, c, alpha=2, beta=beta)
            if ELEMENTS[left].kind == "real":
                for bias, activation in product((None, np.ones(1, c.dtype)), (None, *ACTIVATIONS)):
                    rankone.dense(a, weights, bias, activation)


def _kernels() -> list[tuple[Any, ...]]:
    """The arguments of `jit.load` for each part. With all the others, the general one is idle."""
    return list(
        dict.fromkeys(
            (recipe.target, *blueprint)
            for recipe in list(catalogue.recipes.values())
            for blueprint in catalogue.blueprints(recipe, ~(1 << GENERAL.first)).values()
        )
    )


def _steps() -> Iterator[tuple[str, Callable[[], object]]]:
    yield "threads", partial(load_plain, pool.dismiss_function)
    for name, deferred in all_deferred.items():
        yield name.strip("_").replace("_", " "), deferred.load
    for kernel in _kernels():
        yield kernel[1].__name__.removesuffix("_function"), partial(jit.load, *kernel)
