import pytest

from rankone.codegen.targets import chosen_target
from rankone.ladder import rungs
from rankone.ladder.counts import counts, hot_trips, intensity, trace

NAMES = (
    "loads of A",
    "loads of B",
    "loop trips",
    "multiply-adds a trip",
    "loads of C",
    "stores of C",
)
TABLE = {
    4: "4k k k 4 4 4",
    5: "4k k k/4 16 4 4",
    6: "16k 16k 16k 1 16k 16k",
    7: "4k 4k k 16 16k 16k",
    8: "4k 4k k 16 16 16",
    11: "2k 4k k 8 8 8",
    14: "2k 4k k 8 8 8",
}


def counted(number, *names):
    found = counts(rungs[number], chosen_target())
    return " ".join(str(found[name]) for name in names)


@pytest.mark.parametrize("number", TABLE)
def test_counts_for_one_tile(number):
    assert counted(number, *NAMES) == TABLE[number]


@pytest.mark.parametrize(("number", "copies"), [(12, "0 0"), (13, "4k 0"), (14, "4k 4k")])
def test_packing_traffic(number, copies):
    assert counted(number, "copies to pack A", "copies to pack B") == copies


@pytest.mark.parametrize("rung", rungs, ids=lambda rung: rung.name)
def test_every_rung_does_mnk_multiply_adds(rung):
    m, n, _ = rung.tile(chosen_target())
    events = trace(rung, chosen_target(), 12)
    assert sum(event.lanes for event in events if event.kind == "multiply_add") == m * n * 12


def test_rung_14_reads_only_the_packed_copies_and_in_order():
    for p, trip in enumerate(hot_trips(trace(rungs[14], chosen_target(), 8))):
        loads = [(event.array, event.offset - 4 * p) for event in trip if event.kind == "load"]
        assert loads == [("packed A", 0), ("packed A", 2), *(("packed B", s) for s in range(4))]
    assert p == 7


def test_a_4x4_tile_does_four_operations_for_each_double():
    assert intensity(rungs[8], chosen_target()) == 4 / 8
