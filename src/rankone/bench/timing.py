"""How long a call takes. Noise only ever adds time, so we keep the best of many samples."""

import time
import timeit
from collections.abc import Callable
from functools import partial

# Reading the clock is under a thousandth of a sample, and most samples escape the scheduler.
SAMPLE_SECONDS = 3e-4
# Calls written out in each trip of the timing loop, whose own cost is about 10 ns a trip.
_UNROLL = 8
# A process that used under a third of a core in this long has no spinning worker. Linux accounts
# for other threads' time at its tick, which is 10 ms at the longest.
_IDLE_SECONDS = 0.012


def _timer(call: Callable[[], object], copies: int) -> timeit.Timer:
    """A loop around the call as a user would write it, `function(x0, x1, out=k_out)`."""
    bound = call if isinstance(call, partial) else partial(call)
    positional = {f"x{index}": value for index, value in enumerate(bound.args)}
    names = {"function": bound.func, **positional}
    names |= {f"k_{key}": value for key, value in bound.keywords.items()}
    listed = ", ".join([*positional, *(f"{key}=k_{key}" for key in bound.keywords)])
    setup = f"{', '.join(names)}, = values"  # makes them local variables
    return timeit.Timer(f"function({listed});" * copies, setup, globals={"values": names.values()})


def best_time(call: Callable[[], object], budget: float = 0.1) -> float:
    """The least seconds that one `call()` took, in about `budget` seconds of trying.

    Pass `functools.partial(function, *arguments)`: it is unwrapped, so no wrapper is timed. A call
    that outlasts the budget runs once, so compile beforehand.
    """
    deadline = time.perf_counter() + budget
    single = _timer(call, 1)
    best = single.timeit(1)
    while best > SAMPLE_SECONDS / _UNROLL and time.perf_counter() + best < deadline:
        best = min(best, single.timeit(1))
    if best <= SAMPLE_SECONDS / _UNROLL:
        unrolled, trips = _timer(call, _UNROLL), 1
        while time.perf_counter() < deadline:
            best = min(best, unrolled.timeit(trips) / (trips * _UNROLL))
            trips = max(1, int(SAMPLE_SECONDS / (max(best, 1e-8) * _UNROLL)))
    return best


def settle(patience: float = 0.5) -> None:
    """Wait until this process's other threads sleep, or for `patience` seconds.

    A library's idle workers spin after its last call (OpenBLAS's for about 0.1 s), and would slow
    whoever is timed next.
    """
    deadline = time.perf_counter() + patience
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - used < _IDLE_SECONDS / 3:
            return
