"""Ten classes of shape that are not large squares, each in C order, transposed and sliced."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import TypeAlias

from rankone.bench.cases import Case, Problem, Random, Shape, Sizes
from rankone.bench.products import operand, product, product_case, spelled

# Two operands' shapes, and the layouts of their transposed case.
Shapes: TypeAlias = Iterator[tuple[Shape, Shape, str]]


def _sides(sizes: Sizes, low: int, high: int, *usual: int) -> list[int]:
    return [sizes.between(low, high, side) for side in usual]


def _tiny(sizes: Sizes) -> Shapes:
    for usual, transposed in [(2, "TT"), (4, "NT"), (7, "TN"), (16, "NT")]:
        m, k, n = _sides(sizes, 2, 16, usual, usual, usual)
        yield (m, k), (k, n), transposed


def _small(sizes: Sizes) -> Shapes:
    usuals = [(17, 17, 17), (33, 45, 29), (75, 75, 75), (127, 199, 151)]
    for usual, transposed in zip(usuals, ["NT", "TN", "TT", "NT"], strict=True):
        m, k, n = (side | 1 for side in _sides(sizes, 17, 199, *usual))
        yield (m, k), (k, n), transposed


def _stacks(sizes: Sizes) -> Shapes:
    two, three, four = (sizes.between(2, 5, usual) for usual in (2, 3, 4))
    many, some = sizes.near(100_000), sizes.near(10_000)
    yield (some, two, two), (some, two, two), "TN"
    yield (many, three, three), (many, three, three), "NT"
    yield (many, four, four), (many, four, 1), "TN"
    yield (some, 2, three, three), (2, three, three), "NT"
    m, k, n = _sides(sizes, 6, 12, 12, 12, 12)
    yield (some // 2, m, k), (some // 2, k, n), "NT"


def _batched(sizes: Sizes) -> Shapes:
    heads, tokens, features = (8, sizes.near(12)), sizes.near(128), sizes.near(64)
    yield (*heads, tokens, features), (*heads, features, tokens), "HK"
    count, (m, k, n) = sizes.near(500), _sides(sizes, 17, 48, 32, 32, 32)
    yield (count, m, k), (count, k, n), "NT"
    count, m, k, n = map(sizes.near, (400, 50, 100, 200))
    yield (count, m, k), (k, n), "NT"
    count, m, k, n = map(sizes.near, (200, 64, 64, 40))
    yield (m, k), (count, k, n), "TN"


def _tall(sizes: Sizes) -> Shapes:
    k, n = _sides(sizes, 2, 4, 3, 3)
    yield (sizes.near(1_000_000), k), (k, n), "TN"
    k, n = _sides(sizes, 5, 12, 8, 5)
    yield (sizes.near(20_000), k), (k, n), "NT"
    k, n = _sides(sizes, 12, 24, 16, 16)
    yield (sizes.near(100_000), k), (k, n), "TT"


def _deep(sizes: Sizes) -> Shapes:
    for side, depth, transposed in [(4, 300_000, "NT"), (16, 100_000, "TN"), (32, 20_000, "NT")]:
        m, k, n = map(sizes.near, (side, depth, side))
        yield (m, k), (k, n), transposed


def _low_rank(sizes: Sizes) -> Shapes:
    ranks = 1, sizes.between(2, 6, 3), sizes.between(4, 16, 8)
    for side, k, transposed in zip((1500, 500, 2000), ranks, ["TT", "TN", "NT"], strict=True):
        yield (sizes.near(side), k), (k, sizes.near(side)), transposed


def _few_rows(sizes: Sizes) -> Shapes:
    for low, high, usual in [(2, 3, 2), (4, 7, 5), (8, 15, 8), (16, 32, 32)]:
        k = sizes.near(768)
        yield (sizes.between(low, high, usual), k), (k, sizes.near(3072)), "NT"


def _vector(sizes: Sizes) -> Shapes:
    # In cache, from memory, and with rows a power of two apart.
    for m, n in [map(sizes.near, (200, 200)), map(sizes.near, (3000, 3000)), (1024, 2048)]:
        yield (m, n), (n,), "TN"
        yield (m,), (m, n), "NT"
    for k in map(sizes.near, (4000, 4_000_000)):
        yield (k,), (k,), ""


def _gram(shape: Shape, dtype: str, layout: str, outer: bool, random: Random) -> Problem:
    a = operand(random, shape, dtype, layout)
    left = a if outer else a.T
    n, k = left.shape
    return replace(product(left, left.T), operations=n * (n + 1) * k, read=a.nbytes)


_CLASSES = {
    "tiny": _tiny,
    "small": _small,
    "stacks": _stacks,
    "batched": _batched,
    "tall": _tall,
    "deep": _deep,
    "low-rank": _low_rank,
    "few-rows": _few_rows,
    "vector": _vector,
}


def cases(sizes: Sizes) -> Iterator[Case]:
    # Taking turns, every shape and layout meets both dtypes in half the time of all combinations.
    dtypes = cycle(["float64", "float32"])
    for group, shapes in _CLASSES.items():
        for a, b, transposed in shapes(sizes):
            for layouts in filter(None, ["NN", transposed, "SS"]):
                yield product_case(group, a, b, next(dtypes), layouts)
    for usual, outer in [((100, 100), True), ((1000, 500), True), ((10_000, 100), False)]:
        shape = tuple(map(sizes.near, usual))
        for layout, dtype in zip("NTS", dtypes, strict=False):
            label = f"{'a@a.T' if outer else 'a.T@a'} {spelled(shape)} {layout.strip('N')}"
            yield Case("gram", label.strip(), dtype, partial(_gram, shape, dtype, layout, outer))
