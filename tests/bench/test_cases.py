import numpy as np
import pytest

from rankone.bench.cases import agrees
from rankone.bench.products import operand, product


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_agrees_allows_rounding_and_nothing_more(random, dtype):
    a, b = (operand(random, (60, 60), dtype) for _ in range(2))
    expected = a @ b
    assert agrees(a[:, ::-1] @ b[::-1], expected, 60)
    assert not agrees(a[:, 1:] @ b[1:], expected, 60)
    assert not agrees(expected[None], expected, 60)
    for bad in (np.nan, np.inf, expected[-1, -1] + 0.05):
        spoiled = expected.copy()
        spoiled[-1, -1] = bad
        assert not agrees(spoiled, expected, 60)


def test_integers_must_be_equal():
    assert not agrees(np.array([2**62 + 1]), np.array([2**62]))


@pytest.mark.parametrize(
    ("layout", "strides"),
    [("N", (20, 5, 1)), ("T", (20, 1, 4)), ("S", (42, 7, 1)), ("H", (5, 15, 1)), ("K", (4, 1, 12))],
)
def test_layouts(random, layout, strides):
    array = operand(random, (3, 4, 5), "int8", layout)
    assert (array.shape, array.strides) == ((3, 4, 5), strides)


@pytest.mark.parametrize(
    ("dtype", "exact"),
    [("bool", True), ("int8", True), ("uint16", True), ("int32", False), ("int64", False)],
)
def test_the_cast_is_a_peer_only_where_it_is_exact(random, dtype, exact):
    a, b = (operand(random, (30, 30), dtype) for _ in range(2))
    peers = product(a, b).peers
    assert ("cast" in peers) == exact
    for peer in peers.values():
        np.testing.assert_array_equal(peer.call(), a @ b, strict=True)
