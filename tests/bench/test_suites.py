import numpy as np
import pytest

from rankone.bench import harness
from rankone.bench.cases import Sizes
from rankone.bench.suites import SUITES


class SmallSizes(Sizes):
    def between(self, low, high, usual):
        return min(low, 24)


def labels(suite, seed):
    return [(case.group, case.label, case.dtype) for case in SUITES[suite](Sizes(seed))]


@pytest.mark.usefixtures("unmeasured_machine")
@pytest.mark.parametrize("suite", SUITES)
def test_every_case_runs_and_is_right(suite, monkeypatch):
    monkeypatch.setattr(harness, "ROUNDS", 1)
    # The powers of two keep their size whatever is drawn, and take too long.
    cases = [case for case in SUITES[suite](SmallSizes(None)) if "2048" not in case.label]
    cases = [case for case in cases if "1024" not in case.label]
    run = harness.measure(cases, {}, harness.Settings(budget=1e-6), lambda label: None)
    assert len(run.results) == len(cases) > 10
    assert [(result.label, result.wrong) for result in run.results if result.wrong] == []


@pytest.mark.parametrize("suite", SUITES)
def test_a_seed_draws_fresh_shapes_for_the_same_groups(suite):
    usual, fresh = labels(suite, None), labels(suite, 1)
    assert fresh == labels(suite, 1)
    assert usual != fresh != labels(suite, 2)
    assert [group for group, *_ in usual] == [group for group, *_ in fresh]


def test_each_class_of_shape_has_every_layout_and_both_dtypes():
    groups = {}
    for group, label, dtype in labels("shapes", None):
        layouts = label.rpartition(")")[2].strip()
        kind = "sliced" if "S" in layouts else "transposed" if layouts else "C"
        groups.setdefault(group, set()).update([kind, dtype])
    assert list(groups.values()) == [{"C", "transposed", "sliced", "float32", "float64"}] * 10


def test_drawn_sizes_cover_their_range():
    sizes = Sizes(0)
    assert np.unique([sizes.between(2, 16, 4) for _ in range(500)]).tolist() == list(range(2, 17))
