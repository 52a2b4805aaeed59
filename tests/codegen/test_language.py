"""The vocabulary that kernels are written in, compiled and run."""

import ctypes
import sys
from typing import Annotated

import numpy as np
import pytest
from support import guarded

from rankone.codegen import atomics, jit
from rankone.codegen.control import function, leave, loop, otherwise, repeat, subroutine, when
from rankone.codegen.machine import store_first
from rankone.codegen.memory import Pointer, symbol
from rankone.codegen.structs import Flag, Int32, Struct
from rankone.codegen.targets import chosen_target, runnable_targets
from rankone.codegen.types import F32, F64, I8, I16, I64, U8, U64
from rankone.codegen.values import (
    Int,
    Value,
    Variable,
    bit_length,
    call,
    ceil_div,
    constant,
    maximum,
    minimum,
    multiply_add,
    round_up,
    select,
)

Real = Annotated[Value, F64]


def compiled(write, target=None):
    return jit.compile_callable(function(write), target or chosen_target())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda x, y: 3 - x * y + 1, 18),
        (lambda x, y: x // y, -3),  # toward zero, as in C
        (lambda x, y: x % y, -1),
        (lambda x, y: x >> 1, -4),
        (lambda x, y: (x.to(U64) >> 60).to(I64), 15),
        (lambda x, y: (x < y).to(I64), 1),
        (lambda x, y: (x.to(U64) < y.to(U64)).to(I64), 0),
        (lambda x, y: x.to(U8).to(I64) + x.to(I8).to(I64), 249 - 7),
        (lambda x, y: (x.to(F32) / 2).to(I64), -3),
        (lambda x, y: ~x ^ 1 << y, 2),
        (lambda x, y: minimum(y, x, 0) * maximum(x, y, 0), -14),
        (lambda x, y: ceil_div(abs(x), y) * round_up(-x, 4), 32),
        (lambda x, y: bit_length(y) + select(x == y, 10, 20), 22),
        (lambda x, y: (constant([1, 2, 3, 4], I64) * y).pick([3, 0]).lane(0), 8),
    ],
)
def test_integer_operators(expression, expected):
    def write(x: Int, y: Int) -> Int:
        return expression(x, y)

    assert compiled(write)(-7, 2) == expected


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
def test_only_multiply_add_is_fused(target):
    def fused(x: Real) -> Real:
        return multiply_add(x, x, -1.0)

    def separate(x: Real) -> Real:
        return x * x - 1.0

    x = 1 + 2**-30
    assert compiled(separate, target)(x) == 2**-29
    assert compiled(fused, target)(x) == 2**-29 + 2**-60 * target.fma


@pytest.mark.parametrize("unroll", [1, 4])
def test_a_loop_is_a_range(unroll):
    def write(start: Int, stop: Int, step: Int) -> Int:
        digits = Variable(0)
        for index in loop(start, stop, step, unroll=unroll):
            digits.set(digits * 31 + index)
        return digits

    run = compiled(write)
    for bounds in [(0, 0, 1), (5, 2, 1), (0, 3, 1), (0, 8, 1), (-3, 25, 3)]:
        assert run(*bounds) == sum(x * 31**i for i, x in enumerate(reversed(range(*bounds))))


def test_branches_calls_and_early_returns():
    @subroutine
    def is_odd(x: Int) -> Flag:
        return x & 1 != 0

    def collatz_steps(start: Int) -> Int:
        x, steps = Variable(start), Variable(0)
        with when(x < 1):
            leave(-1)
        with repeat(lambda: x != 1):
            with when(is_odd(x)):
                x.set(3 * x + 1)
            with otherwise():
                x.set(x // 2)
            steps.set(steps + 1)
        return steps

    assert list(map(compiled(collatz_steps), [0, 1, 6, 27])) == [-1, 0, 8, 111]


def test_python_and_generated_code_agree_on_a_struct():
    class Inner(Struct):
        small: Int32
        on: Flag

    class Outer(Struct):
        inner: Inner
        count: Int
        numbers: Annotated[Pointer, I16]

    def write(pair: Pointer) -> Int:
        first, second = Outer.at(pair, 0), Outer.at(pair, 1)
        second.assign(first)
        second.inner.update(small=first.numbers[1].to(first.inner.small.type), on=~first.inner.on)
        atomics.replace(first.field("count"), 4, 0)  # it holds 5, so this changes nothing
        return atomics.fetch_add(second.field("count"), 2)

    numbers, pair = np.array([1, -2], np.int16), (Outer.layout * 2)()
    pair[0].count, pair[0].numbers = 5, numbers.ctypes.data
    assert compiled(write)(ctypes.addressof(pair)) == 5
    assert [(x.inner.small, x.inner.on, x.count) for x in pair] == [(0, False, 5), (-2, True, 7)]
    with pytest.raises(TypeError, match="field named size"):
        type("Clash", (Struct,), {"__annotations__": {"size": Int}})


@pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")
@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
@pytest.mark.parametrize(("element", "dtype"), [(F64, "f8"), (F32, "f4"), (I16, "i2"), (I8, "i1")])
def test_masked_loads_and_stores_stop_at_the_count(target, element, dtype):
    lanes = target.vector_bytes // element.size

    def write(count: Int, source: Pointer, whole: Pointer, part: Pointer) -> None:
        vector = source.of(element).load_first(count, lanes)
        whole.store(vector)
        store_first(count, [(part, vector + 1)])

    run = compiled(write, target)
    for count in range(1, lanes + 1):
        source, whole = guarded(np.arange(1, count + 1, dtype=dtype)), np.ones(lanes, dtype)
        part = guarded(np.zeros(count, dtype))
        run(count, source.ctypes.data, whole.ctypes.data, part.ctypes.data)
        assert whole.tolist() == [*source, *[0] * (lanes - count)]
        assert part.tolist() == (source + 1).tolist()


def stray_otherwise(x):
    with otherwise():
        leave(x)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x if x > 0 else -x, TypeError, "known only at run time"),
        (lambda x: x + x.to(F64), TypeError, "expected i64, got double"),
        (lambda x: x + 0.5, TypeError, "not an integer"),
        (lambda x: x / 2, TypeError, "doesn't apply to i64"),
        (stray_otherwise, SyntaxError, "right after a `when`"),
        (lambda x: None, jit.CompileError, "LLVM rejected write"),
        (lambda x: call("absent_code", I64, x), jit.CompileError, "needs absent_code"),
        (lambda x: symbol("absent_data").of(I64)[x], jit.CompileError, "needs absent_data"),
    ],
)
def test_a_mistake_is_an_exception(mistake, error, message):
    def write(x: Int) -> Int:
        return mistake(x)

    with pytest.raises(error, match=message):
        compiled(write)


def test_generated_code_finds_a_defined_symbol():
    word = ctypes.c_int64(42)
    jit.define_symbol("test_word", ctypes.addressof(word))

    def write() -> Int:
        return symbol("test_word").of(I64).load()

    assert compiled(write)() == 42
