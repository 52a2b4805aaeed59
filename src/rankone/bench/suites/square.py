"""Large squares in float32 and float64, where the FMA peak is the limit."""

from collections.abc import Iterator

from rankone.bench.cases import Case, Sizes
from rankone.bench.products import product_case


def cases(sizes: Sizes) -> Iterator[Case]:
    every = ["NN", "NT", "TN", "TT"]
    # A product of the largest sizes takes seconds, so they share the transpositions out.
    plan = [
        (256, every),
        (sizes.between(257, 511, 383) | 1, every),
        (512, every),
        (sizes.between(1000, 1200, 1001) | 1, every),
        (1024, every),
        (sizes.between(1500, 2000, 1999) | 1, ["NT", "TN"]),
        (2048, ["NN", "TT"]),
        (sizes.between(3000, 4000, 4000), ["NN"]),
    ]
    for dtype in ("float64", "float32"):
        for n, transpositions in plan:
            for layouts in transpositions:
                yield product_case(dtype, (n, n), (n, n), dtype, layouts)
