"""Every dtype, and every pair of them."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from support import assert_same_bits, draw, expected_product, laid_out

import rankone

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(code) for code in "bBhHiIqQ"]
DTYPES = [np.dtype(bool), *INTEGERS, *map(np.dtype, "efdFD"), BFLOAT16]


def extreme(rng, shape, dtype):
    values = draw(rng, shape, dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values[rng.random(shape) < 0.2], values[rng.random(shape) < 0.2] = info.min, info.max
    return values


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("a_dtype", DTYPES, ids=str)
def test_every_pair(target, rng, a_dtype):
    for b_dtype in DTYPES:
        a, b = extreme(rng, (6, 70), a_dtype), extreme(rng, (70, 67), b_dtype)
        assert rankone.explain(a, b).target == target.name  # so it is not left to NumPy
        assert_same_bits(rankone.matmul(a, b), expected_product(a, b))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("a_dtype", DTYPES, ids=str)
def test_every_pair_along_k(rng, a_dtype):
    for b_dtype in DTYPES:
        a, b = extreme(rng, (5, 203), a_dtype), extreme(rng, (203, 1), b_dtype)
        assert_same_bits(rankone.matmul(a, b), expected_product(a, b))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_on_every_path(target, rng, dtype):
    shapes = [(1, 1, 1), (3, 0, 4), (24, 531, 131), (1, 300, 2100), (7, 333, 1), (2, 17000, 3)]
    for (m, k, n), layouts in product(shapes, [("C", "C"), ("F", "F"), ("reversed", "stepped")]):
        a, b = map(laid_out, (draw(rng, (m, k), dtype), draw(rng, (k, n), dtype)), layouts)
        if dtype.kind == "b" and k > 100:  # sparse enough that some results are false
            a[:, ::2] = b[1::2][:-1] = False
        rows = slice(-3, None)
        assert_same_bits(rankone.matmul(a, b)[rows], expected_product(a[rows], b))
    a = draw(rng, (48, 40), dtype)
    assert_same_bits(rankone.matmul(a, a.T), expected_product(a, a.T))


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "dtype"),
    [
        ("b", "b", "i"),
        ("B", "b", "i"),
        ("B", "B", "i"),
        ("B", "B", "q"),
        ("h", "h", "q"),
        ("i", "i", "q"),
        ("I", "I", "Q"),
        ("?", "?", "B"),
        ("?", "?", "i"),
        ("?", "?", "q"),
        ("?", "?", "f"),
        ("e", "e", "f"),
        ("f", "f", "d"),
        ("f", "f", "D"),
        (BFLOAT16, BFLOAT16, BFLOAT16),
    ],
    ids=str,
)
def test_narrow_in_wide_out(target, rng, a_dtype, b_dtype, dtype):
    for m, k, n in [(18, 1100, 35), (4, 1100, 1)]:
        a, b = extreme(rng, (m, k), np.dtype(a_dtype)), extreme(rng, (k, n), np.dtype(b_dtype))
        assert_same_bits(rankone.matmul(a, b, dtype=dtype), expected_product(a, b, dtype))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_the_worst_values_of_each_width_are_exact(target, dtype):
    widths = [7, 8, 10, 11, 15, 16, 30] + [31, 32, 62] * (dtype != "int32")
    for a_bits, b_bits in product(widths, repeat=2):
        for x, y in [
            (-(2**a_bits), -(2**b_bits)),
            (2**a_bits - 1, -(2**b_bits)),
            (2**a_bits, 2**b_bits),
        ]:
            a, b = np.full((18, 600), x).astype(dtype), np.full((600, 16), y).astype(dtype)
            assert_same_bits(rankone.matmul(a, b), np.full((18, 16), a[0] @ b[:, 0]))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("layout", ["C", "F", "stepped"])
def test_one_large_value_among_small_ones(target, rng, dtype, layout):
    a, b = (
        laid_out(rng.integers(100, size=shape).astype(dtype), layout)
        for shape in [(2, 37, 531), (2, 531, 43)]
    )
    small = rankone.explain(a, b).arithmetic
    for operand, place in product((a, b), [(-1, -1, -1), (-1, 0, -1), (0, -1, 0), (1, 20, 20)]):
        for large in (40000, np.iinfo(dtype).max // 2):
            old, operand[place] = operand[place], large
            assert_same_bits(rankone.matmul(a, b), a @ b)
            assert rankone.explain(a, b).arithmetic != small or not target.is_x86
            operand[place] = old


def test_integers_wrap_in_the_dtype_and_not_in_out():
    x = np.full(3, 100, np.int8)
    assert rankone.matmul(x, x, out=np.zeros((), np.int32)) == 48
    assert rankone.matmul(x, x, dtype=np.int32) == 30000
    assert rankone.matmul(np.uint8([255, 255]), np.int8([127, 127]), dtype=np.int32) == 64770


def test_long_and_long_long_stay_apart():
    for a, b in product("lqLQ", repeat=2):
        x, y = np.ones((2, 2), a), np.ones((2, 2), b)
        assert rankone.matmul(x, y).dtype.char == np.matmul(x, y).dtype.char


@pytest.mark.parametrize("shape", [(9, 70, 21), (9, 70, 1), (2, 2, 2)])
def test_any_nonzero_byte_is_true(target, rng, shape):
    m, k, n = shape
    a, b = (
        rng.choice(np.uint8([0] * 12 + [2, 4, 128]), size).view(bool) for size in [(m, k), (k, n)]
    )
    counts = (a.view(np.uint8) > 0).astype(int) @ (b.view(np.uint8) > 0)
    assert_same_bits(rankone.matmul(a, b).view(np.uint8), (counts > 0).astype(np.uint8))
    assert_same_bits(rankone.matmul(a, b, dtype=int), counts)


@pytest.mark.parametrize("half", [np.dtype("float16"), BFLOAT16], ids=str)
class TestHalves:
    def test_every_value_widens_exactly(self, target, half):
        values = np.arange(2**16, dtype=np.uint16).view(half)
        with np.errstate(invalid="ignore"):
            result = rankone.matmul(np.ones((1, 1), half), values[None], dtype=np.float32)
            assert_same_bits(result[0], values.astype(np.float32) + np.float32(0))

    @pytest.mark.parametrize("wide", ["float32", "float64"])
    def test_narrowing_rounds_once(self, target, half, wide):
        largest = np.array(ml_dtypes.finfo(half).max, half).view(np.uint16)
        lower = np.arange(largest + 1, dtype=np.uint16)
        below, above = lower.view(half), (lower + 1).view(half)
        low = below.astype(wide)
        middle = low + np.append(np.diff(low), low[-1] - low[-2]) / 2
        cases = [(np.nextafter(middle, 0), below), (np.nextafter(middle, np.inf), above)]
        cases += [
            (middle, np.where(lower % 2, above, below)),
            (np.array([np.nan, np.inf], wide), np.array([np.nan, np.inf], half)),
        ]
        for (values, rounded), sign in product(cases, (1, -1)):
            with np.errstate(over="ignore"):
                c = rankone.gemm(
                    np.full((1, 1), sign, wide),
                    values[None],
                    np.zeros((1, len(values)), half),
                    beta=0,
                )
            np.testing.assert_array_equal(c[0].astype(float), sign * rounded.astype(float))

    @pytest.mark.parametrize("k", [1024, 3000])
    def test_partial_sums_stay_wide(self, target, half, k):
        result = rankone.matmul(np.ones((7, k), half), np.ones((k, 9), half), dtype=np.float32)
        assert (result == k).all()


def test_float16_reports_overflow_when_numpy_does(target):
    ones = np.ones((2, 20), np.float16)
    with np.errstate(over="raise"):
        assert (rankone.matmul(np.float16([[65504, 15]] * 3), ones) == 65504).all()
        assert np.isinf(rankone.matmul(np.float16([[np.inf, 1]] * 3), ones)).all()
        with pytest.raises(FloatingPointError, match="overflow"):
            rankone.matmul(np.float16([[65504, 16]] * 3), ones)


def test_objects_and_long_doubles_go_to_numpy():
    big = np.array([[10**30, 1], [2, 3]], object)
    assert (rankone.matmul(big, big) == big @ big).all()
    long = np.arange(4, dtype=np.longdouble).reshape(2, 2) / 3
    assert_same_bits(rankone.matmul(long, long), long @ long)
