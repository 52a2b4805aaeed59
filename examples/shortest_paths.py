"""All-pairs shortest paths by repeated min-plus squaring, checked against SciPy."""

import time

import numpy as np
from scipy.sparse.csgraph import floyd_warshall

import rankone


def shortest_paths(weights):
    """The distances in a graph that has no negative cycle. An infinite weight is no edge."""
    distances = weights.copy()
    np.fill_diagonal(distances, 0)
    # Each squaring doubles the number of edges that a path may have.
    for _ in range(len(weights).bit_length()):
        distances, before = rankone.min_plus(distances, distances), distances
        if np.array_equal(distances, before):
            break
    return distances


def main(nodes=600, edges_a_node=4):
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 100, (nodes, nodes)).astype(np.float32)
    weights[rng.random((nodes, nodes)) > edges_a_node / nodes] = np.inf

    np.testing.assert_array_equal(distances := shortest_paths(weights), floyd_warshall(weights))
    joined = np.isfinite(distances)
    print(f"{joined.mean():.1%} of pairs are joined, at most {distances[joined].max():.0f} apart")
    print("SciPy agrees on every distance")
    for solve in (shortest_paths, floyd_warshall):
        start = time.perf_counter()
        solve(weights)
        print(f"{solve.__name__:15} {1000 * (time.perf_counter() - start):7.1f} ms")


if __name__ == "__main__":
    main()
