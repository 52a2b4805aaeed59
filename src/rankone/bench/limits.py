"""What the machine can do at best: its FMA peak, and how fast it moves data."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from threading import Barrier
from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rankone.codegen import jit
from rankone.codegen.control import Function, function, loop, repeat
from rankone.codegen.memory import CACHE_LINE, Cursor, Pointer
from rankone.codegen.targets import Target, chosen_target
from rankone.codegen.types import F32, F64, U32, Type
from rankone.codegen.values import Int, Variable, multiply_add

_REALS = {"float32": F32, "float64": F64}
# About 4 ms of arithmetic: long beside a thread's waking, and short enough to be repeated.
_TRIPS = 2_000_000
# Several of the scheduler's time slices, so that any rival for the core gets its turn.
_PROBE_TRIPS = 5 * _TRIPS
# What each thread streams in one sample, at the least, to outlast a thread's waking too.
_SAMPLE_BYTES = 64 << 20
# One core needs several sequential streams to keep its prefetchers full.
_STREAMS = 4
_BLOCK = _STREAMS * CACHE_LINE
# Past the last cache of all but the largest processors.
_MEMORY_BYTES = 512 << 20


def _chains(target: Target) -> int:
    """Independent sums: enough to hide the FMA's latency, with registers left for its operands."""
    return target.registers * 3 // 4


def fma_kernel(target: Target, real: Type) -> Function:
    lanes = target.vector_bytes // real.size

    @function
    def multiply_adds(trips: Int, memory: Pointer) -> None:
        vectors = [memory.of(real) + chain * lanes for chain in range(_chains(target))]
        # Each chain starts from its own load, or LLVM would merge them into one.
        sums = [Variable(vector.load(lanes)) for vector in vectors]
        x, y = sums[0].get(), sums[1].get()
        for _ in loop(trips):
            for total in sums:  # x·y + total would let a target without FMA hoist the product
                total.set(multiply_add(total, x, y))
        for vector, total in zip(vectors, sums, strict=True):
            vector.store(total)

    return multiply_adds


def stream_kernel(target: Target) -> Function:
    """Read some blocks, and write others evenly in between, as a product would."""
    lanes = target.vector_bytes // U32.size
    line = CACHE_LINE // U32.size

    @function
    def stream(memory: Annotated[Pointer, U32], reads: Int, writes: Int, passes: Int) -> None:
        seen = [Variable(memory.load(lanes)) for _ in range(_STREAMS)]
        for _ in loop(passes):
            result, owed = Cursor(memory + reads * (_STREAMS * line)), Variable(0)
            for block in loop(reads):
                for part, bits in enumerate(seen):
                    start = memory + (part * reads + block) * line
                    for offset in range(0, line, lanes):
                        bits.set(bits ^ (start + offset).load(lanes))
                owed.set(owed + writes)
                with repeat(lambda: owed >= reads):  # noqa: B023 (called at once)
                    for offset in range(0, _STREAMS * line, lanes):
                        (result + offset).store(seen[0])
                    result.advance(_STREAMS * line)
                    owed.set(owed - reads)
        for part, bits in enumerate(seen):
            (memory + part * line).store(bits)

    return stream


@cache
def _compiled(generate: Callable[..., Function], target: Target, *descriptors: object) -> Any:
    return jit.compile_callable(generate(target, *descriptors), target)


def _aligned(size: int) -> NDArray[np.uint8]:
    """Zeros that start at a cache line. They are written, as untouched pages are all one page."""
    memory = np.full(size + CACHE_LINE, 0, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


def _best_together(calls: Sequence[Callable[[], object]], budget: float) -> float:
    """The least time from the first start to the last end, with each call on its own thread."""
    ready = Barrier(len(calls))

    def span(call: Callable[[], object]) -> tuple[float, float]:
        ready.wait()
        start = time.perf_counter()
        call()
        return start, time.perf_counter()

    deadline, samples = time.perf_counter() + budget, list[float]()
    with ThreadPoolExecutor(len(calls)) as pool:
        while not samples or time.perf_counter() < deadline:
            starts, ends = zip(*pool.map(span, calls), strict=True)
            samples.append(max(ends) - min(starts))
    return min(samples)


def fma_peak(
    dtype: DTypeLike, threads: int = 1, target: Target | None = None, budget: float = 0.15
) -> float:
    """FLOP/s in float32 or float64, from multiply-adds that never leave the registers."""
    target, real = target or chosen_target(), _REALS[np.dtype(dtype).name]
    kernel, size = _compiled(fma_kernel, target, real), _chains(target) * target.vector_bytes
    memories = [_aligned(size) for _ in range(threads)]
    calls = [partial(kernel, _TRIPS, memory.ctypes.data) for memory in memories]
    return 2 * size // real.size * _TRIPS * threads / _best_together(calls, budget)


def share_of_cores(threads: int) -> float:
    """How much of the time this many busy threads really run: near 1 on an idle machine."""
    target, running = chosen_target(), list[float]()
    kernel = _compiled(fma_kernel, target, F64)

    def work() -> None:
        memory, start = _aligned(_chains(target) * target.vector_bytes), time.thread_time()
        kernel(_PROBE_TRIPS, memory.ctypes.data)
        running.append(time.thread_time() - start)

    elapsed = _best_together([work] * threads, budget=0)
    return sum(running) / (threads * elapsed)


def stream_time(read: int, written: int, threads: int = 1, budget: float = 0.04) -> float:
    """Seconds to read and write this many bytes, again and again, from wherever they then live."""
    reads, writes = max(1, read // threads // _BLOCK), written // threads // _BLOCK
    size = (reads + writes) * _BLOCK
    passes = -(-_SAMPLE_BYTES // size)
    kernel = _compiled(stream_kernel, chosen_target())
    memories = [_aligned(size) for _ in range(threads)]
    calls = [partial(kernel, memory.ctypes.data, reads, writes, passes) for memory in memories]
    return _best_together(calls, budget) * (read + written) / (size * threads * passes)


def bandwidth(threads: int = 1, budget: float = 0.1) -> float:
    """Bytes a second read from main memory."""
    return _MEMORY_BYTES / stream_time(_MEMORY_BYTES, 0, threads, budget)
