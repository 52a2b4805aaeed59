"""Plain, slow references for the products that NumPy lacks."""

import numpy as np


def no_edge(dtype, largest):
    if np.dtype(dtype).kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return -np.inf if largest else np.inf


def is_edge(weights, largest):
    """Zero is always a weight, even where it is the dtype's minimum."""
    return (weights != no_edge(weights.dtype, largest)) | (weights == 0)


@np.errstate(invalid="ignore")
def tropical(a, b, largest):
    """Integers are added as Python's. Rounding to float32 after float64 is as good as once."""
    dtype = np.add.resolve_dtypes((a.dtype, b.dtype, None))[2]
    whole, absent = dtype.kind in "iu", no_edge(dtype, largest)
    x, y = a[..., None], b[..., None, :, :]
    edges = is_edge(x, largest) & is_edge(y, largest)
    sums = np.add(*(side.astype(object if whole else float) for side in (x, y)))
    best = (np.max if largest else np.min)(sums, -2, where=edges, initial=no_edge(float, largest))
    if not whole:
        return np.where((np.isnan(x) | np.isnan(y)).any(-2), np.nan, best + 0).astype(dtype)
    if absent == 0 and not edges.any(-2).all():
        raise OverflowError("the dtype has no value for no edge")
    if absent != 0 and (best == absent).any():
        raise OverflowError("a sum lands on the value for no edge")
    return np.where(edges.any(-2), best, np.array(absent, object)).astype(dtype)


def all_distances(queries, points, metric):
    x, y = np.asarray(queries, float)[..., None, :], np.asarray(points, float)
    if metric == "hamming":
        return (x != y).sum(-1)
    if metric == "dot":
        return (x * y).sum(-1)
    if metric == "cosine":
        directed = x.any(-1) & y.any(-1)
        x, y = (rows / np.linalg.norm(rows, axis=-1, keepdims=True) for rows in (x, y))
        return np.where(directed, ((x - y) ** 2).sum(-1) / 2, 1)
    return np.sqrt(((x - y) ** 2).sum(-1))
