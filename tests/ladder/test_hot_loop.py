"""A rung runs what it says, on every target, whether or not this CPU can run it."""

from functools import cache

import pytest

from rankone.codegen.targets import FAMILIES
from rankone.ladder import rungs
from rankone.ladder.hot_loop import Instruction, hot_loop

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TRIPLES = {"baseline": X86, "avx2": X86, "avx512": X86, "neon": ARM}
WIDTH = {"baseline": 2, "avx2": 4, "avx512": 8, "neon": 2}
MULTIPLIES_A_TRIP = [1, 1, 1, 4, 4, 16, 1, 16, 16, 16, 16, 8, 8, 8, 8, 8]


@cache
def assembly(number, name, triple=None):
    return rungs[number].assembly(FAMILIES[name].target(name, frozenset(), triple or TRIPLES[name]))


@pytest.mark.parametrize("name", TRIPLES)
@pytest.mark.parametrize("number", range(17))
def test_the_compiler_neither_widens_nor_unrolls(number, name):
    lanes = 1 if number <= 10 else 2 if number <= 14 else WIDTH[name]
    full_tile = 24 if name in ("avx512", "neon") else 12
    code = assembly(number, name)
    assert hot_loop(code).multiplies == [lanes] * [*MULTIPLIES_A_TRIP, full_tile][number]
    everywhere = [Instruction(*line.split(None, 1)) for line in code.splitlines() if ", " in line]
    assert {each.lanes for each in everywhere} == {0, lanes}


@pytest.mark.parametrize("name", TRIPLES)
def test_the_library_uses_the_full_width(name):
    assert set(hot_loop(assembly(17, name)).multiplies) == {WIDTH[name]}


@pytest.mark.parametrize("name", TRIPLES)
def test_rung_7_stores_c_on_every_trip_and_rung_8_never(name):
    assert [hot_loop(assembly(number, name)).summary["stores"] for number in (7, 8)] == [16, 0]


@pytest.mark.parametrize("name", TRIPLES)
def test_only_sixteen_scalars_in_sixteen_registers_spill(name):
    spilling = [n for n in range(17) if hot_loop(assembly(n, name)).summary["spills and reloads"]]
    assert spilling == ([8, 9, 10] if name in ("baseline", "avx2") else [])


@pytest.mark.parametrize(
    ("name", "triple"), [("neon", "arm64-apple-darwin"), ("avx2", "x86_64-pc-windows-msvc")]
)
def test_other_systems_assembly_is_read_alike(name, triple):
    assert hot_loop(assembly(14, name, triple)).summary == hot_loop(assembly(14, name)).summary
