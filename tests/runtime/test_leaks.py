"""No entry keeps memory or references, whether the call succeeds or fails."""

import gc
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import rankone
from rankone.kernels.plan import shapes

a, out, whole = np.ones((3, 3)), np.empty((3, 3)), np.ones((3, 3), np.int64)
row, wrong, huge, mid = np.ones(3), np.ones((2, 2)), np.full((3, 3), 1e300), np.ones((40, 300))
endless = np.broadcast_to(1.0, (2**40, 3))
packed = rankone.pack(a)


def accelerated():
    with rankone.accelerate():
        return a @ a


SUCCEEDING = {
    "matmul": lambda: rankone.matmul(a, a),
    "scalar": lambda: rankone.matmul(row, row),
    "out": lambda: rankone.matmul(a, a, out=out),
    "dtype": lambda: rankone.matmul(whole, a, dtype=np.float64),
    "strided out": lambda: rankone.matmul(a, a, out[::-1]),
    "lists": lambda: rankone.matmul([[1.0]], [[2.0]]),
    "gufunc": lambda: rankone.matmul(a, a, order="F"),
    "workspace": lambda: rankone.matmul(mid, mid[:9].T),
    "gemm": lambda: rankone.gemm(a, a, out, alpha=2, beta=0),
    "pack": lambda: rankone.pack(a),
    "packed": lambda: a @ packed,
    "dense": lambda: rankone.dense(a, packed, row, "relu"),
    "dot": lambda: rankone.dot(a[None], a),
    "tensordot": lambda: rankone.tensordot(a, a, 1),
    "einsum": lambda: rankone.einsum("ij,jk,kl", a, a, a),
    "min_plus": lambda: rankone.min_plus(a, a),
    "max_plus": lambda: rankone.max_plus(whole, whole),
    "matmul_mod": lambda: rankone.matmul_mod(whole, whole, 7),
    "nearest": lambda: rankone.nearest(a, a, 2),
    "explain": lambda: rankone.explain(a, a),
    "accelerate": accelerated,
}
FAILING = {
    "wrong shape": lambda: rankone.matmul(a, wrong),
    "wrong lists": lambda: rankone.matmul([[1.0, 2.0]], [[3.0]]),
    "ragged lists": lambda: rankone.matmul([[1.0]], [[3.0], []]),
    "wrong out": lambda: rankone.matmul(a, a, out=wrong),
    "wrong keyword": lambda: rankone.matmul(a, a, alpha=2),
    "too large": lambda: rankone.matmul(endless, endless.T),
    "overflow": lambda: rankone.matmul(huge, huge),
    "overflow in out": lambda: rankone.matmul(huge, huge, out=out),
    "overflow in the gufunc": lambda: rankone.matmul(huge, huge, order="F"),
    "overflow in gemm": lambda: rankone.gemm(huge, huge, out),
    "wrong c": lambda: rankone.gemm(a, a, wrong),
    "wrong for packed": lambda: wrong @ packed,
    "wrong for dense": lambda: rankone.dense(wrong, a, row),
    "wrong for einsum": lambda: rankone.einsum("ij,jk", a, wrong),
    "wrong for min_plus": lambda: rankone.min_plus(a, wrong),
    "wrong for matmul_mod": lambda: rankone.matmul_mod(whole, a, 7),
    "wrong for nearest": lambda: rankone.nearest(a, a * np.nan, 2),
}
ERRORS = (ValueError, TypeError, FloatingPointError)
WATCHED = (a, out, whole, row, wrong, huge, mid, endless, packed, a.dtype, whole.dtype)
WATCHED += (np.ndarray, np.float64, None, NotImplemented)


@pytest.fixture(autouse=True)
def no_new_kernels(monkeypatch):
    """A shape that earned one in the middle of a test would look like a leak."""
    monkeypatch.setattr(shapes.shape_table.python, "room", 0)


def usage():
    """Reference counts, and the number of blocks that Python has allocated."""
    gc.collect()
    return np.array([*map(sys.getrefcount, WATCHED), sys.getallocatedblocks()])


def resident_pages():
    status = Path("/proc/self/statm")
    return int(status.read_text().split()[1]) if status.exists() else 0


def assert_nothing_grows(calls, times):
    def repeat(count):
        for call in calls:
            for _ in range(count):
                with suppress(*ERRORS):
                    call()

    with np.errstate(over="raise"):
        repeat(100)
        before, pages = usage(), resident_pages()
        repeat(times)
    assert np.abs(usage() - before).max() < 200  # one leak a call would be `times`
    assert resident_pages() - pages < 100


@pytest.mark.parametrize("times", [500, pytest.param(30_000, marks=pytest.mark.slow)])
def test_every_entry(times):
    for call in SUCCEEDING.values():
        call()
    for call in FAILING.values():
        with np.errstate(over="raise"), pytest.raises(ERRORS):
            call()
    assert_nothing_grows([*SUCCEEDING.values(), *FAILING.values()], times)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matmul", "scalar", "out", "gufunc", "overflow", "wrong shape"])
def test_a_million_calls_of_a_native_entry(name):
    assert_nothing_grows([(SUCCEEDING | FAILING)[name]], 10**6)
