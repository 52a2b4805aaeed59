"""Kernels compile well for other CPUs than this one. Nothing here is run."""

import re
import struct
from dataclasses import replace
from typing import Annotated

import llvmlite.binding as llvm
import pytest

from rankone.codegen import jit, machine
from rankone.codegen.control import function
from rankone.codegen.module import Module
from rankone.codegen.targets import FAMILIES
from rankone.codegen.types import F64, I64
from rankone.codegen.values import Value, constant, intrinsic
from rankone.kernels.catalogue import arithmetics_for
from rankone.kernels.epilogues.activations import ACTIVATIONS, Layer
from rankone.kernels.epilogues.epilogue import Store
from rankone.kernels.epilogues.residues import method_for
from rankone.kernels.epilogues.scale import Scale
from rankone.kernels.epilogues.weights import WholeWeights
from rankone.kernels.micro import cells, stacks
from rankone.kernels.micro.strips import strips_function
from rankone.kernels.micro.tile import main_tile
from rankone.kernels.nearest.metrics import METRICS, Differences, prepare_function
from rankone.kernels.nearest.selection import Select, sort_function
from rankone.kernels.numbers.arithmetic import Arithmetic
from rankone.kernels.numbers.elements import (
    BOOLEAN,
    ELEMENTS,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    NOTHING,
)
from rankone.kernels.numbers.formats import Format
from rankone.kernels.numbers.tropical import INT128, Tropical
from rankone.kernels.paths import PATHS
from rankone.kernels.paths.dots import DOTS
from rankone.kernels.recipe import (
    ACCUMULATE,
    FINISH,
    GENERAL,
    MAGNITUDE,
    PACK_A,
    PACK_B,
    STRIPS,
    Recipe,
)
from rankone.ladder.hot_loop import _stretches

TRIPLES = {"neon": "aarch64-unknown-linux-gnu"}
CPUS = [
    "avx512",
    "avx512+avx512vnni+avx512vpopcntdq",
    "avx2+avxvnni",
    "neon",
    "neon+dotprod",
]


def target_of(cpu):
    name, *extras = cpu.split("+")
    triple = TRIPLES.get(name, "x86_64-unknown-linux-gnu")
    return FAMILIES[name].target(name, frozenset(extras), triple)


def outside_symbols(code, target):
    """What the object file leaves for the loader to find."""
    image = jit._compile(code, "kernel", Module(target)).partition(b"\n")[2]
    elf = llvm.ObjectFileRef.from_data(image)
    sections = {section.name(): section.data() for section in elf.sections() if section.name()}
    return {
        sections[b".strtab"][name:].partition(b"\0")[0].decode()
        for name, section in struct.iter_unpack("<I2xH16x", sections[b".symtab"])
        if name and not section
    }


def parts_of(recipe, *parts):
    """One of each kind: the main strip, and the first variant of the others."""
    blueprints = [
        part.blueprint(recipe, 0) for part in parts or (PACK_A, PACK_B, ACCUMULATE, FINISH)
    ]
    if not parts:
        blueprints += [STRIPS.blueprint(recipe, recipe.tile.rows - 1), GENERAL.blueprint(recipe, 0)]
        three = cells.Strides(144, 48, 16)
        sources = recipe.arithmetic.lanewise, recipe.a, recipe.b, recipe.epilogue
        blueprints.append((stacks.stack_function, *sources, cells.Geometry(3, 3, 3, *[three] * 5)))
    return filter(None, blueprints)


def matmul_parts(name, target):
    element = ELEMENTS[name]
    arithmetics = arithmetics_for(element, element, element, target)
    recipe = Recipe(target, element, element, arithmetics, Store(element))
    for arithmetic in arithmetics:
        yield from parts_of(replace(recipe, arithmetics=(arithmetic,)))
    yield from parts_of(recipe, MAGNITUDE, *(part for path in PATHS for part in path.parts))
    converting = replace(
        recipe, arithmetics=(recipe.arithmetic.lanewise,), b_stored=Format(element)
    )
    yield from parts_of(converting, STRIPS)
    if element.kind != "bool":
        scale = Scale(element, element, recipe.total, True, element.kind != "complex")
        yield from parts_of(replace(recipe, epilogue=scale), FINISH)


