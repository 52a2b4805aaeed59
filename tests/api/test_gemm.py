from itertools import product

import numpy as np
import pytest
import reference
from support import LAYOUTS, assert_same_bits, draw, expected_product, laid_out

import rankone


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(3, 5, 7), (70, 20, 310), (61, 530, 21), (50, 70, 1), (5, 33000, 3)]
)
def test_the_finished_sum_is_scaled_once(target, rng, dtype, m, k, n):
    a, b, old = (draw(rng, shape, dtype) for shape in [(m, k), (k, n), (m, n)])
    alpha, beta = np.array([0.3, -1.7], dtype)
    expected = reference.fma(np.full(1, alpha), expected_product(a, b), beta * old)
    for layout, threads in zip(LAYOUTS, (1, 2, 3, 7, 2, 1), strict=True):
        c = laid_out(old, layout)
        with rankone.threads(threads):
            assert rankone.gemm(a, b, c, alpha=alpha, beta=beta) is c
        assert_same_bits(c, expected)


def test_by_default_it_adds(rng):
    a, b, c = (draw(rng, shape, "d") for shape in [(900, 600), (600, 700), (900, 700)])
    expected = c + rankone.matmul(a, b)
    assert_same_bits(rankone.gemm(a, b, c), expected)


def test_blas_rules_for_zeros():
    ones, nans = np.ones((9, 9)), np.full((9, 9), np.nan)
    for alpha in (1, 2):
        assert (rankone.gemm(ones, ones, nans.copy(), alpha=alpha, beta=0) == 9 * alpha).all()
    assert (rankone.gemm(nans, nans, ones.copy(), alpha=0, beta=3) == 3).all()
    assert (rankone.gemm(nans, nans, nans.copy(), alpha=0, beta=0) == 0).all()
    assert (rankone.gemm(ones[:, :0], ones[:0], ones.copy(), alpha=np.inf, beta=3) == 3).all()
    with pytest.warns(RuntimeWarning, match="invalid"):
        assert np.isnan(rankone.gemm(0 * ones, np.inf * ones, ones.copy())).all()


def test_operands_broadcast_to_c(rng):
    for a_shape, b_shape, c_shape in [
        ((3, 4), (4, 5), (2, 6, 3, 5)),
        ((2, 1, 3, 4), (6, 4, 5), (2, 6, 3, 5)),
        ((4,), (4, 5), (3, 5)),
        ((3, 4), (4,), (3,)),
        ((4,), (4,), ()),
        ((3, 4), (4, 5), (0, 3, 5)),
    ]:
        a, b, c = (
            np.asarray(rng.integers(9, size=shape), float) for shape in (a_shape, b_shape, c_shape)
        )
        expected = 2 * (a @ b) + c
        np.testing.assert_array_equal(rankone.gemm(a.tolist(), b, c, alpha=2), expected)


def test_c_may_overlap_the_operands(rng):
    x = rng.integers(9, size=(300, 300)).astype(float)
    expected = x + x @ x.T
    np.testing.assert_array_equal(rankone.gemm(x, x.T, x), expected)
    expected = x[50:, 50:] - x[50:, :50] @ x[:50, 50:]
    np.testing.assert_array_equal(
        rankone.gemm(x[50:, :50], x[:50, 50:], x[50:, 50:], alpha=-1), expected
    )


def test_casts_of_the_same_kind(rng):
    for operands, output in product("?bHiqefdFD", [*"?bQiefdFD", ">f8"]):
        a, b, c = (
            rng.integers(3, size=(9, 9)).astype(dtype) for dtype in (operands, operands, output)
        )
        if np.can_cast(a.dtype, c.dtype, "same_kind"):
            expected = (2 * (a @ b) + 3 * c).astype(output)
            np.testing.assert_array_equal(
                rankone.gemm(a, b, c, alpha=2, beta=3), expected, strict=True
            )
        else:
            with pytest.raises(TypeError, match="same_kind"):
                rankone.gemm(a, b, c)


def test_integers_wrap(target, rng):
    for dtype in ("int8", "uint16", "int64"):
        a, b, c = (draw(rng, (20, 20), dtype) for _ in range(3))
        expected = 3 * c - a @ b
        assert_same_bits(rankone.gemm(a, b, c, alpha=-1, beta=3.0), expected)


def test_complex_scalars(target, rng):
    a, b, c = (
        rng.integers(9, size=(11, 11)) + 1j * rng.integers(9, size=(11, 11)) for _ in range(3)
    )
    expected = (2 - 3j) * (a @ b) + 1j * c
    np.testing.assert_array_equal(rankone.gemm(a, b, c, alpha=2 - 3j, beta=1j), expected)


def strided(shape, strides):
    return np.lib.stride_tricks.as_strided(np.full(9, 7.0), shape, strides)


@pytest.mark.parametrize(
    ("c", "keywords", "error", "message"),
    [
        (np.full((2, 3), 7.0), {}, ValueError, r"shape \(2, 2\)"),
        (np.full((2, 3), 7.0), {"alpha": 0}, ValueError, r"shape \(2, 2\)"),
        (np.full(2, 7.0), {}, ValueError, "doesn't fit"),
        (np.broadcast_to(7.0, (2, 2)), {}, ValueError, "read-only"),
        (strided((2, 2), (0, 8)), {}, ValueError, "overlaps itself"),
        (strided((2, 2), (8, 8)), {}, ValueError, "overlaps itself"),
        ([[7, 7], [7, 7]], {}, TypeError, "list"),
        (np.full((2, 2), 7), {"alpha": 0.5}, ValueError, "whole number"),
        (np.full((2, 2), 7), {"beta": np.nan}, ValueError, "whole number"),
        (np.full((2, 2), 7.0), {"beta": 1j}, TypeError, "complex"),
        (np.full((2, 2), 7.0), {"alpha": "2"}, TypeError, "alpha must be a number"),
        (np.full((2, 2), 7.0), {"alpha": np.ones(2)}, TypeError, "alpha must be a number"),
    ],
)
def test_bad_input_changes_nothing(c, keywords, error, message):
    with pytest.raises(error, match=message):
        rankone.gemm(np.ones((2, 3), int), np.ones((3, 2), int), c, **keywords)
    assert np.equal(c, 7).all()
