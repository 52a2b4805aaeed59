"""The second half of planning: tasks for the threads, cache blocks, and the buffers for them."""

from rankone.codegen import (
    CACHE_LINE,
    HUGE,
    I64,
    Int,
    Value,
    Variable,
    ceil_div,
    loop,
    maximum,
    minimum,
    round_up,
    select,
    when,
)
from rankone.kernels.arithmetic import GROUP, RUN
from rankone.kernels.plan import Path, Plan
from rankone.kernels.product import Product

MIB = 1 << 20
# Workspace is at most this much for a product, plus so much for each of its threads.
_SHARED_WORKSPACE, _THREAD_WORKSPACE, _MOST_PARTIAL_SUMS = 32 * MIB, 2 * MIB, 16 * MIB
_MOST_PACKED_A = 4 * MIB  # some 2,000 rows, by when packing B for them takes under 1% of the time
STACK_BUFFER = 3072  # a packed B this small needs no workspace; a frame under a page needs no probe
# Handing a task to a spinning thread and taking its lines back costs a few thousand cycles.
CYCLES_A_THREAD = 12_000
_CYCLES_A_SHARED_LINE = 200  # to take it from a core that has written to it
_CYCLES_A_CLAIM = 100_000  # of stacked products taken at once, so the shared counter stays cool
_CYCLES_A_LONG_TASK = 30_000_000  # about 10 ms; longer ones are cut, so a slow core holds up less
_TASKS_A_THREAD = 4  # enough for the threads to end at about the same time
_STRIPS_A_BAND = 8  # packed or finished at once: long enough to read A's columns by whole lines
_MOST_DOT_ROWS = 1024  # in a block, so that Ctrl-C is seen within a fraction of a second
_MOST_AREA = 1 << 23  # elements of a shallow C under one block of B, for the same reason
_MOST_STRIPS = 64  # in any band, likewise: each row of a new C may fault in a huge page
_LARGEST_SPLIT_C = 256 * 256  # a larger C has enough blocks for every thread without splitting k


def is_one_call(product: Product, plan: Plan) -> Value:
    """Whether the product is so small that nothing here is worth working out."""
    direct = (plan.path == Path.DIRECT) & ~(plan.packs_b & (product.packed_b_size() > STACK_BUFFER))
    dots = (plan.path == Path.DOTS) & plan.in_c & ~_copies_x(product) & (product.k <= GROUP)
    alone = (product.axes == 0) & (direct | dots | (plan.path == Path.TALL))
    stack = (product.axes <= 1) & (plan.path == Path.STACK)
    return (plan.cycles < 2 * CYCLES_A_THREAD) & (alone | stack)


def _copies_x(product: Product) -> Value:
    """Whether dots may need a buffer for their vector."""
    return (product.b.row != product.kernels.b_size) | ~product.kernels.b_in_place


