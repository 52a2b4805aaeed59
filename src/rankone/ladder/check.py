"""Is a rung right? If not, what is the smallest product that it gets wrong?"""

from collections.abc import Callable
from itertools import product
from math import prod

import numpy as np

from rankone.ladder.edges import Array

Shape = tuple[int, int, int]
Product = Callable[[Array, Array, Array], object]

# Nothing, one, either side of a tile of four, and a prime past most other tiles.
_SMALL = 0, 1, 3, 4, 5, 37
# Whole tiles, which are multiplied in place; then several blocks along each axis, and along all.
_LARGE = (96, 48, 24), (1031, 13, 11), (13, 1031, 11), (13, 11, 1031), (293, 101, 269)
SHAPES: list[Shape] = sorted([*product(_SMALL, _SMALL, _SMALL), *_LARGE], key=prod)
# Each matrix lies inside a larger one. These differ, so that no two leading dimensions are alike.
_MARGINS = 3, 4, 6
_OVERRUN = "Check the indices, and that `TILE = mr, nr, kr` gives the steps of its loops."


def describe(shape: Shape) -> str:
    return "m={}, n={}, k={}".format(*shape)


def _framed(matrix: Array, margin: int, filling: float) -> tuple[Array, Array]:
    """A column-major frame around a copy of the matrix, and that copy."""
    frame = np.asfortranarray(np.pad(matrix, margin, constant_values=filling))
    return frame, frame[margin:-margin, margin:-margin]


def _mistake(multiply: Product, shape: Shape) -> str | None:
    m, n, k = shape
    random = np.random.default_rng(shape)
    # Small integers make every order of summation exact, and none is zero, so every term counts.
    a, b, c = (random.integers(1, 10, size).astype(float) for size in [(m, k), (k, n), (m, n)])
    # A NaN spoils any sum that reads outside A or B, and the number around C shows any addition.
    fillings = np.nan, np.nan, 0.5
    frames, operands = zip(*map(_framed, (a, b, c), _MARGINS, fillings), strict=True)
    multiply(*operands)
    right = a, b, c + np.einsum("ip,pj->ij", a, b)
    for name, frame, (expected, inside), margin in zip(
        "ABC", frames, map(_framed, right, _MARGINS, fillings), _MARGINS, strict=True
    ):
        wrong = np.argwhere((frame != expected) & ~(np.isnan(frame) & np.isnan(expected)))
        if len(wrong):
            place = tuple(wrong[0])
            i, j = wrong[0] - margin
            if name != "C" or not (0 <= i < len(inside) and 0 <= j < inside.shape[1]):
                stray = f"it wrote to {name}[{i}, {j}], which is not an element of the result"
                return f"{stray}. {_OVERRUN}" if name == "C" else stray
            found = f"C[{i}, {j}] is {frame[place]:g}, and should be {expected[place]:g}"
            if np.isnan(frame[place]):
                return f"{found}. It may have read outside A or B. {_OVERRUN}"
            return found
    return None


def check(multiply: Product, starting: Callable[[Shape], object] = id) -> str | None:
    """What is wrong, at a shape that is right if any one size is less. None if nothing is."""

    def mistake(shape: Shape) -> str | None:
        starting(shape)
        return _mistake(multiply, shape)

    failing = next(filter(mistake, SHAPES), None)
    while failing:
        m, n, k = failing
        smaller = [
            *((less, n, k) for less in range(m)),
            *((m, less, k) for less in range(n)),
            *((m, n, less) for less in range(k)),
        ]
        shrunk = next(filter(mistake, sorted(smaller, key=prod)), None)
        if not shrunk:
            return f"wrong at {describe(failing)}: {mistake(failing) or 'but not every time'}"
        failing = shrunk
    return None
