"""The native driver that every entry calls: arrange, choose a path, get its kernels, and run it."""

from collections.abc import Iterator
from contextlib import contextmanager

from rankone.codegen.control import function, leave, when
from rankone.codegen.memory import NULL, Pointer
from rankone.codegen.values import Int, Variable, select
from rankone.kernels.numbers.arithmetic import GROUP, SHORTEST_DOT
from rankone.kernels.paths import PATHS
from rankone.kernels.plan.arrange import arrange
from rankone.kernels.plan.path import Path
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import choose_packing
from rankone.kernels.product import Product
from rankone.kernels.recipe import ACCUMULATE, FINISH, MAGNITUDE
from rankone.runtime import abi, settings
from rankone.runtime.bridge import Deferred, call_deferred, fail_if
from rankone.runtime.executors import executor
from rankone.runtime.narrowing import is_worth_narrowing, narrow
from rankone.runtime.patience import get_own_kernel, has_parts, stand_in
from rankone.runtime.tasks import run_briefly

_CYCLES_TO_RELEASE_GIL = 10_000  # releasing takes about 1% of this
_TINY, *_LATER_PATHS = PATHS
_EXECUTORS = {path: executor(path) for path in _LATER_PATHS}


@Deferred
def drive(product: Product, plan: Plan) -> Int:
    """Compute a product, unless `plan.only_plan`. Returns its floating-point errors, or FAILED."""
    plan.update(wants_kernel=False, transposed=False)
    with _taking(_TINY, product, plan):
        with when(plan.only_plan):
            plan.as_one_task(product)
            _TINY.size_blocks(product, plan)
            leave(0)
        get_own_kernel(plan)
        leave(run_briefly(lambda worker: function(_TINY.run)(product, 0, 0, 1, plan, worker)))

    invariant = Variable(False)
    with when(product.k >= SHORTEST_DOT):
        invariant.set(settings.is_batch_invariant())
    arrange(product, plan, invariant)
    columns = select(plan.along_k, product.n, product.kernels.whole_vectors(product.n))
    plan.cycles = product.batch_size() * product.kernels.cycles(product.m, columns, product.k)
    with abi.without_gil(plan.cycles > _CYCLES_TO_RELEASE_GIL):
        outcome = _choose_and_run(product, plan)
    return outcome


@function
def _choose_and_run(product: Product, plan: Plan) -> Int:
    """All that can fail, but for an interruption, comes before the first write to C."""
    with when(is_worth_narrowing(product, plan)):
        scans = MAGNITUDE.bit(variant=0) | MAGNITUDE.bit(variant=1)
        with when(has_parts(product, scans, insists=plan.only_plan)):
            fail_if(narrow(product))
    slot = Pointer(_choose_path(product, plan))
    with when(~plan.only_plan):
        with when(~has_parts(product, plan.needs)):
            leave(stand_in(product, plan))
        get_own_kernel(plan)
    product.update(finish=select(plan.in_c, NULL, FINISH.code(product.kernels)))
    return call_deferred(slot, product, plan)


@function
def _choose_path(product: Product, plan: Plan) -> Pointer:
    """Returns the slot of the path's executor."""
    choose_packing(product, plan)
    kernels, groups = product.kernels, product.k > GROUP
    plan.update(in_c=kernels.sums_in_c & (product.c.column == kernels.c_size))
    plan.needs = FINISH.bit(~plan.in_c | groups) | ACCUMULATE.bit(groups)
    for path in _LATER_PATHS:
        with _taking(path, product, plan):
            leave(_EXECUTORS[path].slot)
    return NULL


@contextmanager
def _taking(path: Path, product: Product, plan: Plan) -> Iterator[None]:
    """The block runs, with the plan configured, if the product meets this path's conditions."""
    with _when_all(iter(path.conditions(product, plan))):
        plan.update(path=PATHS.index(path))
        path.configure(product, plan)
        yield


@contextmanager
def _when_all(conditions: Iterator[Int]) -> Iterator[None]:
    """Nested branches. An ExitStack would import a module on Python 3.15, even as it exits."""
    condition = next(conditions, None)
    if condition is None:
        yield
    else:
        with when(condition), _when_all(conditions):
            yield
