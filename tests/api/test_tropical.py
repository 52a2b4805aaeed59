import numpy as np
import pytest
from oracles import no_edge
from oracles import tropical as reference
from support import LAYOUTS, assert_same_bits, guarded, laid_out

import rankone

# m, k, n. Edges; several runs; a streamed B; dots; two groups, which threads split; no terms.
SHAPES = [(13, 9, 37), (13, 300, 70), (1, 70, 700), (13, 77, 1), (1, 17_000, 18), (13, 0, 37)]
both = pytest.mark.parametrize("largest", [False, True], ids=["min", "max"])


def product(a, b, largest):
    return rankone.max_plus(a, b) if largest else rankone.min_plus(a, b)


def graph(rng, shape, dtype, largest, heaviest=50):
    """Weights whose sums are mostly on the far side of zero, so that stray zeros would win."""
    low, high = (-heaviest, heaviest // 50) if largest else (-heaviest // 50, heaviest)
    if np.dtype(dtype).kind == "u":
        low, high = 1, heaviest
    draw = rng.integers if np.dtype(dtype).kind in "iu" else rng.uniform
    weights = draw(low, high, shape).astype(dtype)
    weights[rng.random(shape) < 0.6] = no_edge(dtype, largest)
    return weights


@pytest.mark.parametrize(
    ("dtype", "heaviest", "largest"),
    [
        ("float32", 50, False),
        ("int32", 2**28, True),
        ("int64", 2**52, True),
        ("int64", 2**60, False),
        ("int64", 2**62, False),
    ],
)
def test_each_arithmetic_on_every_path(target, rng, dtype, heaviest, largest):
    for m, k, n in SHAPES:
        a, b = (graph(rng, shape, dtype, largest, heaviest) for shape in [(m, k), (k, n)])
        with rankone.threads(2):
            assert_same_bits(product(guarded(a), guarded(b), largest), reference(a, b, largest))


@both
@pytest.mark.parametrize(
    "dtypes", ["f2 f2", "f8 f8", "i1 i1", "u1 i1", "u8 u8", "i4 i8", "i2 f4", "u8 i8"]
)
def test_each_operand_keeps_its_own_no_edge(rng, dtypes, largest):
    a, b = (graph(rng, (6, 6), dtype, largest) for dtype in dtypes.split())
    assert_same_bits(product(a, b, largest), reference(a, b, largest))


def test_bfloat16(rng):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a, b = graph(rng, (2, 6, 6), np.float32, False).astype(bfloat16)
    a[1, 2] = np.nan
    expected = reference(a.astype(np.float32), b.astype(np.float32), False).astype(bfloat16)
    actual = rankone.min_plus(a, b)
    assert actual.dtype == bfloat16
    assert_same_bits(actual.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_broadcasting(rng, layout):
    a, b = graph(rng, (3, 1, 6, 40), "f4", False), graph(rng, (2, 40, 6), "f4", False)
    a[1, 0, 2, 39] = b[1, 0, 5] = np.nan
    expected = reference(a, b, False)
    a, b = laid_out(a, layout), laid_out(b, layout)
    assert_same_bits(rankone.min_plus(a, b), expected)
    assert_same_bits(rankone.min_plus(a.swapaxes(0, 1)[0], b[0]), expected[:, 0])
    assert_same_bits(rankone.min_plus(a[0, 0, 0], b), expected[0, :, 0])
    assert_same_bits(rankone.min_plus(a, b[0, :, 0]), expected[:, :1, :, 0])


def test_a_triangle(rng):
    a = graph(rng, (48, 9), "f4", False)
    assert_same_bits(rankone.min_plus(a, a.T), reference(a, a.T, False))


@pytest.mark.parametrize("shapes", [[(20, 3, 3), (20, 3, 3)], [(2, 40, 3), (2, 3, 5)]])
def test_specialised_stacks(target, rng, eager_stacks, shapes):
    a, b = graph(rng, shapes[0], "i2", True), graph(rng, shapes[1], "f4", True)
    assert_same_bits(rankone.max_plus(a, b), reference(a, b, True))


@pytest.mark.parametrize(("dtype", "largest"), [("f4", False), ("f8", True)])
def test_infinities_zeros_and_nan_raise_no_warning(target, dtype, largest):
    values = [np.inf, -np.inf, np.nan, 0.0, -0.0, 1.0]
    pairs = np.array([(x, y) for x in values for y in values], dtype)
    with np.errstate(all="raise"):
        actual = product(pairs, pairs.T.copy(), largest)
    assert_same_bits(actual, reference(pairs, pairs.T, largest))


def test_floats_that_overflow_warn():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert rankone.max_plus([1e308], [1e308]) == np.inf


@both
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_integers_are_exact_to_their_limits_and_raise_beyond(dtype, largest):
    limits, absent = np.iinfo(dtype), no_edge(dtype, largest)
    low, high = limits.min + (largest and limits.min < 0), limits.max - (not largest)
    for end, step in [(high, 1), (low, -1)][: 1 + (low < 0)]:
        a, b = np.full((6, 1), absent, dtype), np.full((1, 17), absent, dtype)
        a[5], b[0, 3] = end - step, step
        assert_same_bits(product(a, b, largest), reference(a, b, largest))
        a[5] = end
        with pytest.raises(OverflowError, match=f"doesn't fit in {dtype}"):
            product(a, b, largest)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_zero_is_a_weight(dtype):
    a = np.array([[0, 1]], dtype)
    assert rankone.max_plus(a, np.int64([[9], [1]])).tolist() == [[9]]
    assert rankone.max_plus(np.float32([[9, 1]]), a.T).tolist() == [[9]]
    assert_same_bits(rankone.max_plus(a.T, a), np.array([[0, 1], [1, 2]], dtype))
    with pytest.raises(OverflowError, match="has no value for no edge"):
        rankone.max_plus(a[:, :0], a.T[:0])


def test_scipys_masked_graphs():
    csgraph = pytest.importorskip("scipy.sparse.csgraph")
    roads = csgraph.csgraph_masked_from_dense(np.array([[0.0, 4, 0], [0, 0, 1], [2, 0, 0]]))
    inf = np.inf
    assert rankone.min_plus(roads, roads).tolist() == [[inf, inf, 5], [3, inf, inf], [inf, 6, inf]]


@both
@pytest.mark.parametrize("dtype", ["f2", ">f8", "i1", "i8", "u1", "u8"])
def test_a_masked_entry_is_no_edge(rng, dtype, largest):
    hidden = np.nan if "f" in dtype else np.iinfo(dtype).max - 1
    values, mask = rng.integers(9, size=(7, 7)).astype(dtype), rng.random((7, 7)) < 0.7
    values[mask] = hidden
    wide = np.dtype("i8" if largest and "u" in dtype else dtype).newbyteorder("=")
    filled = values.astype(wide)
    filled[mask] = no_edge(wide, largest)
    masked, before = np.ma.array(values, mask=mask), values.copy()
    for operand in (masked, list(masked)):
        assert_same_bits(product(operand, masked, largest), reference(filled, filled, largest))
    assert_same_bits(values, before)


def test_masked_scalars_and_weights_too_heavy_for_a_mask():
    assert rankone.min_plus([[np.ma.masked, 5.0]], [1, 2]).tolist() == [7]
    with pytest.raises(OverflowError, match="must fit in int64"):
        rankone.max_plus(np.ma.array(np.uint64([2**63, 1]), mask=[0, 1]), np.uint64([1, 1]))


def test_a_sum_that_loses_may_be_of_any_size():
    assert rankone.min_plus([2**63 - 2, 1], [2**63 - 2, 2]) == 3


def test_lists_vectors_and_empty_results():
    assert_same_bits(rankone.min_plus([[0, 2], [np.inf, 0]], [5, 1]), [3.0, 1.0])
    assert type(rankone.max_plus([1, 2], [3, 4])) is np.int64
    assert np.isnan(rankone.min_plus([1, np.nan], [3, np.inf]))
    assert rankone.min_plus(np.ones((0, 2), int), np.ones((2, 3), ">i8")).shape == (0, 3)


@pytest.mark.parametrize(
    ("a", "error", "message"),
    [
        ([1j, 2], TypeError, "integers or real floats, not complex128"),
        ([True, False], TypeError, "not bool"),
        (["1", "2"], TypeError, "doesn't take arrays of <U1"),
        ([1, 2, 3], ValueError, "3 columns against 2 rows"),
        (1, ValueError, "scalar"),
    ],
)
def test_bad_operands(a, error, message):
    with pytest.raises(error, match=f"min_plus.*{message}"):
        rankone.min_plus(a, [1, 2])
