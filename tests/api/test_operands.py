"""Every public function takes its operands in the same way."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_python

import rankone

A = np.arange(9).reshape(3, 3)
MASKED = np.ma.masked_equal(A, 4)


def gemm(a, b):
    return rankone.gemm(a, b, np.zeros((3, 3)))


# Each takes two matrices. The key is the name that begins its errors, and then any variant.
CALLS = {
    "matmul": rankone.matmul,
    "matmul out": lambda a, b: rankone.matmul(a, b, out=np.zeros((3, 3))),
    "dot": rankone.dot,
    "tensordot": lambda a, b: rankone.tensordot(a, b, 1),
    "einsum": lambda a, b: rankone.einsum("ij,jk", a, b),
    "gemm": gemm,
    "dense": rankone.dense,
    "nearest": lambda a, b: rankone.nearest(a, b, 2)[0],
    "matmul_mod": lambda a, b: rankone.matmul_mod(a, b, 1000),
    "explain": lambda a, b: rankone.explain(a, b).shape,
    "min_plus": rankone.min_plus,
    "max_plus": rankone.max_plus,
}
WITHOUT_MASKS = [name for name in CALLS if "plus" not in name]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_refused(name, operand, error, message):
    for operands, who in [((operand, A), "a|x|queries|0"), ((A, operand), "b|w|points|1")]:
        with pytest.raises(error, match=f"^{name.split()[0]}: (operand )?({who}) {message}"):
            CALLS[name](*operands)


@pytest.mark.parametrize("name", WITHOUT_MASKS)
def test_a_mask_is_kept_or_refused(name):
    for operand in (list(MASKED), [A[0], tuple(MASKED[1]), [6, 7, 8]]):
        assert_refused(name, operand, ValueError, "has masked entries")
    if name in ("matmul", "dot"):
        assert CALLS[name](A, MASKED).mask.any()
        with pytest.raises(ValueError, match="a has masked entries"):
            CALLS[name](list(MASKED), MASKED)
    else:
        assert_refused(name, MASKED, ValueError, "has masked entries")


@pytest.mark.parametrize("name", CALLS)
def test_a_mask_that_hides_nothing_is_no_bar(name):
    for operand in (np.ma.array(A), np.ma.array(A, mask=False), list(np.ma.array(A))):
        assert_array_equal(CALLS[name](operand, A), CALLS[name](A, A))


@pytest.mark.parametrize(
    ("who", "call"),
    [
        ("pack: b", rankone.pack),
        ("matmul: a", lambda m: list(m) @ rankone.pack(A)),
        ("matmul: a", lambda m: rankone.matmul(m, A, subok=False)),
        ("dense: bias", lambda m: rankone.dense(A, A, m[1])),
        ("gemm: c", lambda m: rankone.gemm(A, A, m)),
        ("gemm: alpha", lambda m: rankone.gemm(A, A, m.data, alpha=m[1, 1])),
        ("dot: a", lambda m: rankone.dot(m, A, out=A.copy())),
        ("dot: out", lambda m: rankone.dot(A, A, out=m)),
        ("einsum: out", lambda m: rankone.einsum("ij,jk", A, A, out=m)),
        ("einsum: operand 0", lambda m: rankone.einsum("ii", m)),
    ],
)
def test_masks_in_other_places(who, call):
    masked = MASKED.copy()
    with pytest.raises(ValueError, match=f"^{who} has masked entries"):
        call(masked)
    assert_array_equal(masked.data, A)


def test_matmul_keeps_masks_as_numpy_does():
    assert repr(MASKED @ rankone.pack(A)) == repr(MASKED @ A)
    for a in (A, MASKED):
        ours, theirs = (f(a, A, out=MASKED.T.copy()) for f in (rankone.matmul, np.matmul))
        assert repr(ours) == repr(theirs)


def test_masks_within_a_dask_array():
    lazy = pytest.importorskip("dask.array").from_array(MASKED, chunks=2, asarray=False)
    assert_refused("dense", lazy, ValueError, "has masked entries")
    assert_array_equal(rankone.min_plus(lazy, A), rankone.min_plus(MASKED, A))


def test_dot_is_left_to_dask():
    lazy = pytest.importorskip("dask.array").from_array(A, chunks=2)
    assert_array_equal(rankone.dot(lazy, A).compute(), A @ A)


def test_pandas_missing_values_are_never_numbers():
    pandas = pytest.importorskip("pandas")
    row = pandas.Series([1, None, 2], dtype="Int64")
    assert np.isnan(rankone.dense(row, A)).all()
    assert np.isnan(rankone.min_plus(row, A)).all()
    with pytest.raises(TypeError, match="object"):
        rankone.dense(pandas.DataFrame([row] * 3, dtype="Int64"), A)
    with pytest.raises(ValueError, match="a has masked entries"):
        rankone.matmul(MASKED, pandas.DataFrame(A))


@pytest.mark.parametrize("name", CALLS)
def test_sparse_arrays_are_refused(name):
    sparse = pytest.importorskip("scipy.sparse").csr_array(A)
    assert_refused(name, sparse, TypeError, "is a sparse csr_array")


@pytest.mark.filterwarnings("ignore")  # PyTorch calls these kinds prototypes, or deprecated
@pytest.mark.parametrize("name", CALLS)
def test_tensors_that_are_more_than_their_numbers_are_refused(torch, name):
    t = torch.tensor(A, dtype=torch.float32)
    quantised = torch.quantize_per_tensor(t, 0.5, 0, torch.qint8)
    for odd in (t.to_sparse(), quantised, torch.masked.masked_tensor(t, t > 2)):
        assert_refused(name, odd, TypeError, "is not a plain dense tensor")
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(t, t)
        for operand in (dual, list(dual)):
            assert_refused(name, operand, ValueError, "has a forward-mode tangent")
        assert_array_equal(CALLS[name](torch.tensor(A), A), CALLS[name](A, A))


@pytest.mark.parametrize(
    "names", ["bfloat16 bfloat16", "int64 float32", "float16 int32", "bfloat16 float16"]
)
def test_one_promotion_for_tensors(torch, names):
    values = torch.tensor(A / 64), torch.tensor(A * 301 + 1)
    a, b = (x.to(getattr(torch, name)) for x, name in zip(values, names.split(), strict=True))
    expected, packed = rankone.matmul(a, b), rankone.pack(b)
    assert expected.dtype == torch.promote_types(a.dtype, b.dtype)
    for result in (
        a @ packed,
        rankone.matmul(a, packed),
        rankone.matmul(a, packed, order="F"),
        rankone.matmul(a, packed, out=torch.empty_like(expected)),
        rankone.dense(a, b),
        rankone.dense(a, packed, np.zeros(3), "relu"),
        rankone.gemm(a, b, torch.empty_like(expected), beta=0),
        rankone.gemm(a, packed, torch.empty_like(expected), beta=0),
    ):
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    assert rankone.min_plus(a, b).dtype == expected.dtype


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"matmul out", "gemm", "explain"}))
def test_either_factor_makes_the_result_a_tensor(torch, name):
    for operands in [(torch.tensor(A), A), (A, torch.tensor(A))]:
        result = CALLS[name](*operands)
        assert type(result) is torch.Tensor
        assert_array_equal(result.numpy(), CALLS[name](A, A), strict=True)


def test_promotion_keeps_a_tensors_missing_edges(torch):
    hops = torch.tensor([2**63 - 1])
    assert rankone.min_plus(hops, torch.ones(1)).item() == np.inf


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="needs out=...")
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_out_may_be_an_ellipsis(torch, name):
    t = torch.tensor(A).to(getattr(torch, name))
    for a, b in [(t, t), (t, rankone.pack(t)), (t[0], t[0])]:
        torch.testing.assert_close(rankone.matmul(a, b, out=...), rankone.matmul(a, b))


def test_a_sharded_jax_array():
    pytest.importorskip("jax")
    program = """
        import jax, rankone
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        halves = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))
        a = jax.device_put(np.float32([[1, 2], [3, 4]]), halves)
        print(len(a.devices()), rankone.matmul(a, a).tolist())
    """
    flags = "--xla_force_host_platform_device_count=2"
    assert (
        run_python(program, XLA_FLAGS=flags, JAX_PLATFORMS="cpu") == "2 [[7.0, 10.0], [15.0, 22.0]]"
    )


@pytest.mark.parametrize("subscripts", ["ii->i", "ij->ji"])
def test_einsum_gives_views_of_swapped_arrays(subscripts):
    swapped = A.astype(A.dtype.newbyteorder())
    view = rankone.einsum(subscripts, swapped)
    assert_array_equal(view, np.einsum(subscripts, swapped), strict=True)
    assert np.shares_memory(view, swapped)
