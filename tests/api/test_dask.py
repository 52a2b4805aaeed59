import itertools
import operator
import os
import tracemalloc
from collections import Counter
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal

import rankone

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


def chunkings(shape):
    """Cuts may coincide with each other and with the ends, which leaves empty chunks."""

    def sizes(length):
        cuts = st.lists(st.integers(0, length), max_size=6 if length > 3 else 2)
        return cuts.map(lambda cuts: tuple(np.diff([0, *sorted(cuts), length]).tolist()))

    return st.tuples(*map(sizes, shape))


@settings(max_examples=300)
@given(
    shapes=mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=5, max_dims=2
    ),
    dtype=st.sampled_from("?bd"),
    data=st.data(),
)
def test_any_chunking_gives_numpys_result(shapes, dtype, data):
    random = np.random.default_rng(5)
    a, b = (random.integers(-3, 9, size=shape).astype(dtype) for shape in shapes.input_shapes)
    product = matmul(*(lazy(x, data.draw(chunkings(x.shape))) for x in (a, b)))
    assert product.shape == shapes.result_shape
    assert_array_equal(product.compute(scheduler="synchronous"), a @ b, strict=True)
    blocks = da.compute(*product.to_delayed().ravel(), scheduler="synchronous")
    assert [block.shape for block in blocks] == list(itertools.product(*product.chunks))


@pytest.mark.parametrize("wanted", [[], [0], [4], [10], [0, 10], [4, 6]])
def test_rows_that_a_filter_left(wanted):
    a = np.arange(12.0).reshape(6, 2)
    x = da.from_array(a, chunks=2)
    s, rows = x[da.isin(x[:, 0], wanted)].compute_chunk_sizes(), a[np.isin(a[:, 0], wanted)]
    assert_array_equal(matmul(s.T, s).compute(), rows.T @ rows, strict=True)
    assert_array_equal(matmul(s, s.T).compute(), rows @ rows.T, strict=True)


@pytest.mark.parametrize("fuse", [True, False])
def test_an_operand_has_one_value_in_a_compute(fuse):
    made, random = Counter(), np.random.default_rng(6)

    def draw(chunk, block_id=None):
        made[block_id] += 1
        return random.random(chunk.shape)

    x = da.zeros((16, 16), chunks=2).map_blocks(draw, meta=np.empty((0, 0)))
    eye = da.eye(16, chunks=2)
    results = x, matmul(x, eye), matmul(eye, x), matmul(np.eye(16), x.T).T, matmul(x, eye) - x
    value, *same, zero = da.compute(*results, optimize_graph=fuse, scheduler="synchronous")
    assert list(made.values()) == [1] * x.npartitions
    assert_array_equal(same, [value] * 3)
    assert_array_equal(zero, 0)


def test_the_order_of_the_sums():
    """The bits are promised: a running sum, or for a small result a sum in pairs."""

    def product_and_parts(side):
        a, b = np.random.default_rng(7).normal(size=(2, side, 280))
        b = b.T.copy()
        parts = [rankone.matmul(a[:, k : k + 40], b[k : k + 40]) for k in range(0, 280, 40)]
        return matmul(lazy(a, (30, 40)), lazy(b, (40, 30))).compute(), parts

    product, parts = product_and_parts(60)
    assert_array_equal(product, reduce(operator.add, parts))
    product, p = product_and_parts(20)
    assert_array_equal(product, ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + p[6]))


@pytest.mark.parametrize("other", ["bfloat16", "f2", "i1", ">f8"])
def test_bfloat16_is_widened(other):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a, b = np.random.default_rng(8).integers(99, size=(2, 12, 30))
    a, b = a.astype(bfloat16), b.T.astype(other)
    assert_array_equal(matmul(lazy(a, 4), lazy(b, 5)).compute(), a @ b, strict=True)


