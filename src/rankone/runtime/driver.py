"""The native driver that every entry calls: arrange, plan, prepare, and run on threads."""

import os
import threading

from rankone.codegen import (
    I32,
    I64,
    NULL,
    Cursor,
    Flag,
    Function,
    Int,
    Pointer,
    Struct,
    Value,
    Variable,
    atomics,
    call_through,
    ceil_div,
    constant,
    function,
    leave,
    loop,
    minimum,
    repeat,
    select,
    subroutine,
    when,
)
from rankone.codegen.machine import FloatMode
from rankone.codegen.values import bit_length
from rankone.kernels import catalogue
from rankone.kernels.arithmetic import SHORTEST_DOT
from rankone.kernels.arrange import arrange
from rankone.kernels.loops import (
    Job,
    Worker,
    add_partial_sums,
    mirror_task,
    multiply_directly,
    run_task,
)
from rankone.kernels.passes import MIRROR_BAND
from rankone.kernels.plan import CYCLES_A_THREAD, Path, Plan, batch_size, make_plan
from rankone.kernels.product import Kernels, Part, Product
from rankone.kernels.shapes import ShapeTable
from rankone.runtime import abi, pool, settings, workspace
from rankone.runtime.bridge import FAILED, Callback, Shared, load_plain

_CYCLES_TO_RELEASE_GIL = 10_000  # releasing takes about 1% of this
_LEAST_SIDE_TO_SCAN = 16  # in a thinner product, reading the operands twice costs more than it wins


class Driver(Struct):
    code: Pointer
    main_thread: Int  # the only one on which Python runs signal handlers


class Run(Struct):
    """A job as a team works through it. The team comes first, so the two have one address."""

    team: pool.Team
    job: Job
    do_task: Pointer
    tasks: Int
    next_task: Int
    errors: Int
    memory: Pointer


_driver = Shared(Driver)
_compile_parts, _specialise = Callback(catalogue.compile_parts), Callback(catalogue.specialise)


def start() -> None:
    """Read the environment and load the driver. This must come before any product."""
    if not _driver.python.code:
        settings.read_environment()
        _driver.python.code = load_plain(driver_function)


def drive(product: Product, plan: Plan, only_plan: Value | bool = False) -> Int:
    """In generated code: compute a product. Returns its floating-point errors, or FAILED.

    `product.batch` must have room for one axis even if there are none.
    """
    return call_through(_driver.native.code, product, plan, only_plan, returns=I64)


def driver_function() -> Function:
    @function
    def driver(product: Product, plan: Plan, only_plan: Flag) -> Int:
        invariant = Variable(False)
        with when(product.k >= SHORTEST_DOT):
            invariant.set(settings.is_batch_invariant())
        along_k, plan.transposed = arrange(product, invariant)
        plan.cycles = batch_size(product) * product.kernels.cycles(product.m, product.n, product.k)

        # A gufunc's loop may be called with the GIL or without.
        thread_state, gil_state = Cursor(NULL), Variable(constant(0, I32))
        with when(plan.cycles > _CYCLES_TO_RELEASE_GIL):
            with when(abi.holds_gil() != 0):
                gil_state.set(abi.ensure_gil())
                thread_state.set(abi.save_thread())
        outcome = _plan_and_run(product, plan, along_k, only_plan)
        with when(thread_state != NULL):
            abi.restore_thread(thread_state)
            abi.release_gil(gil_state)
        return outcome

    return driver


@function
def _plan_and_run(product: Product, plan: Plan, along_k: Flag, only_plan: Flag) -> Int:
    """All that can fail, but for an interruption, comes before the first write to C."""
    thick = minimum(product.m, product.n, product.k) >= _LEAST_SIDE_TO_SCAN
    with when((product.kernels.narrower != NULL) & thick):
        with when(_narrow(product) == FAILED):
            leave(FAILED)
    most_threads = Variable(1)
    with when(plan.cycles >= 2 * CYCLES_A_THREAD):
        most_threads.set(settings.thread_limit())
    make_plan(product, plan, along_k, most_threads)
    with when(only_plan):
        leave(0)

    _require(product, plan.needs)
    with when(plan.shape_slot >= 0):
        with when(plan.path < Path.STACK):
            spent = ShapeTable(product.kernels.shapes).spent.of(I64)
            spent[plan.shape_slot] += plan.cycles
        with when((plan.path >= Path.STACK) & (plan.stack_code == NULL)):
            with when(_specialise(plan.shape.address.number, plan.shape_slot) == FAILED):
                leave(FAILED)
            plan.stack_code = ShapeTable(product.kernels.shapes).find(plan.shape, plan.shape_slot)

    with when(plan.tasks == 0):
        mode = FloatMode()
        multiply_directly(product, plan)
        leave(mode.restore())
    return _run_tasks(product, plan)


