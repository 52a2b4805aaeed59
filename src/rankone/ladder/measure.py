"""Checking and timing rungs, with NumPy and the machine's limits beside them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from time import perf_counter, process_time

import numpy as np
from threadpoolctl import threadpool_limits

from rankone.bench.timing import best_time, settle
from rankone.ladder.check import Shape, check, describe
from rankone.ladder.edges import Array, Binder
from rankone.ladder.rung import Rung

# Spent on each size to find its best time, unless a few more runs take longer.
_SAMPLING_SECONDS = 0.04
# A product this long averages out its own noise, and runs once.
_LONG_SECONDS = 0.15
# Two timings of the same code differ by about this much.
NOISE = 0.05
# Windows counts CPU time in ticks this long, so a shorter wait for the CPU may be no wait at all.
_TICK_SECONDS = 1 / 64
# Any rung is quick at this size, so its speed here can say whether a larger one is in the budget.
_TRIAL_SIZE = 240


@dataclass(frozen=True)
class Point:
    gflops: float
    error: float  # the largest, as a share of the largest element of the result
    busy: float = 0.0  # the share of the time spent waiting for a CPU, if that is more than noise


@dataclass
class Result:
    name: str
    title: str
    threads: int = 1
    points: dict[int, Point] = field(default_factory=dict)  # by size
    failure: str | None = None

    @property
    def fastest(self) -> float:
        return max(point.gflops for point in self.points.values())


@cache
def _problem(size: int) -> tuple[Array, Array, Array]:
    a, b = (matrix.T for matrix in np.random.default_rng(size).uniform(-1, 1, (2, size, size)))
    with threadpool_limits(1):  # idle workers would spin through the timing that follows
        return a, b, np.matmul(a, b, order="F")


def _point(bind: Binder, size: int) -> Point:
    a, b, expected = _problem(size)
    c = np.full_like(expected, 0)
    multiply = bind(a, b, c)
    start, used = perf_counter(), process_time()
    multiply()
    seconds = perf_counter() - start
    error = np.abs(c - expected).max() / np.abs(expected).max()
    if seconds < _LONG_SECONDS:
        budget = max(_SAMPLING_SECONDS, 3 * seconds)
        seconds = min(seconds, best_time(multiply, budget))
    elapsed = perf_counter() - start
    waited = elapsed - (process_time() - used)
    busy = waited / elapsed if waited > NOISE * elapsed + _TICK_SECONDS else 0.0
    return Point(2 * size**3 / seconds / 1e9, float(error), busy)


def _time(
    result: Result,
    bind: Binder,
    sizes: Sequence[int],
    budget: float,
    starting: Callable[[Shape], object] = id,
) -> Result:
    """Time rising sizes, until one product would take over `budget` seconds at the last speed."""
    settle()
    trial = [_TRIAL_SIZE] if sizes[0] > _TRIAL_SIZE else []
    for size in [*trial, *sizes]:
        last = next(reversed(result.points.values()), None)
        if last and 2 * size**3 / (last.gflops * 1e9) > budget:
            break
        starting(shape := (size, size, size))
        point = result.points[size] = _point(bind, size)
        # Rounding explains at most about k units in the last place. NaN fails this too.
        if not point.error <= 4 * size * np.finfo(float).eps:
            result.failure = f"wrong at {describe(shape)}: the relative error is {point.error:.2g}"
            result.points.clear()
            break
    if trial and len(result.points) > 1:
        del result.points[_TRIAL_SIZE]
    return result


def measure_rung(
    rung: Rung,
    sizes: Sequence[int],
    budget: float,
    threads: int = 1,
    starting: Callable[[Shape], object] = id,
) -> Result:
    """Check a rung, and time it if it is right. `starting` hears of each shape before it runs."""
    result = Result(rung.name, rung.title, threads, failure=check(rung, starting))
    return result if result.failure else _time(result, rung.bind, sizes, budget, starting)


def measure_numpy(sizes: Sequence[int], budget: float, threads: int) -> Result:
    """NumPy has no C += A·B, so it is timed on C = A·B, which is slightly less work."""
    title = "on one thread" if threads == 1 else f"on {threads} threads"
    with threadpool_limits(threads):
        return _time(Result("NumPy", title, threads), partial(partial, np.matmul), sizes, budget)
