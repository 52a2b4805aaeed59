import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rankone
from rankone.api.packed import pack

BFLOAT16 = ml_dtypes.bfloat16
DTYPES = [bool, np.int8, np.uint32, np.int64, np.float16, BFLOAT16, "f4", "f8", "c8", "c16"]


def small_numbers(rng, shape, dtype):
    """Their sums are exact in any order."""
    values = rng.integers(-2, 3, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-2, 3, shape)
    return (rng.random(shape) < 0.05 if dtype is bool else values).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_agrees_with_numpy(target, rng, dtype):
    a, b = small_numbers(rng, (1, 531), dtype), small_numbers(rng, (531, 203), dtype)
    packed = pack(b)
    assert_array_equal(a @ packed, a @ b, strict=True)
    assert_array_equal(np.asarray(packed), b, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize(
    "shape",
    [(3, 0, 5), (3, 5, 0), (0, 5, 3), (1, 1, 1), (9, 99, 1), (2, 17_001, 35), (60, 300, 700)],
)
def test_shapes(rng, dtype, shape):
    a, b = small_numbers(rng, shape[:2], dtype), small_numbers(rng, shape[1:], dtype)
    with rankone.threads(3):
        assert_array_equal(a @ pack(b), a @ b, strict=True)
    assert_array_equal(np.asarray(pack(b)), b, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_row_has_the_same_bits_at_every_batch_size(rng, dtype):
    a, b = rng.standard_normal((50, 700), np.float32), rng.standard_normal((700, 90)).astype(dtype)
    whole = rankone.matmul(a, b)
    for layout in (b, np.asfortranarray(b), np.repeat(b, 2, axis=1)[:, ::2]):
        packed = pack(layout)
        for rows in (1, 2, 5, 7, 50):
            assert_array_equal(rankone.matmul(a[:rows], packed), whole[:rows], strict=True)
        assert_array_equal(a[3] @ packed, whole[3], strict=True)
    assert_array_equal(a[3] @ pack(b[:, :1]), whole[3, :1], strict=True)


@pytest.mark.parametrize("stored", [np.int8, np.float16, np.float32])
def test_threads_share_it_whatever_their_dtypes(rng, stored):
    b = small_numbers(rng, (70, 45), stored)
    packed, lefts = pack(b), [small_numbers(rng, (1, 70), left) for left in ["i8", "f8", "c8"] * 2]
    with ThreadPoolExecutor(6) as pool:
        for a, product in zip(lefts, pool.map(lambda a: a @ packed, lefts), strict=True):
            assert_array_equal(product, a @ b, strict=True)


def test_it_behaves_as_the_matrix_in_matmul(rng):
    a, b = small_numbers(rng, (4, 3, 2, 6), "f4"), small_numbers(rng, (6, 6), "f4")
    packed = pack(b)
    for left in (a, a.transpose(1, 0, 2, 3), a.tolist(), a.astype(">f4"), a.astype(object)):
        assert_array_equal(left @ packed, left @ b, strict=True)
    for keywords in ({"dtype": float}, {"order": "F"}, {"dtype": int, "casting": "unsafe"}):
        expected = np.matmul(a, b, **keywords)
        assert_array_equal(rankone.matmul(a, packed, **keywords), expected, strict=True)
    expected = a @ b
    for out in (np.empty(a.shape), np.empty((2, *a.shape), "f4"), a):
        assert rankone.matmul(a, packed, out=out) is out
        assert (out == expected).all()
    a @= packed
    assert_array_equal(a, expected @ b)
    assert isinstance(np.matmul(np.ma.array(b), packed), np.ma.MaskedArray)


def test_gemm_takes_it(rng):
    a, b, c = (small_numbers(rng, shape, "f8") for shape in [(5, 300), (300, 40), (5, 40)])
    for alpha, output in [(2, c.copy()), (0, c.copy()), (2, c.astype(">f8"))]:
        assert_array_equal(
            rankone.gemm(a, pack(b), output, alpha=alpha, beta=3), alpha * a @ b + 3 * c
        )


@pytest.mark.parametrize("dtype", [np.int8, BFLOAT16, np.float64])
def test_it_is_a_snapshot_that_pickles_as_the_matrix(rng, dtype):
    b = small_numbers(rng, (9, 8), dtype)
    before, packed = b.copy(), pack(b)
    b[...] = np.asarray(packed)[...] = 0
    assert packed.__reduce__()[1][0].tobytes() == before.tobytes()
    for same in (packed, pack(packed), pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
        assert (same.shape, same.dtype) == (before.shape, before.dtype)
        assert_array_equal(np.eye(9) @ same, before.astype(float))


def test_pickles_of_the_first_release_load():
    stored = pickle.loads((Path(__file__).parents[1] / "fixtures/packed.pickle").read_bytes())
    assert len(stored) == 12
    for name, packed in stored.items():
        b = (np.arange(15).reshape(3, 5) * (1 + 2j if "complex" in name else 1)).astype(name)
        assert type(packed) is rankone.Packed
        assert_array_equal(np.asarray(packed), b, strict=True)
        assert_array_equal(b.T @ packed, b.T @ b, strict=True)


def test_explain_gives_the_packed_products_plan():
    b = np.ones((300, 200), np.float32).T
    assert rankone.explain(b[:, 0], b).path == "dots"
    plan = rankone.explain(b[:, 0], pack(b))
    assert plan.path != "dots"
    assert "B" not in plan.packing


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_halves_stay_narrow(dtype):
    b = np.ones((100, 2000), dtype)
    packed = pack(b)
    assert (np.ones(100, np.float32) @ packed == 100).all()
    assert b.nbytes <= packed.nbytes < 1.1 * b.nbytes


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_padding_raises_no_flag(dtype):
    with np.errstate(all="raise"):
        assert np.isposinf(np.full((1, 3), np.inf, "f4") @ pack(np.ones((3, 5), dtype))).all()


def test_errors_name_their_cause():
    packed = pack(np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"shape \(k, n\)"):
        pack(np.ones(3))
    with pytest.raises(TypeError, match="object"):
        pack(np.ones((2, 2), object))
    with pytest.raises(ValueError, match="4 columns against 3 rows"):
        np.ones(4) @ packed
    with pytest.raises(TypeError, match="right operand"):
        packed @ np.ones(2)
    with pytest.raises(TypeError, match="right operand"):
        np.ones(2) + packed


def test_contractions_use_the_panels_or_unpack_once(rng):
    x, w = rng.standard_normal((3, 5, 40)), rng.standard_normal((40, 40))
    packed = rankone.pack(w)
    size = packed.nbytes
    for result in (
        rankone.dot(x, packed),
        rankone.tensordot(x, packed, 1),
        rankone.tensordot(x, packed, ([2], [0])),
        rankone.einsum("bik,kj", x, packed),
        rankone.einsum("...k,kj->...j", x, packed),
    ):
        np.testing.assert_array_equal(result, rankone.matmul(x, w), strict=True)
    assert packed.nbytes == size
    for subscripts in ("bik,jk->bij", "bik,kj->jbi", "bik,kk->bi", "bik,kj->bikj"):
        expected = rankone.einsum(subscripts, x, w)
        np.testing.assert_array_equal(rankone.einsum(subscripts, x, packed), expected, strict=True)
    assert packed.nbytes == size + w.nbytes
    with pytest.raises(ValueError, match="read-only"):
        rankone.einsum("ii->i", packed)[0] = 1
