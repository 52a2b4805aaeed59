"""The exact intersection over union of 100 against 100 boolean masks, without a float copy."""

import timeit
from functools import partial

import numpy as np

import rankone


def counted(a, b):
    """With an integer dtype, a boolean product counts the pixels that two masks share."""
    return rankone.matmul(a, b.T, dtype=np.int32)


def through_float32(a, b):
    """The usual workaround. It copies both sides at four times the size, and is exact to 2^24."""
    return (a.astype(np.float32) @ b.astype(np.float32).T).astype(np.int32)


def iou(a, b, intersect=counted):
    """For masks that are flattened to rows. Two empty masks score 0."""
    shared = intersect(a, b)
    a_area, b_area = (np.array([np.count_nonzero(mask) for mask in masks]) for masks in (a, b))
    return shared / np.maximum(a_area[:, None] + b_area - shared, 1)


def discs(rng, count, side):
    y, x = np.ogrid[:side, :side]
    places = rng.uniform((0, 0, side / 16), (side, side, side / 3), (count, 3))
    return np.array([((y - i) ** 2 + (x - j) ** 2 < r**2).ravel() for i, j, r in places])


def main(count=100, side=640):
    rng = np.random.default_rng(0)
    found, truth = discs(rng, count, side), discs(rng, count, side)

    scores = iou(found, truth)
    np.testing.assert_array_equal(scores, iou(found, truth, through_float32))
    i, j = np.unravel_index(scores.argmax(), scores.shape)
    assert scores[i, j] == (found[i] & truth[j]).sum() / (found[i] | truth[j]).sum()
    print(f"masks {i} and {j} match best, with an IoU of {scores[i, j]:.4f}")
    print("the float32 workaround agrees on every pair")
    for intersect in (counted, through_float32):
        seconds = min(timeit.repeat(partial(iou, found, truth, intersect), number=1, repeat=3))
        print(f"{intersect.__name__:15} {1000 * seconds:7.1f} ms")


if __name__ == "__main__":
    main()
