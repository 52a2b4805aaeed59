"""What rankone costs besides its products: start-up, memory, and shapes that it has never seen.

Every figure comes from a new process with a cache folder of its own.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser
from importlib.util import find_spec
from tempfile import TemporaryDirectory

from rankone.bench.report import duration
from rankone.cli import exit_status

_REPEATS = 3

_START_UP = """
import time, numpy as np
a = np.ones(({n}, {n}))
start = time.perf_counter()
import rankone
c = rankone.matmul(a, a)
print(time.perf_counter() - start)
assert (c == {n}).all()
"""

# A dozen ordinary small products, in four dtypes, as a plain NumPy program writes them.
_SMALL_SCRIPT = """
import time, numpy as np
start = time.perf_counter()
import rankone
rankone.accelerate()
for dtype in ("float64", "float32", "int64", "complex128"):
    def ones(*shape):
        return np.ones(shape, dtype)
    tall = ones(100, 8)
    for a, b in [
        (ones(3, 3), ones(3, 3)), (ones(4, 4), ones(4)), (ones(10, 20), ones(20, 5)),
        (ones(50, 50), ones(50, 50)), (tall.T, tall), (ones(100), ones(100)),
        (ones(64, 100), ones(100)), (ones(100), ones(100, 30)), (ones(20, 3, 3), ones(20, 3, 3)),
        (ones(17, 40), ones(23, 40).T), (ones(2, 300), ones(300, 40)), (ones(99, 99), ones(99, 99)),
    ]:
        assert (a @ b == a.shape[-1]).all()
print(time.perf_counter() - start)
"""

_NEW_SHAPES = """
import time, numpy as np, {library}
random = np.random.default_rng({seed})
sides = random.permutation(100**3)[:2000]
pairs = [
    (random.random((m + 1, k + 1)), random.random((k + 1, n + 1)))
    for m, k, n in zip(*np.unravel_index(sides, (100, 100, 100)))
]
start = time.perf_counter()
for a, b in pairs:
    {library}.matmul(a, b)
print(time.perf_counter() - start)
assert all(np.allclose({library}.matmul(a, b), a @ b) for a, b in pairs)
"""

# The peak before the product is the operands, since making them needs no temporary.
_MEMORY = """
import resource, sys, numpy as np, rankone
def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
rankone.matmul(np.ones((2, 2)), np.ones((2, 2)))
{operands}
before = peak()
c = {product}
print(peak() - before - c.nbytes)
assert c.min() == c.max() == a.shape[-1]
"""
_PRODUCTS = {
    "float64 (3000,3000)@(3000,3000), transposed": (
        "a = b = np.ones((3000, 3000))",
        "rankone.matmul(a.T, b.T)",
    ),
    "float64 (64,500000)@(500000,64), every other element": (
        "a, b = np.ones((64, 10**6))[:, ::2], np.ones((500_000, 128))[:, ::2]",
        "rankone.matmul(a, b)",
    ),
    "int8 (500,100000)@(100000,500) to int32": (
        "a, b = np.ones((500, 10**5), 'i1'), np.ones((10**5, 500), 'i1')",
        "rankone.matmul(a, b, dtype=np.int32)",
    ),
}
_DASK_OPERANDS = """
import dask.array, rankone.dask
a = dask.array.ones((1000, 32_000), chunks=1000).map_blocks(np.array)
b = dask.array.ones((32_000, 1000), chunks=1000).map_blocks(np.array)
"""


def _figure(program: str, cache: str, threads: int) -> float:
    limits = dict.fromkeys(["RANKONE_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    environment = os.environ | limits | {"RANKONE_CACHE_DIR": cache}
    child = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    if child.returncode:
        raise ChildProcessError(f"a measurement failed:\n{child.stderr.decode()}")
    return float(child.stdout)


def _cold_and_warm(program: str, threads: int, repeats: int = _REPEATS) -> tuple[float, float]:
    """The program's least figure with an empty cache, and with the cache that it leaves."""
    pairs = []
    for _ in range(repeats):
        with TemporaryDirectory() as cache:
            pairs.append([_figure(program, cache, threads) for _ in range(2)])
    cold, warm = map(min, zip(*pairs, strict=True))
    return cold, warm


def _start_up(threads: int, seed: int) -> None:
    for n in (4, 300):
        cold, warm = map(duration, _cold_and_warm(_START_UP.format(n=n), threads))
        print(
            f"import and a first {n}x{n} product, beyond NumPy's import: {warm} warm, {cold} cold"
        )
    cold, warm = map(duration, _cold_and_warm(_SMALL_SCRIPT, threads))
    print(f"import, accelerate and a dozen small products in four dtypes: {warm} warm, {cold} cold")


def _new_shapes(threads: int, seed: int) -> None:
    (cold, warm), numpy = (
        _cold_and_warm(_NEW_SHAPES.format(library=library, seed=seed), threads)
        for library in ("rankone", "numpy")
    )
    times = f"{duration(warm)} warm, {duration(cold)} cold; NumPy {duration(min(numpy))}"
    print(f"2,000 different shapes, 1 to 100 a side: {times}")


def _memory(threads: int, seed: int, products: dict[str, tuple[str, str]] = _PRODUCTS) -> None:
    for label, (operands, product) in products.items():
        program = _MEMORY.format(operands=operands, product=product)
        cold, warm = (
            f"{max(size, 0) / 1e6:.0f} MB" for size in _cold_and_warm(program, threads, 1)
        )
        print(f"memory beyond operands and result, {label}: {warm} warm, {cold} cold")


def _dask(threads: int, seed: int) -> None:
    if not find_spec("dask"):
        raise ValueError("dask is not installed: pip install -r benchmarks/requirements.txt")
    products = {
        f"deep {name}": (_DASK_OPERANDS, f"{name}(a, b).compute(num_workers={threads})")
        for name in ("rankone.dask.matmul", "dask.array.matmul")
    }
    _memory(1, seed, products)


def main() -> int:
    parts = {"start-up": _start_up, "new-shapes": _new_shapes, "memory": _memory, "dask": _dask}
    parser = ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts)[:-1])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="for the new shapes")
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.threads, arguments.seed)
    return 0


if __name__ == "__main__":
    raise SystemExit(exit_status("overheads", main))
