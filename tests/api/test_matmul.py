"""matmul against numpy.matmul."""

import inspect
import pickle
import sys
import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy._core.tests import test_multiarray
from support import LAYOUTS, assert_same_bits, draw, expected_product, guarded, laid_out

import rankone
from rankone.runtime.gufunc import own_gufunc


class TestNumpysOwn(test_multiarray.TestMatmul):
    matmul = staticmethod(rankone.matmul)

    @pytest.fixture(autouse=True)
    def also_where_it_names_numpy(self, monkeypatch):
        class Numpy:
            matmul = staticmethod(rankone.matmul)

            def __getattr__(self, name):
                return getattr(np, name)

        monkeypatch.setattr(test_multiarray, "np", Numpy())


def whole_numbers(rng, shape, dtype=float):
    """Their products are exact in any order, so NumPy's bits are ours."""
    return rng.integers(-9, 10, shape).astype(dtype)


@settings(max_examples=300)
@given(
    shapes=mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=9, max_dims=3
    ),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * 3),
    dtype=st.sampled_from("fdDi"),
)
def test_shapes_and_strides(shapes, layouts, dtype):
    rng = np.random.default_rng(0)
    a, b = (
        laid_out(whole_numbers(rng, shape, dtype), layout)
        for shape, layout in zip(shapes.input_shapes, layouts, strict=False)
    )
    expected, result = np.matmul(a, b), rankone.matmul(a, b)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected, strict=True)
    if np.ndim(expected):
        out = laid_out(np.full_like(expected, 99), layouts[2])
        assert rankone.matmul(a, b, out=out) is out
        assert_same_bits(out, result)


@settings(max_examples=60)
@given(
    sizes=st.tuples(*[st.integers(1, 40) | st.integers(41, 600)] * 3),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * 3),
    dtype=st.sampled_from("fd"),
    threads=st.sampled_from([1, 2, 3, 7]),
)
def test_larger_shapes_and_strides(sizes, layouts, dtype, threads):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b, out = (
        laid_out(whole_numbers(rng, shape, dtype), layout)
        for shape, layout in zip([(m, k), (k, n), (m, n)], layouts, strict=True)
    )
    with rankone.threads(threads):
        np.testing.assert_array_equal(rankone.matmul(a, b, out), a @ b)


def test_the_result_is_laid_out_as_numpy_lays_it_out(rng):
    a = whole_numbers(rng, (3, 4, 5, 5))
    views = [
        a,
        a[0],
        a[:, :1],
        a.transpose(0, 1, 3, 2),
        np.asfortranarray(a),
        a[::-1],
        np.ascontiguousarray(a.swapaxes(0, 1)).swapaxes(0, 1),
    ]
    for x, y, order in product(views, views, "KCFA"):
        keywords = {} if order == "K" else {"order": order}
        result, expected = rankone.matmul(x, y, **keywords), np.matmul(x, y, **keywords)
        assert result.strides == expected.strides
        np.testing.assert_array_equal(result, expected)


def test_rare_keywords_go_through_our_own_gufunc(rng):
    assert isinstance(own_gufunc(), np.ufunc)
    a, b = draw(rng, (300, 4, 2), "d"), draw(rng, (300, 5, 2), "d")
    result = rankone.matmul(a, b, axes=[(1, 0), (0, 1), (0, 1)])
    assert_same_bits(result, expected_product(a.T, b.transpose(2, 0, 1)).transpose(1, 2, 0))
    x, y = a[..., 0].T, b[..., 0]
    assert_same_bits(
        rankone.matmul(x, y, dtype="f"), expected_product(x.astype("f"), y.astype("f"))
    )
    assert_same_bits(rankone.matmul(x, y, signature="dd->d"), expected_product(x, y))
    out = np.zeros((4, 5), int)
    assert rankone.matmul(x, y, out=(out,), casting="unsafe") is out
    assert_same_bits(out, expected_product(x, y).astype(int))


