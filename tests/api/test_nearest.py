import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import all_distances

import rankone
from rankone.api.nearest import nearest

REAL_METRICS = ["euclidean", "cosine", "dot"]


def check(queries, points, k, metric="euclidean", rtol=1e-12):
    every = all_distances(queries, points, metric)
    order = np.argsort(-every if metric == "dot" else every, kind="stable")[:, :k]
    distances, indices = nearest(queries, points, k, metric)
    assert_array_equal(indices, order, strict=True)
    expected = np.take_along_axis(every, order, 1)
    assert_allclose(distances, expected, rtol, atol=1e-25, equal_nan=False, strict=True)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("rankone.api.nearest._QUERY_CHUNK", 1000)
    monkeypatch.setattr("rankone.api.nearest._POINT_CHUNK", 10_000)


@pytest.mark.parametrize("metric", [*REAL_METRICS, "hamming"])
def test_agrees_with_sorting_every_distance(target, rng, metric):
    for m, n, d, k in [(1, 1, 40, 1), (1, 5000, 3, 1), (13, 900, 37, 7), (7, 70, 600, 70)]:
        x, y = (rng.standard_normal((rows, d), np.float32) for rows in (m, n))
        check(*((x > 0, y > 0) if metric == "hamming" else (x, y)), k, metric, rtol=1e-9)


@pytest.mark.parametrize("metric", REAL_METRICS)
def test_chunks_join_up(rng, small_chunks, metric):
    check(rng.standard_normal((70, 9)), rng.standard_normal((2000, 9)), 5, metric)


def test_rows_longer_than_a_group(rng):
    x, y = rng.standard_normal((2, 40_000)), rng.standard_normal((20, 40_000))
    check(x, y, 3)
    check(x > 0, y > 0, 3, "hamming")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", REAL_METRICS)
def test_clusters_far_from_the_origin_and_each_other(rng, dtype, metric):
    centres = 3e4 * rng.standard_normal((3, 12))
    x, y = (centres[rng.integers(3, size=n)] + rng.standard_normal((n, 12)) for n in (30, 2000))
    check(x.astype(dtype), y.astype(dtype), 5, metric, rtol=1e-9)


@pytest.mark.parametrize("d", [2, 16, 300])
def test_near_duplicates_that_float32_cannot_tell_apart(rng, d):
    originals = rng.standard_normal((20, d))
    check(originals, np.tile(originals, (30, 1)) + 1e-10 * rng.standard_normal((600, d)), 4)
    check(originals, np.tile(originals, (30, 1)) + 1e-8 * rng.standard_normal((600, d)), 4, "dot")


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, np.float16, ml_dtypes.bfloat16])
def test_ties_go_to_the_lower_index(rng, metric, dtype):
    x, y = (rng.integers(3, size=(rows, 9)).astype(dtype) for rows in (9, 1500))
    check(x, y, 20, metric, rtol=0)


def test_equal_angles_tie_exactly(rng):
    points = rng.integers(1, 5, size=(700, 3)) * rng.choice([-3, 1, 7], size=(700, 1))
    query = np.array([1, 2, 3])

    def signed_square_of_cosine(j):
        dot = int(query @ points[j])
        return Fraction(dot * abs(dot), int(points[j] @ points[j]))

    order = sorted(range(700), key=signed_square_of_cosine, reverse=True)
    distances, indices = nearest(query, points, 700, "cosine")
    assert indices.tolist() == order
    assert (distances[0], distances[-1]) == (0, 2)


def test_a_zero_vector_is_at_right_angles_to_everything():
    points = [[-1.0, 0], [0, 3], [0, 0], [2, 0], [0, -1]]
    distances, indices = nearest([[1.0, 0], [0, 0]], points, 4, "cosine")
    assert distances.tolist() == [[0, 1, 1, 1], [1, 1, 1, 1]]
    assert indices.tolist() == [[3, 1, 2, 4], [0, 1, 2, 3]]


def test_sorted_and_all_equal_points():
    line = np.linspace(0, 1, 9000)[:, None]
    check([[2.0], [-1.0], [0.3]], line, 2)
    check(np.ones((3, 4)), np.ones((9000, 4)), 2)


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("exponent", [-1000, -480, -140, 140, 480, 1000])
def test_any_scale_gives_the_same_neighbours(rng, metric, exponent):
    x, y = rng.standard_normal((5, 11)), rng.standard_normal((300, 11))
    distances, indices = nearest(x, y, 3, metric)
    with np.errstate(all="raise"):
        scaled = nearest(x if metric == "dot" else x * 2.0**exponent, y * 2.0**exponent, 3, metric)
    assert_array_equal(scaled[1], indices)
    assert_array_equal(scaled[0], distances * (1 if metric == "cosine" else 2.0**exponent))


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_outliers_beyond_float32(rng, metric):
    x, y = rng.standard_normal((40, 5)), rng.standard_normal((500, 5))
    x[3], y[7], y[100] = 1e60 * x[3], 1e60 * y[7], 1e-60 * y[100]
    y[200] = 1.5 * x[3]
    check(x, y, 2, metric)


