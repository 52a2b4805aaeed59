"""matmul's shortcuts are taken, and change no result."""

import sys
from itertools import product
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest
from support import assert_same_bits, draw, expected_product, guarded, run_python

import rankone


def twice(a, b, **keywords):
    """The second call's result, and whether it was made without Python."""
    rankone.matmul(a, b, **keywords)
    module = sys.modules["rankone.api.matmul"]
    with patch.object(module, "as_array", wraps=module.as_array) as spy:
        return rankone.matmul(a, b, **keywords), not spy.called


@pytest.mark.parametrize("code", "?hilqQefdFD")
def test_dtype_in_every_spelling(rng, code):
    a, b, dtype = draw(rng, (3, 70), "?"), draw(rng, (70, 4), "?"), np.dtype(code)
    usual = [dtype, dtype.type, sys.intern(dtype.name), bool, int, float, complex]
    rare = [code, dtype.str, dtype.str[1:], dtype.newbyteorder("="), "".join(dtype.name)]
    for place, spelling in enumerate(usual + rare):
        result, native = twice(a, b, dtype=spelling)
        expected = np.matmul(a, b, dtype=spelling)
        assert_same_bits(result, expected)
        assert result.dtype.char == expected.dtype.char
        assert native or place >= len(usual), spelling


def test_a_route_serves_only_its_own_dtypes():
    x, out = np.full((1, 3), 100, np.int8), np.zeros((1, 1), np.int32)
    assert twice(x, x.T, dtype=np.int32, out=out) == (30000, True)
    assert twice(x, x.T, dtype=None) == (48, True)
    assert twice(x, x.T, out=out) == (48, False)
    for dtype in (np.uint8, ">i4", "no such"):
        with pytest.raises(TypeError):
            twice(x, x.T, dtype=dtype)


@pytest.mark.parametrize(
    "dtypes", [("f", "e"), ("f", ml_dtypes.bfloat16), ("d", "b"), ("F", "f"), ("i", "B")], ids=str
)
def test_a_row_or_two_converts_the_matrix_as_it_is_read(target, rng, dtypes):
    for m, (k, n) in product((1, 2), [(5, 131), (300, 259)]):
        a, b = guarded(draw(rng, (3, k), dtypes[0])), guarded(draw(rng, (k, n), dtypes[1]))
        assert "B" in rankone.explain(a, b).packing
        assert "B" not in rankone.explain(a[-m:], b).packing
        assert_same_bits(rankone.matmul(a[-m:], b), expected_product(a[-m:], b))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("m", "n"), [(5, 40), (32, 17), (70, 9)])
def test_booleans_go_on_while_one_result_is_false(target, m, n, threads):
    k = 16384 + 200
    for (i, j), p in product([(0, 0), (m - 1, n - 1)], (63, 64, 128, 4096, 16384, k - 1, None)):
        a, b = np.zeros((m, k), bool), np.zeros((k, n), bool)
        a[:, :2] = b[:2] = True
        a[i, 0] = b[1, j] = False  # so two terms make all true but (i, j)
        if p:
            a[i, p] = b[p, j] = True
        expected = np.ones((m, n), bool)
        expected[i, j] = bool(p)
        with rankone.threads(threads):
            assert_same_bits(rankone.matmul(a, b, out=np.ones((m, n), bool)), expected)


def test_booleans_stop_once_all_are_true():
    """Most of k lies beyond a guard page."""
    program = """
        import rankone
        from rankone.runtime import patience
        from support import guarded

        patience.limit.python.cycles = 0
        b = np.lib.stride_tricks.as_strided(guarded(np.ones((256, 40), bool)), (10_000, 40))
        print(rankone.matmul(np.ones((5, 10_000), bool), b).all())
    """
    assert run_python(program) == "True"


@pytest.mark.parametrize(
    ("dtype", "n", "k"), [("int16", 257, 9), ("float16", 255, 31), ("float64", 270, 16390)]
)
def test_a_triangles_blocks_keep_to_their_own_columns(target, rng, dtype, n, k):
    """A block that the diagonal cuts has rows with nothing to finish, or to add to."""
    a = rng.integers(3, size=(n, k)).astype(dtype)
    with rankone.threads(2):
        assert rankone.explain(a, a.T).path == "triangle"
        assert_same_bits(rankone.matmul(a, a.T), (a.astype(float) @ a.T).astype(dtype))