def choose_blocks(product: Product, plan: Plan, most_threads: Int) -> None:
    plan.threads = maximum(1, minimum(most_threads, plan.cycles // CYCLES_A_THREAD))
    _divide(product, plan)
    _size_buffers(product, plan)


def _run_bytes(product: Product) -> Int:
    """Of one row of A or column of B, packed for one run."""
    kernels = product.kernels
    return maximum(1, minimum(kernels.items(product.k), RUN)) * kernels.item_size


def _room_for_b(product: Product) -> Int:
    """Half of L2 holds B, or the chains of a streamed B. A, C and prefetches need the rest."""
    return minimum(product.kernels.l2 // 2, MIB)


def _divide(product: Product, plan: Plan) -> None:
    """Cut the work into tasks: by batch first, then by m and n, then by groups of k."""
    kernels, m, n, k, threads = product.kernels, product.m, product.n, product.k, plan.threads
    batch, groups = product.batch_size(), ceil_div(k, GROUP)
    dots = plan.path == Path.DOTS
    splits_k = (threads > 1) & (batch == 1) & (m * n <= _LARGEST_SPLIT_C) & (groups > 1)
    splits_k &= groups <= _MOST_PARTIAL_SUMS // (m * n * kernels.sum_size)
    plan.k_blocks = select(splits_k, groups, 1)
    plan.keeps_sums = ~plan.in_c & ((k > RUN * kernels.steps) | dots | plan.stops_early)

    # The packed rows of A get a quarter of L3 and of the workspace, and scratch blocks the rest.
    budget = _THREAD_WORKSPACE + _SHARED_WORKSPACE // threads
    most_rows = minimum(kernels.l3 // 4, budget // 4, _MOST_PACKED_A) // _run_bytes(product)
    widest = maximum(1, minimum(n, _room_for_b(product) // _run_bytes(product)))
    most_rows = minimum(most_rows, _MOST_AREA // widest)
    most_rows = minimum(m, select(dots, _MOST_DOT_ROWS, maximum(most_rows, 1)))
    scratch_blocks = plan.keeps_sums.to(I64) + (groups > 1).to(I64)
    scratch_column = maximum(1, scratch_blocks * most_rows * kernels.sum_size)
    most_columns = maximum(kernels.nr, budget * 3 // 4 // scratch_column)
    least_grid = ceil_div(m, most_rows), ceil_div(n, most_columns)
    _choose_grid(product, plan, batch * plan.k_blocks, *least_grid)

    length = select(product.axes > 0, product.axis(maximum(product.axes - 1, 0)).length, 1)
    others, blocks = batch // length, plan.row_blocks * plan.column_blocks * plan.k_blocks
    claim = minimum(_CYCLES_A_CLAIM, plan.cycles // threads) // kernels.cycles(plan.mc, plan.nb, k)
    chunks = ceil_div(length, maximum(claim, 1))
    chunk = ceil_div(length, select(others == 1, round_up(chunks, threads), chunks))
    tasks = blocks * others * ceil_div(length, chunk)
    plan.update(chunk=chunk, tasks=tasks, threads=minimum(threads, tasks))


def _choose_grid(
    product: Product, plan: Plan, matrices: Int, least_rows: Int, least_columns: Int
) -> None:
    """Equal blocks, in the grid that the slowest thread gets through soonest."""
    kernels, m, n = product.kernels, product.m, product.n
    threads = select(matrices < _TASKS_A_THREAD * plan.threads, plan.threads, 1)
    rounds = minimum(_TASKS_A_THREAD, 1 + plan.cycles // (threads * _CYCLES_A_LONG_TASK))
    # A triangle's blocks differ in work, so there must be more of them to even out.
    multiple = select(threads > 1, threads * select(plan.triangle, _TASKS_A_THREAD, rounds), 1)
    best = Variable(HUGE)
    for rows in loop(least_rows, least_rows + multiple):
        columns = maximum(least_columns, round_up(rows * least_columns, multiple) // rows)
        mc = minimum(m, round_up(ceil_div(m, rows), plan.mr))
        columns = select(plan.path >= Path.STACK, 1, columns)  # their kernels do whole rows
        nb = minimum(n, round_up(ceil_div(n, columns), kernels.nr))
        row_blocks, column_blocks = ceil_div(m, mc), ceil_div(n, nb)
        turns = ceil_div(matrices * row_blocks * column_blocks, multiple)
        depth = minimum(product.k // plan.k_blocks, GROUP)
        # Each block packs its own operands, at about a cycle an element.
        packing = depth * (select(plan.packs_a, mc, 0) + select(plan.packs_b, nb, 0))
        # Blocks side by side share a line of each row of C, and prefetch more of each other's.
        sharing = select(column_blocks > 1, mc * (1 + plan.ahead.c // CACHE_LINE), 0)
        time = turns * (kernels.cycles(mc, nb, depth) + packing + sharing * _CYCLES_A_SHARED_LINE)
        with when(time <= best):
            best.set(time)
            plan.update(mc=mc, nb=nb, row_blocks=row_blocks, column_blocks=column_blocks)
    # A stack's kernel does whole matrices.
    with when(plan.path == Path.STACK):
        plan.update(mc=m, row_blocks=1)


def _size_buffers(product: Product, plan: Plan) -> None:
    kernels, mc, nb, k = product.kernels, plan.mc, plan.nb, product.k
    dots, blocked, streams = plan.path == Path.DOTS, plan.path == Path.BLOCKED, plan.slice < RUN
    room, run_bytes = _room_for_b(product), _run_bytes(product)
    column_bytes = select(streams, 2 * mc * kernels.chain_size, run_bytes)
    most_columns = select(blocked, maximum(kernels.nr, room // column_bytes), nb)
    nc = round_up(ceil_div(nb, ceil_div(nb, most_columns)), kernels.nr)

    # A narrow B leaves room for several runs, and then each strip reads A in longer stretches.
    # Those pass through L2 as well, so B takes only half of its room.
    runs = minimum(room // 2 // (nc * run_bytes), ceil_div(k, RUN), GROUP // RUN)
    long_rows = ~plan.packs_a & ~streams & (product.a.column == kernels.a_size) & (runs > 1)
    runs, rows = select(long_rows, runs, 1), round_up(mc, plan.mr)
    strips = select(plan.packs_a | ~plan.in_c, _STRIPS_A_BAND, _MOST_STRIPS)
    band = minimum(rows, strips * plan.mr)

    # The odd line keeps rows out of each other's cache sets.
    width = select(plan.keeps_sums | (k > GROUP), nb, nc)
    sums_row = select(dots, kernels.sum_size, _lines(width * kernels.sum_size) | CACHE_LINE)
    x_item = select(dots & _copies_x(product), maximum(kernels.item_size, kernels.sum_size), 0)
    plan.update(
        nc=nc,
        kc=runs * RUN * kernels.steps,
        band=select(long_rows, plan.mr, band),
        finishes_bands=~plan.in_c & blocked & ~long_rows & ~plan.stops_early & (k <= GROUP),
        sums_row=sums_row,
        packed_a=_lines(select(plan.packs_a, select(nb > nc, rows, band) * run_bytes, 0)),
        packed_b=_lines(select(plan.packs_b, runs * nc * run_bytes, minimum(k, GROUP) * x_item)),
        carry=_lines(select(streams, mc * nc * kernels.chain_size, 0)),
        sums=_lines(select(plan.in_c, 0, select(plan.keeps_sums, mc, band) * sums_row)),
        spare_sums=_lines(select(k > GROUP, mc * sums_row, 0)),
    )


def _lines(size: Int) -> Int:
    return round_up(size, CACHE_LINE)
