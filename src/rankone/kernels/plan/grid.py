"""Cuts a product into tasks: by batch first, then by m and n, then by groups of k."""

from rankone.codegen.control import loop, when
from rankone.codegen.memory import CACHE_LINE, Pointer
from rankone.codegen.types import HUGE, I64
from rankone.codegen.values import (
    Int,
    Operand,
    Variable,
    ceil_div,
    maximum,
    minimum,
    round_up,
    select,
)
from rankone.kernels.numbers.arithmetic import GROUP, RUN
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import ACCUMULATE, FINISH

MIB = 1 << 20
# Workspace is at most this much for a product, plus so much for each of its threads.
_SHARED_WORKSPACE, _THREAD_WORKSPACE, _MOST_PARTIAL_SUMS = 32 * MIB, 2 * MIB, 16 * MIB
# Handing a task to a spinning thread and taking its lines back costs a few thousand cycles.
CYCLES_A_THREAD = 12_000
_CYCLES_A_SHARED_LINE = 200  # to take it from a core that has written to it
_CYCLES_A_CLAIM = 100_000  # of stacked products taken at once, so the shared counter stays cool
_CYCLES_A_LONG_TASK = 30_000_000  # about 10 ms; longer ones are cut, so a slow core holds up less
STRIPS_A_BAND = 8  # packed or finished at once: long enough to read A's columns by whole lines
_TASKS_A_THREAD = 4  # enough for the threads to end at about the same time
_LARGEST_SPLIT_C = 256 * 256  # a larger C has enough blocks for every thread without splitting k


def workspace_share(plan: Plan) -> Int:
    """One thread's. Packed rows of A may take a quarter of it, and sums the rest."""
    return _THREAD_WORKSPACE + _SHARED_WORKSPACE // plan.threads


def cut_into_tasks(product: Product, plan: Plan, most_rows: Int, most_columns: Int) -> None:
    kernels, m, n, k, threads = product.kernels, product.m, product.n, product.k, plan.threads
    batch, groups = product.batch_size(), ceil_div(k, GROUP)
    splits_k = (threads > 1) & (batch == 1) & (m * n <= _LARGEST_SPLIT_C) & (groups > 1)
    splits_k &= groups <= _MOST_PARTIAL_SUMS // (m * n * kernels.sum_size)
    plan.k_blocks = select(splits_k, groups, 1)

    # Sums that can't wait in C take a buffer as large as the block, and later groups another.
    buffers = (~plan.in_c & (k > RUN)).to(I64) + (groups > 1).to(I64)
    row = maximum(1, buffers * kernels.sum_size)
    room = workspace_share(plan) * 3 // 4
    most_rows = maximum(
        1, minimum(m, most_rows, room // (row * plan.nr + buffers * 2 * CACHE_LINE))
    )
    widest = Variable(maximum(plan.nr, minimum(most_columns, room // (row * most_rows))))
    # Within one run only a band of them waits, and it should stay in L2 until it is finished.
    band = minimum(most_rows, STRIPS_A_BAND * plan.mr) * kernels.sum_size
    with when(~plan.in_c & (k <= RUN)):
        widest.set(minimum(widest, maximum(plan.nr, kernels.l2 // 2 // band)))
    least_grid = ceil_div(m, most_rows), ceil_div(n, widest)
    _choose_grid(product, plan, batch * plan.k_blocks, *least_grid)

    length = select(product.axes > 0, product.last_axis.length, 1)
    others, blocks = batch // length, plan.row_blocks * plan.column_blocks * plan.k_blocks
    claim = minimum(_CYCLES_A_CLAIM, plan.cycles // threads) // kernels.cycles(plan.mc, plan.nb, k)
    chunks = ceil_div(length, maximum(claim, 1))
    chunk = ceil_div(length, select(others == 1, round_up(chunks, threads), chunks))
    plan.update(chunk=chunk, tasks=blocks * others * ceil_div(length, chunk))


def _choose_grid(
    product: Product, plan: Plan, matrices: Int, least_rows: Int, least_columns: Int
) -> None:
    """Equal blocks, in the grid that the slowest thread gets through soonest."""
    kernels, m, n = product.kernels, product.m, product.n
    threads = select(matrices < _TASKS_A_THREAD * plan.threads, plan.threads, 1)
    rounds = minimum(_TASKS_A_THREAD, 1 + plan.cycles // (threads * _CYCLES_A_LONG_TASK))
    multiple, best = select(threads > 1, threads * rounds, 1), Variable(HUGE)
    for rows in loop(least_rows, least_rows + multiple):
        columns = maximum(least_columns, round_up(rows * least_columns, multiple) // rows)
        mc = minimum(m, round_up(ceil_div(m, rows), plan.mr))
        nb = minimum(n, round_up(ceil_div(n, columns), plan.nr))
        row_blocks, column_blocks = ceil_div(m, mc), ceil_div(n, nb)
        turns = ceil_div(matrices * row_blocks * column_blocks, multiple)
        depth = minimum(product.k // plan.k_blocks, GROUP)
        # Each block packs its own operands, at about a cycle an element.
        packing = depth * (select(plan.packs_a, mc, 0) + select(plan.packs_b, nb, 0))
        # Blocks side by side share a line of each row of C.
        sharing = select(column_blocks > 1, mc * _CYCLES_A_SHARED_LINE, 0)
        time = turns * (kernels.cycles(mc, nb, depth) + packing + sharing)
        with when(time <= best):
            best.set(time)
            plan.update(mc=mc, nb=nb, row_blocks=row_blocks, column_blocks=column_blocks)


def find_task(
    product: Product, plan: Plan, task: Int, partial_sums: Pointer
) -> tuple[Product, Int, Int, Int]:
    """The arguments of `Path.run` for the task with this number."""
    rest, last = Variable(task), product.last_axis

    def digit(base: Int) -> Int:
        low = rest % base
        rest.set(rest // base)
        return low

    i, j = digit(plan.row_blocks) * plan.mc, digit(plan.column_blocks) * plan.nb
    length = select(product.axes > 0, last.length, 1)
    group, first = digit(plan.k_blocks), digit(ceil_div(length, plan.chunk)) * plan.chunk
    whole = product.member(rest.get(), product.axes - 1)
    whole.move(last, first)
    with when(plan.k_blocks > 1):
        whole.assign(whole.stretch(group * GROUP, GROUP))
        _sum_into_partial(whole, partial_sums, group)
    return whole, i, j, minimum(plan.chunk, length - first)


def partial_size(product: Product) -> Int:
    """Of the sums of one group, when tasks split k."""
    return product.m * product.n * product.kernels.sum_size


def _sum_into_partial(piece: Product, partial_sums: Pointer, group: Operand) -> None:
    piece.sum_into(partial_sums + group * partial_size(piece), piece.n * piece.kernels.sum_size)


def add_partial_sums(product: Product, plan: Plan, partial_sums: Pointer) -> None:
    """After tasks have split k: add the groups in order, and finish."""
    totals = product.copy()
    _sum_into_partial(totals, partial_sums, 0)
    totals.finish, later = ACCUMULATE.code(product.kernels), totals.c.copy()
    for _ in loop(1, plan.k_blocks):
        later.data += partial_size(product)
        totals.finish_from(later)
    whole = product.copy()
    whole.finish = FINISH.code(product.kernels)
    whole.finish_from(totals.c)