def _require(product: Product, needs: Int | int) -> None:
    with when(needs & ~atomics.read(product.kernels.field("ready")) != 0):
        with when(_compile_parts(product.table.number, needs) == FAILED):
            leave(FAILED)


@subroutine
def _narrow(product: Product) -> Int:
    """Change to the fastest integer kernels that are exact for these operands' values."""
    _require(product, 1 << Part.MAGNITUDE_A | 1 << Part.MAGNITUDE_B)
    kernels = product.kernels
    most_bits, seen_a, seen_b = Kernels(kernels.narrower).operand_bits, Variable(0), Variable(0)
    for index in loop(batch_size(product)):
        item, rest = product.copy(), Variable(index)
        for number in loop(product.axes):
            axis = product.axis(number)
            item.move(axis, rest % axis.length)
            rest.set(rest // axis.length)
        for seen, part, matrix, rows, columns in (
            (seen_a, Part.MAGNITUDE_A, item.a, item.m, item.k),
            (seen_b, Part.MAGNITUDE_B, item.b, item.k, item.n),
        ):
            seen.set(
                seen
                | call_through(kernels.code(part), matrix, rows, columns, most_bits, returns=I64)
            )
            with when(seen >> most_bits != 0):
                leave(0)
    with repeat(lambda: product.kernels.narrower != NULL):
        narrower = Kernels(product.kernels.narrower)
        too_wide = bit_length(seen_a | seen_b) > narrower.operand_bits
        with when(too_wide | (bit_length(seen_a) + bit_length(seen_b) > narrower.product_bits)):
            leave(0)
        product.table = narrower.address
    return constant(0, I64)


@subroutine
def _run_tasks(product: Product, plan: Plan) -> Int:
    run = Run.local(errors=0, memory=NULL)
    run.team.update(work=_work.address, poll=_poll_run.address)
    run.job.update(product_at=product.address, plan_at=plan.address, poll=_poll.address, stop=0)
    private = plan.threads * Worker.size_of(plan)
    partial_sums = plan.k_blocks * product.m * product.n * product.kernels.sum_size
    size, space = private + select(plan.k_blocks > 1, partial_sums, 0), Cursor(NULL)
    with when(size > 0):
        space.set(workspace.claim(size))
        with when(space == NULL):
            leave(FAILED)
        run.memory = workspace.Workspace(space).data
        run.job.partial_sums = run.memory + private

    def share(do_task: Function, tasks: Int, cycles: Int) -> None:
        run.update(do_task=do_task.address, tasks=tasks, next_task=0)
        run.team.members = minimum(plan.threads, 1 + cycles // CYCLES_A_THREAD)
        pool.run(run.team, cycles)

    share(run_task, plan.tasks, plan.cycles)
    with when((plan.k_blocks > 1) & (run.job.stop == 0)):
        mode = FloatMode()
        add_partial_sums(run.job)
        run.errors |= mode.restore()
    with when(plan.triangle):
        share(mirror_task, ceil_div(product.n, MIRROR_BAND), product.n * product.n // 2)
    with when(space != NULL):
        workspace.release(workspace.Workspace(space))
    return select(run.job.stop == 0, run.errors, FAILED)


@function
def _work(run: Run, member: Int) -> None:
    plan = run.job.plan
    worker = Worker.within(run.memory + member * Worker.size_of(plan), plan)
    mode, task = FloatMode(), Variable(0)

    def claim_next() -> Value:
        task.set(atomics.fetch_add(run.field("next_task"), 1))
        return (task < run.tasks) & (atomics.read(run.job.field("stop")) == 0)

    with repeat(claim_next):
        call_through(run.do_task, run.job, worker, task)
    errors = mode.restore()
    with when(errors != 0):
        atomics.set_bits(run.field("errors"), errors)


@subroutine
def _poll(job: Job) -> None:
    """Run Python's signal handlers, and stop the job if one raises."""
    on_main_thread = abi.thread_ident().to(I64) == _driver.native.main_thread
    with when(on_main_thread & (job.stop == 0)):
        mode = FloatMode()  # a handler's own flags are not the product's
        with abi.holding_gil():
            with when(abi.check_signals() != 0):
                atomics.exchange(job.field("stop"), 1)
        mode.restore()


@function
def _poll_run(run: Run) -> None:
    _poll(run.job)


def _note_main_thread() -> None:
    _driver.python.main_thread = threading.main_thread().ident


_note_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)
