"""Time and peak memory of rankone.dask.matmul beside Dask's own `@`, on deep products.

Run `python benchmarks/dask_product.py`. Each measurement has a new process and Dask's threaded
scheduler. Memory is the most that NumPy's arrays held at once, and for rankone its workspace too.
"""

import argparse
import operator
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask.array as da
import numpy as np
from rich.console import Console
from rich.table import Table

import rankone.dask

# A dtype, the side of the result, the side of its chunks, k, and the depth of a chunk.
CASES = [
    ("float64", 2000, 2000, 32_000, 500),
    ("float64", 2000, 1000, 32_000, 500),
    ("int32", 1000, 500, 8000, 500),
]
PRODUCTS = {"dask": operator.matmul, "rankone": rankone.dask.matmul}


def operands(dtype, side, chunk, k, depth):
    """Chunks are made as they are needed, as if read from disk. Integers use all of their bits."""
    random = da.random.default_rng(0)
    for shape, chunks in [((side, k), (chunk, depth)), ((k, side), (depth, chunk))]:
        if dtype == "int32":
            yield random.integers(-(2**31), 2**31, shape, dtype=dtype, chunks=chunks)
        else:
            yield random.random(shape, chunks=chunks)


def measure(name, case, repeats):
    product = PRODUCTS[name](*operands(*case))
    tracemalloc.start()  # this run also compiles
    result = product.compute(scheduler="threads")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        product.compute(scheduler="threads")
        times.append(time.perf_counter() - start)
    return min(times), peak / 2**20, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide every length by this")
    options = parser.parse_args()
    table = Table("product", "chunks", "dtype", box=None)
    for heading in ("dask s", "rankone s", "speed-up", "dask MiB", "rankone MiB", "share"):
        table.add_column(heading, justify="right")
    for dtype, *lengths in CASES:
        side, chunk, k, depth = lengths = [length // options.shrink for length in lengths]
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            (their_time, their_peak, theirs), (our_time, our_peak, ours) = (
                pool.submit(measure, name, (dtype, *lengths), options.repeats).result()
                for name in PRODUCTS
            )
        np.testing.assert_allclose(ours, theirs.astype(dtype), rtol=1e-12, equal_nan=False)
        table.add_row(
            f"{side} x {k} x {side}",
            f"{chunk} x {depth}",
            dtype,
            *(f"{x:.2f}" for x in (their_time, our_time, their_time / our_time)),
            *(f"{x:.0f}" for x in (their_peak, our_peak)),
            f"{our_peak / their_peak:.2f}",
        )
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
