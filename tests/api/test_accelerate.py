import ctypes
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rankone
from rankone.runtime import abi, gufunc

NAMES = [name for name in ("matmul", "matvec", "vecmat", "vecdot") if hasattr(np, name)]


def numpys_loops():
    ufuncs = [abi.Ufunc.layout.from_address(id(getattr(np, name))) for name in NAMES]
    return [list((ctypes.c_int64 * x.loop_count).from_address(x.loops)) for x in ufuncs]


def is_on():
    return set(gufunc.loops_for("matmul").values()) <= set(numpys_loops()[0])


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_it_nests_and_restores_exactly():
    before = numpys_loops()
    assert not is_on()
    with pytest.raises(KeyError), rankone.accelerate():
        with rankone.accelerate():
            assert is_on()
        assert is_on()
        raise KeyError
    assert numpys_loops() == before


def test_plain_calls_end_in_any_order():
    first, second = rankone.accelerate(), rankone.accelerate()
    first.restore()
    first.restore()
    assert is_on()
    second.restore()
    assert not is_on()


def test_the_operator_gets_our_bits():
    a, b = np.random.default_rng(0).normal(size=(2, 600, 600))
    with rankone.accelerate():
        product = a @ b
    assert_array_equal(product, rankone.matmul(a, b))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["?", "i4", "f2", "f8", "c16", "O"])
def test_each_ufunc_keeps_its_meaning(name, dtype):
    random = np.random.default_rng(1)
    shapes = {"matmul": ((3, 5), (5, 4)), "matvec": ((3, 5), (5,)), "vecmat": ((5,), (5, 4))}
    a, b = (random.integers(3, size=(2, *s)).astype(dtype) for s in shapes.get(name, [(5,)] * 2))
    a = a * (1 + 2j) if dtype == "c16" else a
    expected = getattr(np, name)(a, b)
    with rankone.accelerate():
        assert_array_equal(getattr(np, name)(a, b), expected, strict=True)


def test_switching_while_other_threads_multiply():
    a, stop = np.arange(1600.0).reshape(40, 40), threading.Event()
    expected, before = a @ a, numpys_loops()

    def multiply():
        while not stop.is_set():
            assert_array_equal(a @ a, expected)

    def switch():
        for _ in range(200):
            with rankone.accelerate():
                assert is_on()
                assert_array_equal(a @ a, expected)

    with ThreadPoolExecutor(4) as pool:
        multiplying = [pool.submit(multiply) for _ in range(2)]
        try:
            for switching in [pool.submit(switch) for _ in range(2)]:
                switching.result()
        finally:
            stop.set()
        for thread in multiplying:
            thread.result()
    assert numpys_loops() == before


FAILING = """
import signal, numpy as np, rankone
from rankone.codegen import jit

def expect(kind, a):
    try:
        a @ a
    except BaseException as error:
        assert type(error) is kind, repr(error)
    else:
        raise AssertionError("nothing was raised")

def refuse(*_, **__):
    raise ZeroDivisionError

rankone.accelerate()
small, large = np.ones((2, 2), "f4"), np.ones((4, 5, 30, 30))[::2, ::2]
load, jit.load = jit.load, refuse
expect(ZeroDivisionError, small)  # before the driver is loaded
jit.load = load
np.ones(2, "i4") @ np.ones(2, "i4")
jit.load = refuse
expect(ZeroDivisionError, small)
expect(ZeroDivisionError, large)  # NumPy has released the GIL, and calls the loop again
jit.load = load
assert (small @ small == 2).all() and (large @ large == 30).all()

if hasattr(signal, "setitimer"):
    huge, out = np.broadcast_to(1.0, (2000, 10**6)), np.zeros((2000, 2000))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1)
    try:
        np.matmul(huge, huge.T, out=out)
    except KeyboardInterrupt:
        assert out.min() < 10**6
    else:
        raise AssertionError("nothing was raised")
    assert (large @ large == 30).all()
"""


def test_exceptions_come_out_of_the_loop_as_themselves():
    done = python("-c", FAILING)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "selection",
    [
        ["numpy._core.tests.test_multiarray", "-k", "Matmul"],
        pytest.param(["numpy._core.tests.test_einsum"], marks=pytest.mark.slow),
        pytest.param(["numpy.linalg.tests.test_linalg", "-m", "not slow"], marks=pytest.mark.slow),
        pytest.param(
            ["numpy._core.tests.test_ufunc", "-k", "vec or matmul"], marks=pytest.mark.slow
        ),
    ],
    ids=lambda selection: selection[0].rpartition(".")[2],
)
def test_numpys_own_tests_pass_on_our_loops(selection, tmp_path):
    (tmp_path / "pytest.ini").touch()
    options = ["-q", "-c", "pytest.ini", "-p", "no:cacheprovider", "--pyargs", *selection]
    done = python("-m", "rankone", "run", "--report", "-m", "pytest", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    # Only since NumPy 2.4 does its einsum multiply with matmul.
    if "einsum" not in selection[0] or np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        assert re.search(r"^ all +[1-9]", done.stderr, re.MULTILINE), done.stderr
