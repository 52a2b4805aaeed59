"""A few seconds' tour of the other suites."""

from collections.abc import Iterator

from rankone.bench.cases import Case, Sizes
from rankone.bench.products import product_case


def cases(sizes: Sizes) -> Iterator[Case]:
    n = sizes.near(1000)
    for dtype in ("float64", "float32"):
        yield product_case("square", (n, n), (n, n), dtype)

    tiny, small, many = sizes.between(2, 16, 4), sizes.between(17, 200, 51), sizes.near(100_000)
    thin, rows = sizes.between(2, 6, 3), sizes.between(2, 32, 8)
    yield product_case("shapes", (tiny, tiny), (tiny, tiny), "float64")
    yield product_case("shapes", (small, small), (small, small), "float64")
    yield product_case("shapes", (many, thin, thin), (many, thin, thin), "float64")
    yield product_case("shapes", (10 * many, thin), (thin, thin), "float32")
    yield product_case("shapes", (16, many), (many, 16), "float64")
    yield product_case("shapes", (rows, 768), (768, sizes.near(3072)), "float32")

    n = sizes.near(300)  # NumPy's own loops would take seconds on more
    for dtype in ("int64", "int32", "float16", "complex128"):
        yield product_case("dtypes", (n, n), (n, n), dtype)
