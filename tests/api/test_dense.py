import math
from decimal import Decimal, localcontext

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rankone
from rankone.api.dense import dense
from rankone.api.packed import pack


def normal_cdf(x):
    """math.erfc, corrected to first order for the rounding of its argument."""
    z = -x / Decimal(2).sqrt()
    slope = Decimal(2 / math.sqrt(math.pi)) * (-z * z).exp()
    if z < 20:
        return (Decimal(math.erfc(z)) - slope * (z - Decimal(float(z)))) / 2
    # Here erfc nears underflow, and its asymptotic series is exact enough.
    series = sum(math.prod(range(1, 2 * n, 2)) / (-2 * z * z) ** n for n in range(12))
    return slope / (4 * z) * series


DEFINITIONS = {
    "relu": lambda x: max(x, 0),
    "gelu": lambda x: x * normal_cdf(x),
    "silu": lambda x: x / (1 + (-x).exp()),
    "tanh": lambda x: x if abs(x) < 1e-15 else 1 - 2 / ((2 * x).exp() + 1),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
}
AT_INFINITIES = {"tanh": [-1, 1], "sigmoid": [0, 1]}
FLOATS = [np.float32, np.float64]


def activate(name, x):
    """With no terms in the product, the bias goes straight to the activation."""
    return dense(np.ones((1, 0), x.dtype), pack(np.ones((0, len(x)), x.dtype)), x, name)[0]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_activations_are_within_a_few_ulp(rng, name, dtype):
    tiny = np.geomspace(np.finfo(dtype).smallest_subnormal, 1, 200)
    spread = [rng.uniform(0, end, 400) for end in (1, 6, 15, 40, 115, 760)]
    x = np.concatenate([tiny, *spread]).astype(dtype)
    x = np.concatenate([x, -x])
    with localcontext(prec=40):
        exact = np.array([float(DEFINITIONS[name](Decimal(value))) for value in x.tolist()])
    ulps = abs(activate(name, x) - exact) / np.spacing(abs(exact).astype(dtype))
    assert ulps.max() <= (6 if name == "gelu" else 4)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_extremes_are_right_and_raise_no_flag(target, name, dtype):
    low, high = AT_INFINITIES.get(name, [0, np.inf])
    big, small = np.finfo(dtype).max, 16 * np.finfo(dtype).smallest_normal
    near_zero = {"relu": small, "tanh": small, "sigmoid": 0.5}.get(name, small / 2)
    x = np.array([np.nan, -np.nan, -np.inf, -big, np.inf, big, 500, small] * 3, dtype)
    expected = [np.nan, np.nan, low, low, high, min(high, big), min(high, 500), near_zero] * 3
    with np.errstate(all="raise"):
        in_vectors, alone = activate(name, x), activate(name, np.repeat(x, 2)[::2])
    assert_array_equal(in_vectors, alone)
    ulp = np.finfo(dtype).eps
    np.testing.assert_allclose(in_vectors, np.array(expected, dtype), rtol=2 * ulp)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DEFINITIONS)
def test_vectors_and_single_elements_have_the_same_bits(target, rng, name, dtype):
    x = (10 * rng.standard_normal(2000)).astype(dtype)
    assert activate(name, x).tobytes() == activate(name, np.repeat(x, 2)[::2]).tobytes()


@pytest.mark.parametrize("shape", [(1, 300, 70), (50, 600, 33), (40, 5, 1), (2, 17_000, 9)])
@pytest.mark.parametrize("arrange", [pack, np.asarray, np.asfortranarray])
def test_it_is_the_product_then_the_bias_then_the_activation(rng, shape, arrange):
    x, w, bias = (
        rng.standard_normal(part, np.float32) for part in (shape[:2], shape[1:], shape[2])
    )
    for left in (x, np.asfortranarray(x), np.stack([[x, -x]] * 2).transpose(1, 0, 2, 3), x[0]):
        product = rankone.matmul(left, arrange(w))
        assert_array_equal(dense(left, arrange(w)), product, strict=True)
        assert_array_equal(dense(left, arrange(w), bias), product + bias, strict=True)
        expected = np.maximum(product + bias, 0)
        assert_array_equal(dense(left, arrange(w), bias, "relu"), expected, strict=True)


def test_a_row_has_the_same_bits_at_every_batch_size(rng):
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(70, 400), (400, 301), 301])
    whole = dense(x, pack(w), bias, "gelu")
    for rows in (1, 2, 7):
        assert dense(x[:rows], pack(w), bias, "gelu").tobytes() == whole[:rows].tobytes()


@pytest.mark.parametrize("arrange", [pack, np.asarray])
@pytest.mark.parametrize(
    ("x", "w", "result"),
    [
        (np.float16, np.float16, np.float16),
        (np.float32, ml_dtypes.bfloat16, np.float32),
        (np.uint8, np.float32, np.float32),
        (np.int8, np.int8, np.float64),
    ],
)
def test_dtypes(arrange, x, w, result):
    found = dense(np.full((1, 2), 100, x), arrange(np.full((2, 2), 3, w)), [0.5, -700], "relu")
    assert_array_equal(found, np.array([[600.5, 0]], result), strict=True)


def test_float16_is_rounded_only_at_the_end():
    x, w = np.full((1, 2), 256, np.float16), np.full((2, 1), 256, np.float16)
    assert dense(x, w, [-131071.0]).tolist() == [[1]]


def test_input_as_people_write_it():
    for bias in (1, [1], [1, 1], [[1, 1]]):
        assert dense([[1, 2]], [[1, -1], [1, -1]], bias, " ReLU ").tolist() == [[4, 0]]


def test_a_real_overflow_is_reported():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        dense([[1e308]], [[1.0]], [1e308], "relu")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1], [[1]], None, "swish"), ValueError, "relu, gelu, silu, tanh, sigmoid"),
        (([1], [[1]], None, np.tanh), TypeError, "relu, gelu, silu, tanh, sigmoid"),
        (([1], [[1]], [1, 2]), ValueError, r"bias needs shape \(1,\)"),
        (([1], [1]), ValueError, r"shape \(k, n\)"),
        (([1, 2], [[1]]), ValueError, "2 columns against 1 rows"),
        (([1j], [[1]]), TypeError, "x is complex128"),
        (([1], [[1]], [1j]), TypeError, "bias is complex128"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        dense(*arguments)


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    x, w = torch.tensor([[1.0, -2.0]]), pack(torch.eye(2, dtype=torch.bfloat16))
    assert torch.equal(dense(x, w, torch.ones(2), "relu"), torch.tensor([[2.0, 0.0]]))
    assert torch.equal(x @ w, x)
    assert torch.equal(rankone.nearest(x, torch.eye(2), 2)[1], torch.tensor([[0, 1]]))
