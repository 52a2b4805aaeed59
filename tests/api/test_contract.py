import tracemalloc

import ml_dtypes
import numpy as np
import opt_einsum
import pytest
from numpy.testing import assert_array_equal

import rankone


def scrambled(random, shape, dtype="f8"):
    """Small whole numbers, so that every order of summation is exact, in a random layout."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, 2, -1], len(shape))
    room = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    values = np.asarray(random.integers(0, 3, room)).astype(dtype)
    if values.dtype.kind == "c":
        values += 1j * random.integers(0, 2, room)
    array = values[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    return np.broadcast_to(array[:1], shape) if shape and random.random() < 0.1 else array


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtypes", [("f8",), ("i8",), ("?",), ("c16",), ("i1", ">f8", "?")])
def test_random_contractions_match_numpy(dtypes):
    random = np.random.default_rng(0)
    for _ in range(200):
        lengths = {label: random.choice([1, 2, 2, 3, 3, 9]) for label in "abcdEF"}
        terms = [
            "".join(random.choice(list(lengths), random.integers(5), replace=random.random() < 0.2))
            for _ in range(random.integers(2, 5))
        ]
        output = "".join(x for x in random.permutation(list(lengths)) if x in "".join(terms))
        subscripts = ",".join(terms) + random.choice(["", "->" + output[: random.integers(6)]])
        arrays = []
        for term in terms:
            own = {label: 1 if random.random() < 0.1 else n for label, n in lengths.items()}
            arrays.append(scrambled(random, [own[x] for x in term], random.choice(dtypes)))
        expected = np.einsum(subscripts, *arrays)
        for _ in range(2):  # the second call finds its plan
            assert_same(rankone.einsum(subscripts, *arrays), expected)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        (" i...j , j... -> ...i ", [(3, 2, 4), (4, 2)]),
        ("ij,jk", [(3, 0), (0, 2)]),
        ("ij,jk", [(0, 3), (3, 2)]),
        ("ii", [(3, 3)]),
        (",", [(), ()]),
        ("ikj,kn->nji", [(70, 5, 80), (5, 9)]),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "f2", "g", "O"])
def test_special_subscripts_and_dtypes(subscripts, shapes, dtype):
    arrays = [scrambled(np.random.default_rng(1), shape, dtype) for shape in shapes]
    assert_same(rankone.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays))


def test_sublists_and_lists():
    a, b = [[1, 2], [3, 4]], [[5, 6, 7], [8, 9, 0]]
    for call in [(a, [30, 1], b, [1, 2]), (a, [..., 1], b, [1, 2], [2, ...]), (b"ij,jk", a, b)]:
        assert_same(rankone.einsum(*call), np.einsum(*call))


def test_one_operand_gives_a_view():
    a = np.zeros((3, 3))
    rankone.einsum("ii->i", a)[:] = 1
    assert_same(a, np.eye(3))


def test_keywords():
    a = np.full((3, 3), 100, np.int8)
    wide = np.full((3, 3), 30_000, np.int32)
    assert_same(rankone.einsum("ij,jk", a, a, dtype="i4"), wide)
    out = np.empty_like(wide)
    assert rankone.einsum("ij,jk", a, a, out=out) is out
    assert_same(out, wide)
    assert rankone.einsum("ij,jk", a, a, order="f").flags.f_contiguous
    assert rankone.einsum("ij,jk", a.T, a.T, order="A").flags.f_contiguous
    assert_same(rankone.einsum("i,i", [1.5], [2.5], dtype="i4", casting="unsafe"), np.int32(2))
    with pytest.raises(TypeError, match="float64 to int32"):
        rankone.einsum("i,i", [1.5], [2.5], dtype="i4")
    with pytest.raises(ValueError, match="out has shape"):
        rankone.einsum("ij,jk", a, a, out=np.empty((2, 3, 3)))
    square = np.arange(9.0).reshape(3, 3)
    expected = square @ square
    assert_same(rankone.einsum("ij,jk", square, square, out=square), expected)


@pytest.mark.parametrize(
    "optimize",
    [True, "greedy", ("optimal", 1000), ["einsum_path", (1, 3), (0, 1, 2)]],
)
def test_ways_to_order(optimize):
    random = np.random.default_rng(2)
    arrays = [scrambled(random, (n, n + 1)) for n in range(2, 6)]
    expected = np.einsum("ab,bc,cd,de", *arrays)
    assert_same(rankone.einsum("ab,bc,cd,de", *arrays, optimize=optimize), expected)


@pytest.mark.parametrize(
    "subscripts",
    ["ij,jk", "i,jk", "ij", "i$,jk", "ij,kj->ii", "ij,kj->z", "ii,jk", "..j,kj", "...,...->"],
)
def test_bad_subscripts_are_refused_as_by_numpy(subscripts):
    a = np.ones((2, 3))
    for einsum in (np.einsum, rankone.einsum):
        with pytest.raises(ValueError):
            einsum(subscripts, a, a)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_rounded_once(dtype):
    ones = np.ones(3072, dtype)
    assert_same(rankone.einsum("i,i,i", ones, ones, ones), dtype(3072))
    assert_same(rankone.dot(ones, ones), dtype(3072))


def test_strided_operands_are_not_copied():
    queries = np.ones((4, 16, 8, 512))
    rankone.einsum("bqhd,bkhd->bhqk", queries, queries)
    tracemalloc.start()
    scores = rankone.einsum("bqhd,bkhd->bhqk", queries, queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < queries.nbytes / 4
    assert scores.flags.c_contiguous


def test_every_entry_has_the_bits_of_matmul():
    a, b = np.random.default_rng(3).normal(size=(2, 300, 300))
    expected = rankone.matmul(a, b)
    assert_same(rankone.einsum("ij,jk", a, b), expected)
    assert_same(rankone.tensordot(a, b, 1), expected)
    assert_same(rankone.dot(a[None], b)[0], expected)
    assert_same(opt_einsum.contract("ij,jk", a, b, backend="rankone"), expected)


def test_opt_einsum_backend():
    random = np.random.default_rng(4)
    arrays = [scrambled(random, shape) for shape in [(2, 3, 4), (2, 4, 5), (5, 6), (3, 3)]]
    result = opt_einsum.contract("bij,bjk,kl,ii->lb", *arrays, backend="rankone")
    assert_same(result, np.einsum("bij,bjk,kl,ii->lb", *arrays))


@pytest.mark.parametrize("dtype", ["f8", "i4", "?", "O"])
def test_dot(dtype):
    random = np.random.default_rng(5)
    for a_shape in [(), (4,), (3, 4), (2, 3, 4), (0, 4)]:
        for b_shape in [(), (4,), (4, 5), (2, 4, 5)]:
            a, b = scrambled(random, a_shape, dtype), scrambled(random, b_shape, dtype)
            assert_same(rankone.dot(a, b), np.dot(a, b))
    assert_same(rankone.dot(2, [1.5, 2]), np.dot(2, [1.5, 2]))


def test_dot_out_and_errors():
    a, out = np.arange(4.0).reshape(2, 2), np.empty((2, 2))
    assert rankone.dot(a, a, out) is out
    assert_same(out, a @ a)
    for bad in (out.T, out.astype("f4"), out[0]):
        with pytest.raises(ValueError, match="out"):
            rankone.dot(a, a, out=bad)
    for b in (np.ones(3), np.ones((1, 1, 2))):
        with pytest.raises(ValueError, match="mismatch"):
            rankone.dot(a, b)


@pytest.mark.parametrize(
    "axes", [0, 1, (0, 2), ([1, 2], [1, 0]), ((-1, 0, 1), np.array([0, 2, 1])), ([], [])]
)
def test_tensordot(axes):
    random = np.random.default_rng(6)
    for dtype in ["f8", "i4", ">f8"] * 4:
        a, b = scrambled(random, (3, 4, 5), dtype), scrambled(random, (5, 4, 3), dtype)
        result = rankone.tensordot(a, b, axes)
        assert_same(result, np.tensordot(a, b, axes))
        assert result.flags.c_contiguous


@pytest.mark.parametrize("axes", [1, 3, ([0, 0], [0, 0]), ([0], [0, 1]), (0, 0, 0), (5, 0)])
def test_tensordot_refuses_bad_axes(axes):
    with pytest.raises(ValueError):
        rankone.tensordot(np.ones((2, 1)), np.ones((2, 3)), axes)