def test_input_as_people_write_it(rng, tmp_path):
    a, b = draw(rng, (5, 40), "d"), draw(rng, (40, 6), "d")
    expected = rankone.matmul(a, b)
    mapped = np.memmap(tmp_path / "a", float, "w+", shape=a.shape)
    mapped[:] = a
    read_only = np.broadcast_to(a, a.shape)
    for same in (a.tolist(), tuple(a), a.astype(">f8"), read_only, mapped, memoryview(a)):
        result = rankone.matmul(same, b)
        assert type(result) is np.ndarray
        assert_same_bits(result, expected)
    assert_same_bits(rankone.matmul(a, b, None), expected)
    assert_same_bits(rankone.matmul(a, b, out=np.zeros((5, 6), ">f8")).astype(float), expected)
    assert_same_bits(rankone.matmul(np.broadcast_to(a[0], a.shape), b), expected[[0] * 5])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_keep_their_own_rules():
    class Overrides:
        def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
            return ufunc

    assert type(rankone.matmul(np.matrix(np.eye(2)), np.eye(2))) is np.matrix
    assert type(rankone.matmul(np.eye(2), np.ma.array(np.eye(2)))) is np.ma.MaskedArray
    assert rankone.matmul(np.eye(2), Overrides()) is np.matmul


@pytest.mark.parametrize("n", [3, 300])
@pytest.mark.parametrize("keywords", [{}, {"order": "C"}])
def test_out_may_overlap_an_input(rng, n, keywords):
    w, x = whole_numbers(rng, (n, n)), whole_numbers(rng, (n + 1, n))
    for choose in (
        lambda w, x: (w, x[1:], w),
        lambda w, x: (w, x[0], x[0]),
        lambda w, x: (w, x[1:], x[:-1]),
        lambda w, x: (w, w, w.T),
    ):
        a, b, out = choose(w.copy(), x.copy())
        expected = a @ b
        np.testing.assert_array_equal(rankone.matmul(a, b, out=out, **keywords), expected)


@pytest.mark.parametrize(
    ("a", "b", "out", "error"),
    [
        (np.ones((2, 3)), np.ones((4, 2)), np.full((2, 2), 7.0), ValueError),
        (np.ones((2, 2, 3)), np.ones((3, 3, 2)), np.full((2, 2, 2), 7.0), ValueError),
        (np.ones((2, 3)), np.ones((3, 2)), np.full((2, 3), 7.0), ValueError),
        (np.ones((2, 2, 3)), np.ones((3, 2)), np.full((1, 2, 2), 7.0), ValueError),
        (
            np.ones((2, 3)),
            np.ones((3, 2)),
            np.broadcast_to(np.full((2, 2), 7.0), (2, 2)),
            ValueError,
        ),
        (np.ones((2, 3)), np.ones((3, 2)), np.full((2, 2), 7), TypeError),
        (np.array(2.0), np.ones(1), np.full(1, 7.0), ValueError),
        (2, np.ones(1), np.full(1, 7.0), ValueError),
        (np.array(["a"]), np.array(["b"]), np.full((), 7.0), TypeError),
    ],
)
def test_bad_input_gets_numpys_error_and_changes_nothing(a, b, out, error):
    with pytest.raises(error) as theirs:
        np.matmul(a, b, out=out)
    with pytest.raises(error) as ours:
        rankone.matmul(a, b, out=out)
    assert str(ours.value).split(":")[0] == str(theirs.value).split(":")[0]
    assert (out == 7).all()


def test_bad_calls():
    x = np.eye(2)
    for arguments, keywords in [
        ((), {}),
        ((x,), {}),
        ((x, x, x, x), {}),
        ((x, x, x), {"out": x}),
        ((x, x), {"where": True}),
        ((x,), {"out": x}),
    ]:
        with pytest.raises(TypeError, match="matmul"):
            rankone.matmul(*arguments, **keywords)
    huge = np.broadcast_to(1.0, (2**29, 1))
    with pytest.raises(MemoryError):
        rankone.matmul(huge, huge.T)


@pytest.mark.parametrize("n", [1, 32])
def test_float16_reports_underflow_when_numpy_does(target, n):
    small = np.full((1, n), 2.0**-14, np.float16)
    with np.errstate(under="raise"):
        for multiply in (np.matmul, rankone.matmul):
            assert (multiply(np.float16([[0], [2**-10]]), small).T == [0, 2**-24]).all()
            for factor in (2**-14, 1.5 * 2**-10):
                with pytest.raises(FloatingPointError, match="underflow"):
                    multiply(np.float16([[0], [factor]]), small)


