from functools import partial

import numpy as np

from rankone.ladder import measure, rungs
from rankone.ladder.measure import Point, Result, measure_rung
from rankone.ladder.report import Report


def result(name, **speeds):
    return Result(name, "", points={int(n[1:]): Point(speed, 0) for n, speed in speeds.items()})


REPORT = Report(
    "cpu",
    "avx2",
    [10, 20],
    {1: 50},
    [result("7", n10=2), result("8", n10=6, n20=5), result("9", n20=5.1), result("11", n20=20)],
    [result("mine.py", n20=10)],
    [],
)


def test_a_gain_needs_the_rung_below_at_the_same_size():
    assert [(row.size, row.gain_text) for row in REPORT.rows[:4]] == [
        (10, ""),
        (20, ""),
        (20, "none"),
        (20, ""),
    ]
    assert REPORT.row(REPORT.ladder[1], 10).gain_text == "3.00x"


def test_no_gain_quotes_the_lesson():
    assert "strength reduction" in REPORT.rows[2].why_no_gain
    assert REPORT.row(REPORT.ladder[1], 10).why_no_gain is None


def test_rank():
    assert REPORT.rank(REPORT.learners[0]) == (
        "mine.py is right, and ranks 2 of 4 at n=20, faster than rung 9, slower than rung 11."
    )


def test_a_size_over_the_budget_is_left_out():
    assert list(measure_rung(rungs[0], [8, 20_000], budget=1).points) == [8]


def test_a_wrong_product_at_a_timed_size_is_a_failure():
    timed = measure._time(Result("x", ""), lambda a, b, c: partial(c.fill, np.nan), [8], 1)
    assert (timed.failure, timed.points) == (
        "wrong at m=8, n=8, k=8: the relative error is nan",
        {},
    )
