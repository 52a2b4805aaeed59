"""python-flint, on matrices that are already its own."""

import operator
from functools import partial

import flint
import numpy as np

from rankone.bench.cases import Array, Contender


def limit_threads(threads: int) -> None:
    flint.ctx.threads = threads


def _array(matrix: flint.nmod_mat) -> Array:
    return np.fromiter(map(int, matrix.entries()), np.int64).reshape(matrix.nrows(), -1)


def matmul_mod(a: Array, b: Array, modulus: int) -> Contender:
    matrices = (flint.nmod_mat(x.tolist(), modulus) for x in (a, b))
    return Contender(partial(operator.mul, *matrices), _array)
