import numpy as np
import pytest
from rich.console import Console

from rankone.bench import harness, report
from rankone.bench.cases import Case, Contender, Problem
from rankone.bench.results import Machine, Result, Run

pytestmark = pytest.mark.usefixtures("unmeasured_machine")

RIGHT = np.ones(3)


def measured(ours, **outside):
    problem = Problem("sum", (), Contender(ours), {"numpy": Contender(RIGHT.copy)}, 10**6, 24)
    peers = {name: lambda _, peer=peer: peer for name, peer in outside.items()}
    case = Case("group", "label", "float64", lambda random: problem)
    return harness.measure([case], peers, harness.Settings(budget=1e-4), lambda label: None)


def test_a_wrong_peer_has_no_time_and_an_absent_one_is_left_out():
    (result,) = measured(RIGHT.copy, wrong=Contender(lambda: RIGHT * np.nan), absent=None).results
    assert result.correct
    assert (set(result.seconds), result.wrong) == ({"numpy", "rankone"}, ["wrong"])


@pytest.mark.parametrize("answer", [RIGHT + 1e-6, RIGHT.astype(np.float32)])
def test_our_wrong_answer_earns_no_speedup(answer):
    run = measured(answer.copy)
    assert not run.results[0].correct
    assert run.summaries["overall"].over_fastest is None


@pytest.mark.parametrize(("share", "warned"), [(0.99, False), (0.5, True)])
def test_shared_cores_get_a_warning(share, warned, monkeypatch, capsys):
    monkeypatch.setattr(harness.limits, "share_of_cores", lambda threads: share)
    Console(width=100).print(report.tables(measured(RIGHT.copy)))
    assert ("?label" in capsys.readouterr().out) == warned


def test_groups_weigh_the_same_and_the_tighter_limit_binds():
    def result(group, numpy, torch, stream=None):
        seconds = {"rankone": 1.0, "numpy": numpy, "torch": torch}
        return Result(group, "", "float64", 50, "float64", stream, seconds, [])

    machine = Machine("cpu", "avx2", 1, "", {"float64": 100.0}, 1.0)
    run = Run(machine, None, [result("a", 2, 1), result("a", 8, 16, 0.75), result("b", 1, 0.5)])
    overall = run.summaries["overall"]
    assert (overall.cases, overall.worst) == (3, 0.5)
    assert (overall.over_numpy, overall.over_fastest) == pytest.approx((2, 2**0.25))
    assert [r.share_of_limit(machine) for r in run.results[:2]] == [(0.5, "fma"), (0.75, "mem")]
