"""Floating-point flags and modes: no warning false, none lost."""

import ctypes
from itertools import product

import numpy as np
import pytest
from support import LAYOUTS, assert_same_bits, laid_out

import rankone
from rankone.codegen import jit, machine
from rankone.codegen.control import function
from rankone.codegen.targets import chosen_target
from rankone.codegen.values import Int


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_padding_raises_nothing(target, dtype):
    shapes = [
        (1, 1, 1),
        (5, 3, 2),
        (7, 5, 3),
        (9, 3, 13),
        (5, 45, 1),
        (50, 300, 301),
        (1, 300, 2051),
    ]
    with np.errstate(all="raise"):
        for (m, k, n), layout, (x, y) in product(
            shapes, LAYOUTS[:4], [(np.inf, 1), (1, np.inf), (np.nan, 0)]
        ):
            a, b = (
                laid_out(np.full((m, k), x, dtype), layout),
                laid_out(np.full((k, n), y, dtype), layout),
            )
            assert_same_bits(rankone.matmul(a, b), np.full((m, n), x * y, dtype))


def test_converting_one_float16_leaves_the_rest_of_its_register_alone(target, rng):
    """Read as halves, what a register held before is a signalling NaN one time in 64."""
    with np.errstate(invalid="raise", over="raise"):
        for m, k, n in [(1, 30, 3), (7, 300, 2), (3, 45, 1)] * 200:
            a, b = rng.standard_normal((m, 2 * k)), rng.standard_normal((2 * k, n))
            assert np.isfinite(rankone.matmul(a.astype("e")[:, ::2], b.astype("e")[::2])).all()


@pytest.mark.parametrize("n", [1, 2, 3, 7])
def test_a_specialised_kernel_raises_nothing_false(target, eager_stacks, n):
    a, b = np.full((50, 3, 3), np.inf, "f"), np.ones((50, 3, n), "f")
    assert rankone.explain(a, b).path == "stack"
    with np.errstate(all="raise"):
        assert np.isinf(rankone.matmul(a, b)).all()


@pytest.mark.parametrize("keywords", [{}, {"order": "C"}])
@pytest.mark.parametrize(
    ("x", "y", "error"),
    [(1e300, 1e300, "overflow"), (np.inf, 0, "invalid"), (1e-300, 1e-300, "underflow")],
)
def test_an_error_on_any_thread_reaches_the_caller(keywords, x, y, error):
    for corner in product((0, -1), repeat=2):
        a, b = np.ones((600, 300)), np.ones((300, 600))
        a[corner[0]], b[:, corner[1]] = x, y
        with rankone.threads(3), np.errstate(all="raise"):
            with pytest.raises(FloatingPointError, match=f"{error}.* in matmul"):
                rankone.matmul(a, b, **keywords)
            assert (rankone.matmul(a[1:-1], b[:, 1:-1], **keywords) == 300).all()


def test_another_librarys_mode_is_ignored_and_kept(rng):
    target = chosen_target()
    # Round toward zero, and flush subnormals.
    register, odd = ("mxcsr", 0xE040) if target.is_x86 else ("fpcr", 7 << 22)

    @function
    def toggle(bits: Int) -> Int:
        before = machine._read(register)
        machine._write(register, before ^ bits)
        return before & bits

    flip = jit.compile_callable(toggle, target)
    cases = [(rng.random((n, n)) * 1e-310, rng.random((n, n))) for n in (4, 300)]
    expected = [rankone.matmul(a, b) for a, b in cases]
    flip(ctypes.c_int64(odd))
    try:
        results = [rankone.matmul(a, b) for a, b in cases]
    finally:
        kept = flip(odd)
    assert kept == odd
    for result, right in zip(results, expected, strict=True):
        assert result.all()
        assert_same_bits(result, right)