def other_parts(target):
    def recipe(operand, arithmetic, epilogue):
        return Recipe(target, operand, operand, (arithmetic,), epilogue)

    for modulus in (2, 251, 65521, 1 << 20, 1 << 32, 1 << 62):
        yield from parts_of(recipe(*method_for(modulus, 1000, target)))
    for real in (FLOAT32, FLOAT64):
        yield from parts_of(recipe(real, Tropical(real, False), Store(real)))
        for name in ACTIVATIONS:
            yield from parts_of(recipe(real, Arithmetic(real), Layer(real, real, name)), FINISH)
    for weights in (Tropical(total, True) for total in (INT32, INT64, INT128)):
        yield from parts_of(recipe(INT64, weights, WholeWeights(INT64, weights)))
    for name, metric in METRICS.items():
        source = BOOLEAN if name == "hamming" else FLOAT64
        arithmetic = Differences(INT32) if name == "hamming" else Arithmetic(FLOAT32)
        yield from parts_of(recipe(source, arithmetic, Select(NOTHING, metric, source, source)))
        if name != "hamming":
            yield prepare_function, metric, source
    yield (sort_function,)


@pytest.fixture(autouse=True)
def no_foreign_assembly(monkeypatch):
    """llvmlite can assemble only its own CPU's text, and ends the process at Arm's mrs and msr."""
    monkeypatch.setattr(machine, "_read", lambda register: machine.opaque(constant(0, I64)))
    monkeypatch.setattr(machine, "_write", lambda register, value: None)


def assert_self_contained(parts, target):
    for generate, *descriptors in dict.fromkeys(parts):
        assert outside_symbols(generate(*descriptors), target) <= {"memcpy"}, descriptors


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", ["float32", "float64", "complex64", "int32", "int64"])
def test_the_main_tile_does_not_spill(cpu, name):
    target, element = target_of(cpu), ELEMENTS[name]
    for arithmetic in arithmetics_for(element, element, element, target):
        tile = main_tile(arithmetic, target)
        code = jit.assembly(strips_function(arithmetic, arithmetic.b_format, tile.rows), target)
        # Loops along k are those that prefetch, and the main tile's comes before the edges'.
        hot = next(
            loop
            for loop in _stretches(code)[0]
            if re.search("prefetch|prfm", loop.text)
            and len(re.findall("mul|madd|mla|vpdp|dot", loop.text)) >= tile.rows * tile.vectors
        )
        assert not [each for each in hot.instructions if each.is_spill], arithmetic


def test_a_call_to_a_helper_is_seen():
    @function
    def sine(x: Annotated[Value, F64]) -> Annotated[Value, F64]:
        return intrinsic("sin", x)

    assert outside_symbols(sine, target_of("neon")) == {"sin"}


@pytest.mark.parametrize("cpu", CPUS)
def test_halves_are_converted_without_helpers(cpu):
    target = target_of(cpu)
    for half in (ELEMENTS["float16"], ELEMENTS["bfloat16"]):
        recipe = Recipe(target, half, half, (Arithmetic(FLOAT32),), Store(half))
        assert_self_contained(parts_of(recipe, DOTS, FINISH), target)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", [*CPUS, "baseline"])
def test_every_kind_of_kernel_needs_no_helper(cpu):
    target = target_of(cpu)
    signed = [name for name in ELEMENTS if name not in ("uint16", "uint32", "uint64")]
    parts = [part for name in signed for part in matmul_parts(name, target)]
    assert_self_contained([*parts, *other_parts(target)], target)
