import array
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rankone
from rankone.api import foreign

A = np.arange(9.0).reshape(3, 3)
PRODUCTS = [
    rankone.matmul,
    rankone.dot,
    partial(rankone.tensordot, axes=1),
    partial(rankone.einsum, "ij,jk"),
]
each_product = pytest.mark.parametrize("product", PRODUCTS)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class OnlyDLPack:
    def __init__(self, device=1):
        self.__dlpack_device__ = lambda: (device, 0)

    def __dlpack__(self, **keywords):  # NumPy 2.0 looks for it on the class
        return A.__dlpack__(**keywords)


@each_product
@pytest.mark.parametrize(
    "names",
    ["float32 float32", "bfloat16 bfloat16", "float16 float16", "int64 int64", "int64 float32",
     "bfloat16 float16", "int32 bfloat16"],
)  # fmt: skip
def test_tensors_give_tensors_of_pytorchs_dtype(torch, product, names):
    a, b = (torch.tensor(A).to(getattr(torch, name)) for name in names.split())
    expected = torch.tensor(A.T @ A).to(torch.promote_types(a.dtype, b.dtype))
    torch.testing.assert_close(product(a.T, b), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_tensors_are_not_copied(torch, name):
    a = torch.ones(1024, 1024, dtype=getattr(torch, name))
    rankone.matmul(a, a[0])
    tracemalloc.start()
    result = rankone.matmul(a, a[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 8
    assert result.tolist() == [1024] * 1024
    assert rankone.matmul(a[0], a[0]).shape == ()


@pytest.mark.parametrize("name", ["float64", "bfloat16"])
def test_tensors_as_outputs(torch, name):
    a = torch.tensor(A).to(getattr(torch, name))
    for write in (
        lambda out: rankone.matmul(a, a, out=out),
        lambda out: rankone.matmul(a, a, out=out, order="C"),
        lambda out: rankone.dot(a, a, out),
        lambda out: rankone.einsum("ij,jk", a, a, out=out),
        lambda out: rankone.gemm(a, a, out),
    ):
        out = torch.zeros_like(a)
        assert write(out) is out
        assert out.tolist() == (A @ A).tolist()


def test_dtype_may_be_pytorchs(torch):
    a = torch.full((3,), 100, dtype=torch.int8)
    assert rankone.matmul(a, a, dtype=torch.int32).item() == 30_000


def test_autograd_notices_an_overwritten_tensor(torch):
    weight, saved = torch.ones(3, 3, requires_grad=True), torch.ones(3, 3)
    loss = (weight * saved).sum()
    rankone.gemm(A, A, saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_lazy_conjugates_and_negatives(torch):
    conjugate = torch.tensor(A * 1j).conj()
    assert rankone.matmul(conjugate, A).tolist() == (-1j * A @ A).tolist()
    assert rankone.matmul(conjugate.imag, A).tolist() == (-A @ A).tolist()
    with pytest.raises(ValueError, match="conjugated"):
        rankone.gemm(A, A, conjugate)


@each_product
def test_tensors_that_we_cant_serve(torch, product):
    weight = torch.tensor(A, requires_grad=True)
    with pytest.raises(ValueError, match="needs gradients"):
        product(weight, weight)
    with torch.no_grad():
        assert product(weight, weight).tolist() == (A @ A).tolist()
    with pytest.raises(ValueError, match="is on meta"):
        product(A, weight.to("meta"))


@each_product
def test_dlpack_buffers_and_lists(product):
    buffer = memoryview(array.array("d", range(9))).cast("B").cast("d", (3, 3))
    for operand in (OnlyDLPack(), buffer, A.tolist()):
        assert_array_equal(product(operand, operand), A @ A, strict=True)
    with pytest.raises(ValueError, match="on the CPU"):
        product(A, OnlyDLPack(device=2))


def test_masked_arrays():
    masked = np.ma.masked_equal(A, 4)
    for ours, theirs in [(rankone.matmul, np.matmul), (rankone.dot, np.dot)]:
        assert repr(ours(masked, masked)) == repr(theirs(masked, masked))


def test_pandas():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(A, index=list("abc"), columns=list("abc"))
    pandas.testing.assert_frame_equal(rankone.matmul(frame, frame), np.matmul(frame, frame))
    assert_array_equal(rankone.dot(frame, frame), np.dot(frame, frame), strict=True)


def test_xarray():
    labelled = pytest.importorskip("xarray").DataArray(A, dims=["x", "y"])

    def outcome(matmul):
        try:
            return repr(matmul(labelled, labelled))
        except NotImplementedError as error:  # xarray has no gufuncs
            return repr(error)

    assert outcome(rankone.matmul) == outcome(np.matmul)
    assert_array_equal(rankone.dot(labelled, labelled), A @ A, strict=True)


def test_no_other_library_is_imported():
    program = """
import sys, rankone
rankone.matmul([1], [1]), rankone.dot([1], [1])
print({"torch", "pandas", "xarray", "dask", "ml_dtypes", "opt_einsum"} & set(sys.modules))
rankone.einsum("i,i,i", [1], [1], [1])
print({"torch", "pandas", "xarray", "dask"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"set()"] * 2


def test_the_native_shortcut_takes_only_plain_tensors(torch, monkeypatch):
    t = torch.arange(60.0).reshape(3, 4, 5)
    rankone.matmul(t[0], t[0].T)
    negated = torch.complex(t[0], t[0]).conj().imag
    assert torch.equal(rankone.matmul(negated, t[0].T), -(t[0] @ t[0].T))
    assert rankone.matmul(t[0, 0], t[0, 0]).shape == ()
    for odd, error in [(t.clone().requires_grad_(), ValueError), (t.to_sparse(), TypeError)]:
        with pytest.raises(error):
            rankone.matmul(odd, t.mT)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        rankone.matmul(torch.autograd.forward_ad.make_dual(t, t), t.mT)
    with pytest.raises(ValueError, match="mismatch"):
        rankone.matmul(t, t)

    if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        monkeypatch.setattr(foreign, "from_tensor", None)  # Python's way would now fail
    for dtype in (torch.float64, torch.float32, torch.int32, torch.uint8):
        a, b = t.to(dtype)[1:, ::2, 1:], t.to(dtype)[0, :, 2]
        references = sys.getrefcount(a)
        assert torch.equal(rankone.matmul(a, b), a @ b)
        assert sys.getrefcount(a) == references
