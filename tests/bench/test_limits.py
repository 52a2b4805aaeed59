import re

import numpy as np
import pytest

from rankone.bench import limits
from rankone.codegen import jit
from rankone.codegen.targets import FAMILIES, chosen_target
from rankone.codegen.types import F32, F64


@pytest.mark.parametrize("real", [F32, F64])
@pytest.mark.parametrize(
    ("name", "triple", "instruction", "chains"),
    [
        ("avx512", "x86_64-unknown-linux-gnu", r"vfmadd\w+p[sd]\s+%zmm", 24),
        ("avx2", "x86_64-unknown-linux-gnu", r"vfmadd\w+p[sd]\s+%ymm", 12),
        ("baseline", "x86_64-unknown-linux-gnu", r"mulp[sd]\s+%xmm", 12),
        ("neon", "aarch64-unknown-linux-gnu", r"fmla\s+v", 24),
    ],
)
def test_every_chain_that_is_counted_is_computed(name, triple, instruction, chains, real):
    target = FAMILIES[name].target(name, frozenset(), triple)
    assembly = jit.assembly(limits.fma_kernel(target, real), target)
    assert len(re.findall(instruction, assembly)) == chains


@pytest.mark.parametrize(("reads", "writes"), [(7, 0), (7, 3), (3, 7)])
def test_streaming_reads_and_writes_every_block_and_no_more(reads, writes):
    target, block = chosen_target(), 64
    stream = jit.compile_callable(limits.stream_kernel(target), target)
    before = np.random.default_rng(0).integers(2**32, size=(reads + writes + 1) * block, dtype="u4")
    memory, lanes = before.copy(), target.vector_bytes // 4
    stream(memory.ctypes.data, reads, writes, 1)

    left_behind = memory[:block].reshape(4, -1)[:, :lanes]
    assert np.bitwise_xor.reduce(left_behind, None) == np.bitwise_xor.reduce(
        before[: reads * block]
    )
    changed = (memory != before)[reads * block :]
    assert changed.tolist() == [True] * writes * block + [False] * block


def test_limits_count_the_work_of_every_thread(monkeypatch):
    measure = limits._best_together
    monkeypatch.setattr(limits, "_best_together", lambda calls, budget: measure(calls, 0) and 1.0)
    assert limits.fma_peak("float32", 3) == 2 * limits.fma_peak(np.float64, 3)
    assert limits.fma_peak("float64", 3) == 3 * limits.fma_peak("float64", 1)
    assert limits.stream_time(2**20, 2**20, 1) == 2 * limits.stream_time(2**20, 2**20, 2)