def test_nanosecond_timestamps():
    now = 1_700_000_000_000_000_000
    distances, indices = nearest([[now + 3], [0]], [[now + 1], [now], [now + 4]], 2)
    assert indices.tolist() == [[2, 0], [1, 0]]
    assert distances.tolist() == [[1, 2], [now, now]]


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("dtypes", ["i8 i8", "u8 u8", "i8 u8", "f8 i8", "u8 f4"])
@pytest.mark.parametrize("spread", [5, 3000, 2**40])
def test_integers_beyond_float64_are_exact(rng, metric, dtypes, spread):
    def key(query, point):
        u, v = (np.array([Fraction(x) for x in row.tolist()]) for row in (query, point))
        if metric == "cosine":
            return -(u @ v) * abs(u @ v) / (u @ u) / (v @ v)
        return -(u @ v) if metric == "dot" else (u - v) @ (u - v)

    x, y = (
        (2**63 - 1 - rng.integers(spread, size=(rows, 2))).astype(dtype)
        for rows, dtype in zip((3, 150), dtypes.split(), strict=True)
    )
    for query, distances, indices in zip(x, *nearest(x, y, 4, metric), strict=True):
        keys, order = zip(*sorted((key(query, y[j]), j) for j in range(150))[:4], strict=True)
        assert tuple(indices) == order
        finish = {"euclidean": math.sqrt, "dot": lambda z: -z, "cosine": lambda z: (1 + z) / 2}
        expected = [float(finish[metric](z)) for z in keys]
        assert_allclose(distances, expected, rtol=1e-14, equal_nan=False)


@pytest.mark.parametrize("metric", REAL_METRICS)
def test_a_wide_integer_changes_no_bit_of_other_answers(rng, metric):
    x, y = rng.random((5, 3)), rng.integers(1, 99, size=(60, 3))
    with_outlier = np.vstack([y, [-(2**63) + 1] * 3])
    assert_array_equal(nearest(x, with_outlier, 4, metric), nearest(x, y, 4, metric))


def test_distances_beyond_float64():
    distances, indices = nearest([1e308], [[-1.5e308], [-1e308], [0]], 3)
    assert (distances.tolist(), indices.tolist()) == ([1e308, math.inf, math.inf], [2, 1, 0])
    points = [[2.0**600, -(2.0**600)], [-1e200, 0], [1, 0], [1e200, 0]]
    distances, indices = nearest([2.0**600] * 2, points, 4, "dot")
    assert distances.tolist() == [math.inf, 2.0**600, 0, -math.inf]
    assert indices.tolist() == [3, 2, 0, 1]


@pytest.mark.parametrize("metric", [*REAL_METRICS, "hamming"])
def test_no_dimensions(metric):
    distances, indices = nearest(np.ones((2, 0), bool), np.ones((200, 0), bool), 3, metric)
    assert distances.tolist() == [[metric == "cosine"] * 3] * 2
    assert indices.tolist() == [[0, 1, 2]] * 2


def test_the_shape_follows_the_queries(rng):
    x, y = rng.standard_normal((2, 3, 4)), rng.standard_normal((50, 4))
    stacked, single = nearest(x, y, 5), nearest(x[1, 2], y, np.int8(5))
    for whole, one in zip(stacked, single, strict=True):
        assert_array_equal(whole[1, 2], one, strict=True)
    assert [part.shape for part in nearest(x[0, :0], y, 5)] == [(0, 5)] * 2


@pytest.mark.parametrize("metric", REAL_METRICS)
def test_layout_and_spelling_change_no_bit(rng, metric):
    x, y = rng.standard_normal((6, 21)), rng.standard_normal((400, 21))
    for arrange in (np.asfortranarray, np.ndarray.tolist, lambda a: a.astype(">f8")):
        found = nearest(arrange(x), arrange(y), 4, f" {metric.upper()} ")
        assert_array_equal(found, nearest(x, y, 4, metric))


def test_any_nonzero_byte_is_true(rng):
    x, y = (rng.integers(3, size=(rows, 70), dtype=np.uint8) for rows in (4, 300))
    found = nearest(x.view(bool), np.asfortranarray(y).view(bool), 5, "hamming")
    assert_array_equal(found, nearest(x != 0, y != 0, 5, "hamming"))


def test_threads_that_share_a_query_agree(rng):
    x, y = (rng.integers(4, size=(rows, 8)).astype(np.float32) for rows in (3, 60_000))

    def search(count):
        with rankone.threads(count):
            check(x, y, 500, rtol=0)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(search, [1, 2, 5]))


def test_memory_does_not_grow_with_the_points(rng):
    x, y = rng.standard_normal((50, 16)), rng.standard_normal((200_000, 16))
    nearest(x, y, 3)
    tracemalloc.start()
    nearest(x, y, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 4


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("row", [0, 77])
def test_numbers_must_be_finite(rng, metric, bad, word, row):
    clean = rng.standard_normal((100, 9))
    dirty = clean.copy()
    dirty[row, 8] = bad
    with pytest.raises(ValueError, match=f"points contain {word}"):
        nearest(clean, dirty, 1, metric)
    with pytest.raises(ValueError, match=f"queries contain {word}"):
        nearest(dirty[row], clean, 1, metric)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1], [[1]], 2), ValueError, "number of points, 1, not 2"),
        (([1], [[1]], 0), ValueError, "from 1 to"),
        (([1], [[1]], 1.0), TypeError, "k must be an integer"),
        (([1], [[1]], 1, "taxi"), ValueError, "euclidean, cosine, dot, hamming"),
        (([1], [[1]], 1, "hamming"), TypeError, "arrays of bool"),
        (([1, 2], [[1]], 1), ValueError, r"\(2,\) and \(1, 1\)"),
        ((1, [1], 1), ValueError, "shape"),
        (([1j], [[1]], 1), TypeError, "real numbers"),
        ((["a"], [[1]], 1), TypeError, "doesn't take"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        nearest(*arguments)
