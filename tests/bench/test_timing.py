from functools import partial

import pytest

from rankone.bench import timing


class Clock:
    """Time that passes only in `work`, so that nothing here is really timed."""

    def __init__(self):
        self.now, self.calls = 0.0, 0

    def __call__(self):
        return self.now

    def work(self, usual, *, first):
        self.now += usual if self.calls else first
        self.calls += 1


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing.time, "perf_counter", clock)
    monkeypatch.setattr(timing.timeit, "Timer", partial(timing.timeit.Timer, timer=clock))
    return clock


@pytest.mark.parametrize("seconds", [2e-7, 3e-5, 1e-3])
def test_finds_the_time_of_one_call_within_the_budget(clock, seconds):
    best = timing.best_time(partial(clock.work, seconds, first=2e-3), budget=0.01)
    assert best == pytest.approx(seconds)
    assert 0.008 < clock.now < 0.011


def test_a_call_that_outlasts_the_budget_runs_once(clock):
    assert timing.best_time(lambda: clock.work(1, first=5), budget=0.1) == 5
    assert clock.calls == 1


@pytest.mark.parametrize(("spinning", "waited"), [(0, 0), (0.1, 0.1), (9, 0.5)])
def test_settle_waits_for_spinning_workers_but_not_for_ever(clock, monkeypatch, spinning, waited):
    monkeypatch.setattr(timing.time, "sleep", lambda seconds: clock.work(seconds, first=seconds))
    monkeypatch.setattr(timing.time, "process_time", lambda: min(clock.now, spinning))
    timing.settle()
    assert waited < clock.now < waited + 0.03
