"""Check and time each case beside its peers."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import rankone
from rankone.bench import limits
from rankone.bench.cases import Case, Contender, Peers, Problem, agrees
from rankone.bench.results import OURS, Machine, Result, Run
from rankone.bench.timing import best_time, settle
from rankone.codegen.targets import chosen_target, cpu_name

# A machine's speed drifts, so contenders take turns, and each keeps its best.
ROUNDS = 3
# After this many seconds and two calls, a contender has had its chance.
_ENOUGH_SECONDS = 1.0
# A peer whose first call is this long and this far behind is not run again. No peer takes as long
# to warm up, and noise is never such a factor.
_SLOW_SECONDS, _FAR_BEHIND = 0.5, 3
# Operations a byte below which memory bounds any arithmetic, even one with no measured peak.
_MEMORY_BOUND = 2
# With less of their cores than this, threads that spin for each other can be 1000 times slower.
_UNDISTURBED = 0.8


@dataclass(frozen=True)
class Settings:
    threads: int = 1
    seed: int | None = None
    budget: float = 0.025  # seconds for each contender in each round
    accelerate: bool = False  # time numpy.matmul on our loops in place of rankone.matmul


class _Race:
    """The contenders for one problem, and what we have seen of them so far."""

    def __init__(self, problem: Problem, peers: dict[str, Contender], settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        self.contenders = {**peers, OURS: problem.ours}
        self.best: dict[str, float] = {}
        self.spent = dict.fromkeys(self.contenders, 0.0)
        self.wrong: list[str] = []
        self.expected: Any = None

    def _check(self, name: str) -> None:
        """The first call. It counts as a sample too, which is all that a very slow peer gets."""
        contender = self.contenders[name]
        start = time.perf_counter()
        returned = contender.call()
        self.best[name] = time.perf_counter() - start
        answer = self.problem.comparable(contender.convert(returned))
        if self.expected is None:
            self.expected = answer.copy()  # a later call may write to the same array
        elif not agrees(answer, self.expected, self.problem.depth) or (
            name == OURS and answer.dtype != self.expected.dtype
        ):
            self.wrong.append(name)

    def _deserves_a_turn(self, name: str) -> bool:
        if name not in self.best:
            return True
        hopeless = self.best[name] > max(_SLOW_SECONDS, _FAR_BEHIND * min(self.best.values()))
        if self.spent[name] == 0:
            return name == OURS or not hopeless  # our first call may have compiled
        return self.spent[name] + self.best[name] < _ENOUGH_SECONDS

    def _turn(self, name: str) -> None:
        contender = self.contenders[name]
        if self.settings.threads > 1:
            settle()
        with contender.within():
            if name not in self.best:
                self._check(name)
                if self.best[name] > _SLOW_SECONDS:
                    return
            start = time.perf_counter()
            self.best[name] = min(self.best[name], best_time(contender.call, self.settings.budget))
            self.spent[name] += time.perf_counter() - start

    def run(self) -> None:
        for _ in range(ROUNDS):
            for name in filter(self._deserves_a_turn, self.contenders):
                self._turn(name)


def _measure(case: Case, outside: Peers, settings: Settings, machine: Machine) -> Result:
    problem = case.build(np.random.default_rng(settings.seed or 0))
    if settings.accelerate and problem.operation == "matmul":
        call = partial(np.matmul, *problem.operands, **problem.options)
        problem = replace(problem, ours=Contender(call, within=rankone.accelerate))
    joined = {name: peer for name, join in outside.items() if (peer := join(problem))}
    race = _Race(problem, problem.peers | joined, settings)
    race.run()
    settle()
    disturbed = limits.share_of_cores(settings.threads) < _UNDISTURBED

    moved = problem.read + race.expected.nbytes
    if problem.real:
        memory_may_bind = (
            moved / machine.bandwidth > problem.operations / machine.peak[problem.real]
        )
    else:
        memory_may_bind = problem.operations < _MEMORY_BOUND * moved
    stream = None
    if memory_may_bind:
        stream = limits.stream_time(problem.read, race.expected.nbytes, settings.threads)
    seconds = {name: best for name, best in race.best.items() if name not in race.wrong}
    return Result(
        case.group,
        case.label,
        case.dtype,
        problem.operations,
        problem.real,
        stream,
        seconds,
        race.wrong,
        disturbed,
    )


def _numpy_blas() -> str:
    """NumPy's BLAS and the kernel that it chose, so that a hobbled one shows."""
    loaded = [library for library in threadpool_info() if library["user_api"] == "blas"]
    # SciPy and others bring their own. NumPy's wheels keep theirs in numpy.libs or numpy/.dylibs.
    bundled = [library for library in loaded if library["filepath"].startswith(np.__path__[0])]
    described = [
        f"{library['internal_api']} {library['version']}, "
        f"{library.get('architecture') or 'unnamed'} kernel"
        for library in bundled or loaded
        if "llvmlite" not in library["prefix"]  # that one is rankone
    ]
    return "; ".join(described) or "a BLAS that threadpoolctl doesn't know"


def _peaks(threads: int) -> dict[str, float]:
    settle()
    return {real: limits.fma_peak(real, threads) for real in ("float32", "float64")}


def measure(
    cases: Iterable[Case], outside: Peers, settings: Settings, announce: Callable[[str], None]
) -> Run:
    """Run the cases, with every library that is loaded held to the same number of threads."""
    threads = settings.threads
    with threadpool_limits(threads), rankone.threads(threads):
        machine = Machine(
            cpu_name(),
            chosen_target().name,
            threads,
            f"{np.__version__} on {_numpy_blas()}",
            _peaks(threads),
            limits.bandwidth(threads),
        )
        results = []
        for case in cases:
            announce(f"{case.group} {case.dtype} {case.label}")
            results.append(_measure(case, outside, settings, machine))
        # A peak measured at a slow moment would flatter every share, so it gets a second chance.
        peak = {real: max(again, machine.peak[real]) for real, again in _peaks(threads).items()}
    return Run(replace(machine, peak=peak), settings.seed, results)
