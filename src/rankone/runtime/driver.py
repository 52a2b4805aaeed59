"""The native driver that every entry calls: arrange, plan, prepare, and run on threads."""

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
    minimum,
    repeat,
    select,
    stack,
    when,
)
from rankone.codegen.machine import FloatMode
from rankone.kernels import catalogue
from rankone.kernels.arithmetic import SHORTEST_DOT
from rankone.kernels.arrange import arrange
from rankone.kernels.blocks import CYCLES_A_THREAD, STACK_BUFFER, choose_blocks, is_one_call
from rankone.kernels.loops import (
    Job,
    Worker,
    add_partial_sums,
    mirror_task,
    run_one_call,
    run_task,
)
from rankone.kernels.passes import MIRROR_BAND
from rankone.kernels.paths import choose_path
from rankone.kernels.plan import Path, Plan, parts_needed
from rankone.kernels.product import Part, Product
from rankone.kernels.shapes import ShapeTable
from rankone.runtime import abi, pool, settings, workspace
from rankone.runtime.bridge import FAILED, Callback, Deferred
from rankone.runtime.narrowing import is_worth_narrowing, narrow
from rankone.runtime.signals import interrupted

_CYCLES_TO_RELEASE_GIL = 10_000  # releasing takes about 1% of this


class Run(Struct):
    """A job as a team works through it. The team comes first, so the two have one address."""

    team: pool.Team
    job: Job
    do_task: Pointer
    tasks: Int
    next_task: Int
    errors: Int
    memory: Pointer


_compile_parts, _specialise = Callback(catalogue.compile_parts), Callback(catalogue.specialise)


@Deferred
def drive(product: Product, plan: Plan, only_plan: Flag) -> Int:
    """Compute a product. Returns its floating-point errors, or FAILED.

    A small one goes straight to `multiply_directly`, and any other by `_run_tasks` to `run_task`.
    `product.batch` must have room for one axis even if there are none.
    """
    invariant = Variable(False)
    with when(product.k >= SHORTEST_DOT):
        invariant.set(settings.is_batch_invariant())
    along_k, plan.transposed = arrange(product, invariant)
    columns = select(along_k, 1, product.kernels.whole_vectors(product.n))
    plan.cycles = product.batch_size() * product.kernels.cycles(product.m, columns, product.k)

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


@function
def _plan_and_run(product: Product, plan: Plan, along_k: Flag, only_plan: Flag) -> Int:
    """All that can fail, but for an interruption, comes before the first write to C."""
    with when(is_worth_narrowing(product, plan)):
        _require(product, 1 << Part.MAGNITUDE_A | 1 << Part.MAGNITUDE_B)
        with when(narrow(product) == FAILED):
            leave(FAILED)
    choose_path(product, plan, along_k)
    with when(~is_one_call(product, plan)):
        leave(_run_tasks(product, plan, only_plan))
    plan.update(mc=product.m, threads=1, tasks=1, k_blocks=1)
    _prepare(product, plan, only_plan)
    mode = FloatMode()
    worker = Worker.local(packed_b=stack(STACK_BUFFER), b_held=NULL, b_held_size=0)
    run_one_call(product, plan, worker)
    return mode.restore()


def _prepare(product: Product, plan: Plan, only_plan: Flag) -> None:
    """Get the plan's kernels. Leaves the function if that fails, or only the plan was wanted."""
    with when(only_plan):
        leave(0)
    _require(product, parts_needed(product, plan))
    with when(plan.shape_slot >= 0):
        shapes, specialised = ShapeTable(product.kernels.shapes), plan.path >= Path.STACK
        with when(~specialised):  # the shape is earning a kernel of its own
            shapes.spent.of(I64)[plan.shape_slot] += plan.general_cycles
        with when(specialised & (plan.stack_code == NULL)):
            with when(_specialise(plan.shape.address.number, plan.shape_slot) == FAILED):
                leave(FAILED)
            plan.stack_code = shapes.find(plan.shape, plan.shape_slot)


def _require(product: Product, needs: Int | int) -> None:
    """Compile the Parts whose bits are set, or leave the function."""
    with when(needs & ~atomics.read(product.kernels.field("ready")) != 0):
        with when(_compile_parts(product.table.number, needs) == FAILED):
            leave(FAILED)


@Deferred
def _run_tasks(product: Product, plan: Plan, only_plan: Flag) -> Int:
    """Cut the product into tasks, and have a team work through them."""
    choose_blocks(product, plan, settings.thread_limit())
    _prepare(product, plan, only_plan)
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
        copied = product.n * product.n // 2  # at about a cycle an element
        share(mirror_task, ceil_div(product.n, MIRROR_BAND), copied)
    with when(space != NULL):
        workspace.release(workspace.Workspace(space))
    return select(run.job.stop == 0, run.errors, FAILED)


@function
def _work(run: Run, member: Int) -> None:
    """What each member of the team does: take tasks until none is left."""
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


@function
def _poll(job: Job) -> None:
    with when(job.stop == 0):
        with when(interrupted()):
            atomics.exchange(job.field("stop"), 1)


@function
def _poll_run(run: Run) -> None:
    _poll(run.job)
