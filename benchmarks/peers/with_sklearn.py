"""scikit-learn's brute-force neighbours, fitted beforehand."""

from functools import partial

from sklearn.neighbors import NearestNeighbors

from rankone.bench.cases import Array, Contender


def nearest(queries: Array, points: Array, k: int) -> Contender:
    fitted = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points)
    return Contender(partial(fitted.kneighbors, queries), tuple)
