"""The tropical-gemm package."""

import os
from functools import partial

import tropical_gemm

from rankone.bench.cases import Array, Contender

_SUFFIXES = {"float32": "", "float64": "_f64", "int32": "_i32", "int64": "_i64"}


def limit_threads(threads: int) -> None:
    os.environ["RAYON_NUM_THREADS"] = str(threads)  # read at the first product


def _product(semiring: str, a: Array, b: Array) -> Contender:
    multiply = getattr(tropical_gemm, f"{semiring}_matmul_2d{_SUFFIXES[a.dtype.name]}")
    return Contender(partial(multiply, a, b))


min_plus, max_plus = partial(_product, "minplus"), partial(_product, "maxplus")
