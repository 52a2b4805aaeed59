"""Track many targets with Kalman filters, and count the walks in a graph. Plain NumPy."""

import argparse
import time

import numpy as np


def track(targets, steps, random):
    """The RMS error of the measured positions, and that of the filtered ones."""
    motion = np.eye(4) + np.eye(4, k=2)  # a state is x, y and their velocities
    drift, noise = 0.01, 1.0
    truth = random.normal(size=(targets, 4, 1))
    state, covariance = np.zeros_like(truth), np.tile(np.eye(4), (targets, 1, 1))
    for _ in range(steps):
        truth = motion @ truth + random.normal(0, drift, truth.shape)
        seen = truth[:, :2] + random.normal(0, noise, (targets, 2, 1))
        state = motion @ state
        covariance = motion @ covariance @ motion.T + drift**2 * np.eye(4)
        for axis in range(2):  # one measurement at a time, so there is no matrix to invert
            sensor = np.eye(1, 4, axis)
            cross = covariance @ sensor.T
            gain = cross / (sensor @ cross + noise**2)
            state = state + gain @ (seen[:, axis, None] - sensor @ state)
            keep = np.eye(4) - gain @ sensor
            covariance = keep @ covariance @ keep.mT + noise**2 * gain @ gain.mT  # Joseph's form
    return [np.sqrt(np.mean((guess - truth[:, :2]) ** 2)) for guess in (seen, state[:, :2])]


def count_walks(nodes, random):
    """The triangles of a random graph, and its closed walks of eight edges."""
    upper = np.triu(random.random((nodes, nodes)) < 0.02, 1)
    edges = (upper | upper.T).astype(np.int64)
    return np.trace(edges @ edges @ edges) // 6, np.trace(np.linalg.matrix_power(edges, 8))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--nodes", type=int, default=800)
    options, random = parser.parse_args(), np.random.default_rng(0)

    start = time.perf_counter()
    measured, filtered = track(options.targets, options.steps, random)
    middle = time.perf_counter()
    print(f"Kalman filters: error {measured:.4f} -> {filtered:.4f} ({middle - start:.2f} s)")
    triangles, walks = count_walks(options.nodes, random)
    seconds = time.perf_counter() - middle
    print(f"Graph: {triangles} triangles, {walks} closed walks of 8 edges ({seconds:.2f} s)")


if __name__ == "__main__":
    main()
