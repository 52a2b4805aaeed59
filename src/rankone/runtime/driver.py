"""The native driver that every entry calls: arrange, choose a path, get its kernels, and run it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rankone.codegen import atomics
from rankone.codegen.control import call_through, function, leave, loop, subroutine, when
from rankone.codegen.machine import FloatMode
from rankone.codegen.memory import NULL, Pointer
from rankone.codegen.sharing import Shared
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import I64
from rankone.codegen.values import Int, Operand, Value, Variable, as_value, maximum, minimum, select
from rankone.kernels import catalogue
from rankone.kernels.numbers.arithmetic import GROUP, RUN, SHORTEST_DOT
from rankone.kernels.paths import PATHS
from rankone.kernels.plan.arrange import arrange
from rankone.kernels.plan.grid import (
    CYCLES_A_THREAD,
    add_partial_sums,
    cut_into_tasks,
    find_task,
    partial_size,
)
from rankone.kernels.plan.path import Path
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import choose_packing
from rankone.kernels.product import Product
from rankone.kernels.recipe import ACCUMULATE, FINISH, GENERAL, MAGNITUDE
from rankone.kernels.worker import Worker
from rankone.runtime import abi, settings
from rankone.runtime.bridge import FAILED, Callback, Deferred, call_deferred
from rankone.runtime.narrowing import is_worth_narrowing, narrow
from rankone.runtime.tasks import Job, fits_on_stack, run_briefly, run_job

_CYCLES_TO_RELEASE_GIL = 10_000  # releasing takes about 1% of this
_GENERAL_CALL, _GENERAL_TERM = 500, 4  # cycles of the general kernel, whose terms form one chain


class Patience(Struct):
    cycles: Int  # that the general kernel may spend before a faster one is compiled


# A third of what a compile takes, since a program that has got this far will probably go on.
patience = Shared(Patience)
patience.python.cycles = 50_000_000


class ProductJob(Struct):
    job: Job
    product: Pointer
    plan: Pointer


_compile_parts, _load_stored_parts, _compile_own_kernel = map(
    Callback, (catalogue.compile_parts, catalogue.load_stored_parts, catalogue.compile_own_kernel)
)


@Deferred
def drive(product: Product, plan: Plan) -> Int:
    """Compute a product, unless `plan.only_plan`. Returns its floating-point errors, or FAILED."""
    plan.update(wants_kernel=False)
    with _taking(0, product, plan):
        _get_own_kernel(plan)
        with when(plan.only_plan):
            plan.update(
                transposed=False, threads=1, tasks=1, k_blocks=1, mc=product.m, nc=product.n, kc=RUN
            )
            leave(0)
        leave(run_briefly(lambda worker: function(PATHS[0].run)(product, 0, 0, 1, plan, worker)))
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
        with when(
            _has_parts(product, plan, MAGNITUDE.bit() | MAGNITUDE.bit(True, 1), plan.only_plan)
        ):
            _fail_if(narrow(product))
    executor = Pointer(_choose_path(product, plan))
    with when(~plan.only_plan):
        with when(~_has_parts(product, plan, plan.needs, False)):
            leave(_stand_in(product, plan))
    _get_own_kernel(plan)
    product.update(finish=select(plan.in_c, NULL, FINISH.code(product.kernels)))
    return call_deferred(executor, product, plan)


@function
def _choose_path(product: Product, plan: Plan) -> Pointer:
    """Returns the slot of the path's executor."""
    choose_packing(product, plan)
    kernels, groups = product.kernels, product.k > GROUP
    plan.update(in_c=kernels.sums_in_c & (product.c.column == kernels.c_size))
    plan.needs = FINISH.bit(~plan.in_c | groups) | ACCUMULATE.bit(groups)
    for number in range(1, len(PATHS)):
        with _taking(number, product, plan):
            leave(_EXECUTORS[number].slot)
    return NULL


@contextmanager
def _taking(number: int, product: Product, plan: Plan) -> Iterator[None]:
    """The block runs, with the plan configured, if the product meets this path's conditions."""
    with ExitStack() as branches:
        for condition in PATHS[number].conditions(product, plan):
            branches.enter_context(when(condition))
        plan.update(path=number)
        PATHS[number].configure(product, plan)
        yield


def _get_own_kernel(plan: Plan) -> None:
    with when(plan.wants_kernel & ~plan.only_plan):
        code = _compile_own_kernel(plan.shape.address.number, plan.shape_slot)
        _fail_if(code)
        plan.field("own_kernel").of(I64).store(code)


def _fail_if(outcome: Int) -> None:
    with when(outcome == FAILED):
        leave(FAILED)


