from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rankone.ladder import measure, rungs
from rankone.ladder.measure import Point, Result, measure_rung
from rankone.ladder.page import page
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


def test_the_first_size_keeps_to_the_budget_too():
    assert list(measure_rung(rungs[0], [20_000], budget=1).points) == [240]
    assert list(measure_rung(rungs[14], [244], budget=1000).points) == [244]


@pytest.mark.parametrize(("cpu_seconds", "busy"), [(1, 0), (0.97, 0), (2, 0), (0.25, 0.75)])
def test_busy_is_wall_time_against_cpu_time(monkeypatch, cpu_seconds, busy):
    monkeypatch.setattr(measure, "perf_counter", iter([10, 11, 11]).__next__)
    monkeypatch.setattr(measure, "process_time", iter([5, 5 + cpu_seconds]).__next__)
    assert measure._point(rungs[0].bind, 8).busy == busy


def test_a_busy_machine_is_blamed_and_no_lesson_is():
    ladder = [result(str(number), n20=speed) for number, speed in [(7, 4), (8, 2), (9, 5), (10, 5)]]
    ladder[1].points[20] = Point(2, 0, busy=0.6)
    report = replace(REPORT, ladder=ladder, learners=[])
    assert [row.gain_text for row in report.rows] == ["", "0.50x?", "2.50x?", "none"]
    assert [bool(row.why_no_gain) for row in report.rows] == [False, False, False, True]
    (caution,) = report.cautions
    assert caution.startswith("The machine was busy while it timed rung 8: up to 60% of the time")
    assert caution in page(report)
    assert [record["busy"] for record in report.records()] == [0, 0.6, 0, 0]
    assert REPORT.cautions == []


def test_a_power_of_two_is_named_as_the_worst_case_of_rungs_that_do_not_pack():
    stopped = [result("0", n512=1), result("1", n512=1), result("13", n512=9)]
    ladder = [*stopped, result("2", n336=2), result("3", n512=2, n1000=3)]
    (caution,) = replace(REPORT, sizes=[336, 512, 1000], ladder=ladder).cautions
    assert caution.startswith("The table shows rungs 0 and 1 at n=512. Powers of two")


def test_a_wrong_product_at_a_timed_size_is_a_failure():
    timed = measure._time(Result("x", ""), lambda a, b, c: partial(c.fill, np.nan), [8], 1)
    assert (timed.failure, timed.points) == (
        "wrong at m=8, n=8, k=8: the relative error is nan",
        {},
    )