def test_masked_entries_are_refused():
    a = np.arange(16.0).reshape(4, 4)
    masked, x = np.ma.masked_greater(a, 14), lazy(a, ((1, 0, 3), (1, 0, 3)))
    undeclared = lazy(a, 2).map_blocks(np.ma.masked_greater, 14, meta=np.empty((0, 0)))
    for operand in (masked, da.from_array(masked, 2), undeclared):
        for product in (matmul(operand, x), matmul(x, operand)):
            with pytest.raises(TypeError, match=r"masked entries.*ma\.filled"):
                product.compute()
    filled = da.ma.filled(da.from_array(masked, 2), 0)
    assert_array_equal(matmul(filled, x).compute(), np.ma.dot(masked, a).data)


class Metres(np.ndarray):
    pass


def test_chunks_with_their_own_rules_are_refused():
    sparse = pytest.importorskip("scipy.sparse")
    x = da.ones((4, 4), chunks=2)
    for name, convert in {
        "csr_array": sparse.csr_array,
        "Metres": lambda c: c.view(Metres),
    }.items():
        with pytest.raises(TypeError, match=f"a chunk is a {name}"):
            matmul(x.map_blocks(convert, meta=np.empty((0, 0))), x.rechunk(3)).compute()


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    ("module", "function"),
    [("numpy.ma", "array"), ("numpy", "matrix"), ("torch", "tensor"), ("jax.numpy", "array")],
)
def test_chunks_that_are_only_numbers(module, function):
    convert = getattr(pytest.importorskip(module), function)
    a = np.arange(24, dtype="f4").reshape(4, 6)
    x = lazy(a, 3).map_blocks(lambda chunk: convert(chunk), meta=a[:0, :0])
    assert_array_equal(matmul(x, lazy(a.T, 2)).compute(), a @ a.T, strict=True)
    assert_array_equal(matmul(x, a[0]).compute(), a @ a[0], strict=True)


def test_different_products_in_one_compute():
    a = np.random.default_rng(9).integers(9, size=(12, 12))
    x = lazy(a, 2)

    def pairs(x, recut):
        return [(x, x), (x, x.T), (x.T, x), (x, recut), (x, x[0]), (x[0], x), (x, x * 0.5), (x, x)]

    results = da.compute(*(matmul(*pair) for pair in pairs(x, x.rechunk(5))))
    for ours, (left, right) in zip(results, pairs(a, a), strict=True):
        assert_array_equal(ours, left @ right, strict=True)


def test_one_matrix_of_a_batch_reads_no_other():
    def only_first(chunk, block_id=None):
        assert block_id[0] == 0
        return chunk

    x = da.ones((3, 8, 16), chunks=(1, 4, 2)).map_blocks(only_first, meta=np.empty((0, 0, 0)))
    assert_array_equal(matmul(x, x.swapaxes(1, 2))[0].compute(), np.full((8, 8), 16.0))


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


@pytest.mark.parametrize("rows", [400, 200])
def test_a_deep_product_holds_little_of_its_operands(rows):
    """One worker, so that the peak depends on the graph alone and not on a race."""
    random = da.random.default_rng(4)
    a, b = (
        random.random((400, 6400), chunks=(rows, 100)),
        random.random((6400, 400), chunks=(100, rows)),
    )
    product = matmul(a, b)
    product.compute(scheduler="synchronous")  # compiles, and claims the workspace
    tracemalloc.start()
    product.compute(scheduler="synchronous")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (a.nbytes + b.nbytes) / 4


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


def test_the_layout_of_a_chunk_changes_no_bit():
    rng = np.random.default_rng(0)
    a, x = rng.standard_normal((20, 300)), rng.standard_normal(300)
    by_rows, by_columns = (
        rankone.dask.matmul(da.empty(a.shape).map_blocks(lambda _, each=each: each), x).compute()
        for each in (a, np.asfortranarray(a))
    )
    assert by_rows.tobytes() == by_columns.tobytes()