def _has_parts(product: Product, plan: Plan, needs: Int, insists: Operand) -> Value:
    """Whether the table has these parts now. Leaves the function if getting them fails."""
    found = Variable(needs & ~atomics.read(product.kernels.field("ready")) == 0)
    with when(~found):
        outcome = _obtain_parts(product, needs, insists)
        _fail_if(outcome)
        found.set(outcome != 0)
    return found


def _general_cycles(product: Product) -> Int:
    terms = minimum(product.batch_size() * product.m * product.n, 1 << 30) * minimum(
        product.k + 4, 1 << 30
    )
    return _GENERAL_CALL + _GENERAL_TERM * terms


@subroutine
def _obtain_parts(product: Product, needs: Int, insists: Flag) -> Int:
    """Load the parts if they are on disk, and compile them if they have earned it.

    Returns whether they are ready, or FAILED.
    """
    kernels, table = product.kernels, product.table.number
    earned = kernels.spent + _general_cycles(product) >= patience.native.cycles
    with when(earned | insists | kernels.b_packed):  # the general kernel can't read panels
        _fail_if(_compile_parts(table, needs))
        kernels.spent = as_value(0)
    with when(needs & ~kernels.ready != 0):
        with when(needs & ~kernels.ready & kernels.absent == 0):
            _fail_if(_load_stored_parts(table, needs))
    return (needs & ~atomics.read(kernels.field("ready")) == 0).to(I64)


@Deferred
def _stand_in(product: Product, plan: Plan) -> Int:
    """Compute the product on the general kernel. It has too little patience to need Ctrl-C."""
    kernels = product.kernels
    with when(GENERAL.bit() & ~atomics.read(kernels.field("ready")) != 0):
        _fail_if(_compile_parts(product.table.number, GENERAL.bit()))
    kernels.spent += _general_cycles(product)
    mode = FloatMode()
    for index in loop(product.batch_size()):
        one = product.member(index, product.axes)
        sizes = one.m, one.n, one.k, plan.along_k.to(I64)
        call_through(GENERAL.code(kernels), one.a, one.b, one.out, *sizes)
    return mode.restore()


@Deferred
def _cut(product: Product, plan: Plan, most_rows: Int, most_columns: Int) -> Int:
    cut_into_tasks(product, plan, most_rows, most_columns)
    return as_value(0)


def _executor(path: Path) -> Deferred:
    """All of a path's code that is not needed to choose it."""
    run = subroutine(path.run)

    @function
    def do_task(job: ProductJob, worker: Worker, task: Int) -> None:
        plan = Plan(job.plan)
        run(*find_task(Product(job.product), plan, task, job.job.shared), plan, worker)

    @function
    def conclude(job: ProductJob) -> None:
        add_partial_sums(Product(job.product), Plan(job.plan), job.job.shared)

    def execute(product: Product, plan: Plan) -> Int:
        brief = (plan.cycles < 2 * CYCLES_A_THREAD) & (product.axes <= 1)
        plan.update(threads=1, tasks=1, row_blocks=1, column_blocks=1, k_blocks=1, scratch=0)
        plan.update(
            mc=product.m, nb=product.n, chunk=select(product.axes > 0, product.last_axis.length, 1)
        )
        with when(~brief):
            plan.threads = maximum(
                1, minimum(settings.thread_limit(), plan.cycles // CYCLES_A_THREAD)
            )
            _fail_if(_cut(product, plan, *path.largest_block(product, plan)))
        path.size_blocks(product, plan)
        with when(~plan.in_c | (product.k > GROUP)):
            path.reserve_sums(product, plan)
        plan.threads = minimum(plan.threads, plan.tasks)
        with when(plan.only_plan):
            leave(0)
        with when(brief & (plan.tasks == 1) & fits_on_stack(plan.scratch)):
            leave(run_briefly(lambda worker: run(product, 0, 0, plan.chunk, plan, worker)))
        whole, splits_k = (
            ProductJob.local(product=product.address, plan=plan.address),
            plan.k_blocks > 1,
        )
        whole.job.update(do_task=do_task.address, tasks=plan.tasks, scratch=plan.scratch)
        whole.job.update(conclude=select(splits_k, conclude.address, NULL))
        whole.job.shared_size = select(splits_k, plan.k_blocks * partial_size(product), 0)
        return run_job(whole.job, plan.threads, plan.cycles)

    execute.__name__ = f"execute_{path.name}"
    return Deferred(execute)


_EXECUTORS = {number: _executor(path) for number, path in enumerate(PATHS) if number}
