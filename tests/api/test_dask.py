import operator
import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
matmul = pytest.importorskip("rankone.dask").matmul


def lazy(array, chunks):
    """Chunks that a task has to make, as when they are read from disk."""
    return da.from_array(array, chunks).map_blocks(np.copy, dtype=array.dtype)


def deep_operands():
    a, b = np.random.default_rng(0).normal(size=(2, 60, 400))
    return lazy(a, (30, 25)), lazy(b.T, (25, 40))


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "u8", "f2", "f4", "f8", "c16", "O"])
def test_every_dtype_with_uneven_chunks(dtype):
    a, b = np.random.default_rng(1).integers(9, size=(2, 20, 50)).astype(dtype)
    product = matmul(lazy(a, ((3, 17), (1, 20, 0, 29))), lazy(b.T, (7, 11)))
    assert product.dtype == dtype
    assert_array_equal(product.compute(), a @ b.T, strict=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((14,), (14,)),
        ((14,), (2, 14, 5)),
        ((4, 5, 14), (14,)),
        ((4, 1, 5, 14), (5, 14, 4)),
        ((1, 14), (14, 1)),
        ((4, 0), (0, 5)),
        ((0, 14), (14, 5)),
    ],
)
def test_shapes(a_shape, b_shape):
    random = np.random.default_rng(2)
    a, b = random.integers(9, size=a_shape), random.integers(9, size=b_shape).astype("f4")
    for right in (lazy(b, 2), b):
        product = matmul(lazy(a, 3), right)
        assert product.shape == (a @ b).shape
        assert_array_equal(product.compute(), a @ b, strict=True)


def test_products_that_share_and_feed_each_other():
    a = np.random.default_rng(3).integers(9, size=(12, 12))
    x = lazy(a, 2) + 1
    gram, centred = matmul(x.T, x), x - x.max()
    results = da.compute(matmul(gram, gram), matmul(centred, x[::-1]), x.sum())
    a = a + 1
    expected = a.T @ a @ a.T @ a, (a - a.max()) @ a[::-1], a.sum()
    for ours, theirs in zip(results, expected, strict=True):
        assert_array_equal(ours, theirs)


def test_bad_shapes():
    with pytest.raises(ValueError, match="don't match"):
        matmul(da.ones((3, 1)), da.ones((4, 3)))
    with pytest.raises(ValueError, match="scalar"):
        matmul(da.ones(3), 2)
    x = da.arange(5)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        matmul(x[x > 1], x[x > 1])


def test_float16_is_rounded_once():
    ones = da.ones((2, 2052), chunks=(2, (2049, 1, 1, 1)), dtype="f2")
    assert_array_equal(matmul(ones, ones.T).compute(), np.full((2, 2), 2052, "f2"), strict=True)


def test_a_deep_product_needs_half_of_dasks_memory():
    random = da.random.default_rng(4)
    a, b = (
        random.random((400, 3200), chunks=(400, 50)),
        random.random((3200, 400), chunks=(50, 400)),
    )

    def peak(multiply):
        product = multiply(a, b)
        product.compute()  # compiles, and claims the workspace
        tracemalloc.start()
        product.compute(num_workers=2)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(matmul) < peak(operator.matmul) / 2


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            yield client


def test_every_scheduler_gives_the_same_bits(client):
    a, b = deep_operands()
    expected = matmul(a, b).compute(scheduler="synchronous")
    np.testing.assert_allclose(expected, a.compute() @ b.compute(), atol=1e-11, equal_nan=False)
    assert_array_equal(matmul(a, b).compute(scheduler="threads"), expected)
    assert_array_equal(client.compute(matmul(a, b)).result(), expected)
    held = client.persist(a)
    for left in (held, held + 0):
        assert_array_equal(client.compute(matmul(left, b)).result(), expected)


def test_a_worker_killed_midway(client, tmp_path):
    def die_once(chunk, block_id=None):
        if block_id == (0, 9) and not (tmp_path / "died").exists():
            (tmp_path / "died").write_text(str(os.getpid()))
            os._exit(1)
        return chunk

    a, b = deep_operands()
    result = client.compute(matmul(a.map_blocks(die_once, dtype=a.dtype), b)).result()
    assert int((tmp_path / "died").read_text()) != os.getpid()
    assert_array_equal(result, matmul(a, b).compute(scheduler="synchronous"))