def test_zeros():
    assert_same_bits(
        rankone.matmul(np.ones((5, 0), int), np.ones((0, 5), int)), np.zeros((5, 5), int)
    )
    for k, n in product((1, 40, 300), (1, 9)):
        for x in (-0.0, -1e-200):  # the second underflows to -0
            assert_same_bits(
                rankone.matmul(np.full((3, k), x), np.full((k, n), 1e-200)), np.zeros((3, n))
            )
    with pytest.warns(RuntimeWarning, match="invalid value encountered in matmul"):
        assert np.isnan(rankone.matmul(np.zeros(1), np.full((1, 2), np.inf))).all()


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "complex64", "float16", "int8", "int64", "bool"]
)
def test_no_access_past_an_array(target, rng, dtype):
    shapes = [
        (1, 13, 1),
        (1, 45, 1),
        (7, 13, 5),
        (6, 67, 1),
        (13, 19, 35),
        (1, 301, 2051),
        (48, 259, 301),
    ]
    for (m, k, n), orders, at_end in product(shapes, ["CC", "CF", "FC", "FF"], (True, False)):
        a, b = (
            guarded(draw(rng, shape, dtype).copy(order), at_end)
            for shape, order in zip([(m, k), (k, n)], orders, strict=True)
        )
        expected = rankone.matmul(a.copy("K"), b.copy("K"))
        assert_same_bits(
            rankone.matmul(a, b, out=guarded(np.zeros_like(expected), at_end)), expected
        )


def test_strides_past_two_gigabytes(rng):
    memory = np.zeros(2**30 + 80)  # untouched pages cost nothing
    a = np.lib.stride_tricks.as_strided(memory, (3, 40), (2**32, 8))
    a[:] = whole_numbers(rng, a.shape)
    b = whole_numbers(rng, (40, 40))
    for x, y in [(a, b), (a, b[0]), (b, a.T), (a.T, b[:3]), (b[:, :3], a)]:
        np.testing.assert_array_equal(rankone.matmul(x, y), x.copy() @ y.copy())
    out = np.lib.stride_tricks.as_strided(memory[40:], a.shape, a.strides)
    np.testing.assert_array_equal(rankone.matmul(a.copy(), b, out=out), a.copy() @ b)


def test_operands_are_never_copied_whole():
    a, b = np.ones((4000, 8000), np.uint8)[:, ::2], np.ones((40, 4000), np.float32).T
    rankone.matmul(a, b, dtype=float)
    tracemalloc.start()
    result = rankone.matmul(a, b, dtype=float)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 4000).all()
    assert peak < result.nbytes + 100_000


def test_it_is_an_ordinary_function():
    assert pickle.loads(pickle.dumps(rankone.matmul)) is rankone.matmul
    assert "matrix product" in rankone.matmul.__doc__
    assert list(inspect.signature(rankone.matmul).parameters)[:4] == ["a", "b", "out", "dtype"]


def test_no_references_leak():
    a, wrong, huge, out = np.ones((3, 3)), np.ones((4, 4)), np.full((3, 3), 1e300), np.ones((3, 3))

    def calls():
        (
            rankone.matmul(a, a),
            rankone.matmul(a[0], a[0]),
            rankone.matmul(a, a, out),
            rankone.gemm(a, a, out),
        )
        rankone.matmul(a, a, dtype=float), rankone.matmul(a, a, order="F")
        for x, y in [(a, wrong), (huge, huge)]:
            for keywords in ({}, {"out": out}):
                try:
                    rankone.matmul(x, y, **keywords)
                except (ValueError, FloatingPointError):
                    out[:] = 0

    watched = (a, wrong, huge, out, a.dtype, NotImplemented, np.ndarray)
    with np.errstate(over="raise"):
        calls()
        before, blocks = [sys.getrefcount(x) for x in watched], sys.getallocatedblocks()
        for _ in range(2000):
            calls()
    assert [sys.getrefcount(x) for x in watched] == before
    assert sys.getallocatedblocks() - blocks < 500
