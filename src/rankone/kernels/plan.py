"""The choice of path, packing, blocks and tasks for one product. It is made in native code."""

from enum import IntEnum

from rankone.codegen import (
    CACHE_LINE,
    I64,
    NULL,
    Flag,
    Int,
    Pointer,
    Struct,
    Value,
    Variable,
    ceil_div,
    loop,
    maximum,
    minimum,
    otherwise,
    round_up,
    select,
    when,
)
from rankone.kernels.arithmetic import GROUP, RUN
from rankone.kernels.product import Part, Product
from rankone.kernels.shapes import CYCLES_TO_EARN, Shape, ShapeTable

MIB = 1 << 20
# Workspace is at most this much for a product, plus so much for each of its threads.
_SHARED_WORKSPACE, _THREAD_WORKSPACE, _MOST_PARTIAL_SUMS = 32 * MIB, 2 * MIB, 16 * MIB
# Handing a task to a spinning thread and taking its lines back costs a few thousand cycles.
CYCLES_A_THREAD = 12_000
_CYCLES_A_CLAIM = 100_000  # of stacked products taken at once, so the shared counter stays cool
_CYCLES_A_LONG_TASK = 30_000_000  # about 10 ms; longer ones are cut, so a slow core holds up less
_STRIPS_A_BAND = 8  # packed or finished at once: long enough to read A's columns by whole lines
_SLICE = 8  # rows of a streamed B that are read side by side
_PREFETCH_STEPS = 8  # at 6 cycles a step, enough to cover the latency of L3
_ALIASING = 1024  # rows that are a multiple of this apart share very few sets of an L1 cache
_SMALLEST_TRIANGLE = 32  # below it, mirroring costs more than the half that it saves
_MOST_DOT_ROWS = 1024  # in a block, so that Ctrl-C is seen within a fraction of a second
_LARGEST_SPLIT_C = 256 * 256  # a larger C has enough blocks for every thread without splitting k
# Shapes that can have their own kernel: beyond these, the general tile is as fast.
_STACK_SIDE, _STACK_DEPTH, _STACK_VOLUME, _TALL_AREA, _SHORTEST_STACK = 16, 32, 2048, 64, 16


class Path(IntEnum):
    DIRECT = 0  # tiles on the operands as they lie
    BLOCKED = 1  # the five loops
    DOTS = 2  # vectors along k
    STACK = 3  # a kernel for this shape, down a batch axis
    TALL = 4  # a kernel for one row's shape, down the rows


class Plan(Struct):
    """A task is `chunk` matrices of the last batch axis by an mc x nb block of C.

    Sizes of buffers are in bytes, for one thread.
    """

    path: Int
    cycles: Int
    threads: Int
    mr: Int
    mc: Int
    nb: Int
    nc: Int  # columns of B in the L2 cache at once
    band: Int  # rows packed, multiplied and finished together
    slice: Int  # items of a run that go through a whole row of tiles before the next ones
    b_ahead: Int
    chunk: Int
    row_blocks: Int
    column_blocks: Int
    k_blocks: Int  # over one only if threads take groups of k
    others: Int  # matrices in all the batch axes but the last
    tasks: Int
    needs: Int  # a bit for each Part
    packed_a: Int
    packed_b: Int
    carry: Int
    sums: Int
    spare_sums: Int
    sums_row: Int
    stack_code: Pointer
    shape: Shape
    shape_slot: Int  # or -1 if the shape can't be specialised
    packs_a: Flag
    packs_b: Flag
    in_c: Flag  # C is its own scratch block
    keeps_sums: Flag  # the scratch block is all of mc x nb, not one band of nc
    triangle: Flag
    transposed: Flag


def batch_size(product: Product) -> Int:
    count = Variable(1)
    for index in loop(product.axes):
        count.set(count * product.axis(index).length)
    return count.get()


def make_plan(product: Product, plan: Plan, along_k: Value, most_threads: Int) -> None:
    """Fill in `plan`, whose `cycles` are set, for a product that has been arranged."""
    plan.threads = maximum(1, minimum(most_threads, plan.cycles // CYCLES_A_THREAD))
    _choose_path(product, plan, along_k)
    _consider_specialising(product, plan)
    with when(
        (plan.path != Path.DIRECT)
        | (plan.threads > 1)
        | (plan.cycles > _CYCLES_A_CLAIM)
        | (product.axes > 0)
    ):
        _divide(product, plan)
        _size_buffers(product, plan)
    with otherwise():
        plan.update(mc=product.m, tasks=0, k_blocks=1)
    plan.needs = _parts_needed(product, plan)


def _choose_path(product: Product, plan: Plan, along_k: Value) -> None:
    kernels, m, n, k, a, b = product.kernels, product.m, product.n, product.k, product.a, product.b
    depth = minimum(k, RUN)
    few_rows = m <= 2 * kernels.mr

    # A copy of B pays when many strips would each drag a scattered B through the cache.
    readable_b = kernels.b_packed | kernels.b_in_place & (b.column == kernels.b_size)
    compact_b = depth * abs(b.row) <= 2 * kernels.l1
    packs_b = ~readable_b | ~(kernels.b_packed | few_rows | compact_b)
    streams_b = ~packs_b & ~kernels.b_packed & ~compact_b & (n > 2 * kernels.nr)

    # A strip of A has to stay in L1 while a row of tiles goes by.
    aliased = (a.row % (4 * _ALIASING) == 0) & (a.row != 0)
    scattered = depth * abs(a.column) > 2 * kernels.l1
    packs_a = ~kernels.a_in_place | (aliased | scattered) & (n > 4 * kernels.nr) & ~few_rows

    mirrored = (a.data == b.data) & (a.row == b.column) & (a.column == b.row) & (m == n)
    c_contiguous = product.c.column == kernels.c_size
    triangle = (
        mirrored & kernels.mirrors & c_contiguous & (product.axes == 0) & (n >= _SMALLEST_TRIANGLE)
    )
    in_c = kernels.sums_in_c & c_contiguous
    direct = ~packs_a & ~packs_b & compact_b & in_c & ~triangle & (k <= RUN) & ~kernels.b_packed

    tall = ~packs_a & (n <= kernels.tall_columns)
    plan.update(
        path=select(along_k, Path.DOTS, select(direct, Path.DIRECT, Path.BLOCKED)),
        mr=select(along_k, kernels.dot_rows, select(tall, kernels.tall_rows, kernels.mr)),
        packs_a=packs_a & ~along_k,
        packs_b=packs_b & ~along_k,
        in_c=in_c,
        triangle=triangle,
        slice=select(streams_b, _SLICE, RUN),
        b_ahead=select(
            streams_b,
            4 * CACHE_LINE,
            _PREFETCH_STEPS
            * select(packs_b, kernels.nr * kernels.item_size, b.row * kernels.steps),
        ),
    )


def _consider_specialising(product: Product, plan: Plan) -> None:
    kernels, m, n, k = product.kernels, product.m, product.n, product.k
    plan.update(shape_slot=-1)
    thin = (kernels.shapes != NULL) & (n <= _STACK_SIDE) & (k <= _STACK_DEPTH) & (k > 0)
    with when(thin & ((product.axes > 0) | (m > _STACK_SIDE))):
        tall = m > _STACK_SIDE
        last = product.axis(maximum(product.axes - 1, 0))
        stacked = (m * n * k <= _STACK_VOLUME) & (last.length >= _SHORTEST_STACK)
        with when(select(tall, n * k <= _TALL_AREA, stacked)):
            a, b, c, table = product.a, product.b, product.c, ShapeTable(kernels.shapes)
            plan.shape.update(
                table=product.table.number,
                m=select(tall, 1, m),
                n=n,
                k=k,
                a_row=a.row,
                a_column=a.column,
                a_next=select(tall, a.row, last.a),
                b_row=b.row,
                b_column=b.column,
                b_next=select(tall, 0, last.b),
                c_row=c.row,
                c_column=c.column,
                c_next=select(tall, c.row, last.c),
            )
            slot = plan.shape.slot()
            plan.update(shape_slot=slot, stack_code=table.find(plan.shape, slot))
            earned = (table.spent.of(I64)[slot] + plan.cycles >= CYCLES_TO_EARN) & (table.room > 0)
            with when((plan.stack_code != NULL) | earned):
                plan.update(
                    path=select(tall, Path.TALL, Path.STACK),
                    packs_a=False,
                    packs_b=False,
                    in_c=True,
                    slice=RUN,
                )


def _run_bytes(product: Product) -> Int:
    """Of one row of A or column of B, packed for one run."""
    kernels = product.kernels
    return maximum(1, minimum(ceil_div(product.k, kernels.steps), RUN)) * kernels.item_size


def _divide(product: Product, plan: Plan) -> None:
    """Cut the work into tasks: by batch first, then by m and n, then by groups of k."""
    kernels, m, n, k, threads = product.kernels, product.m, product.n, product.k, plan.threads
    batch, groups = batch_size(product), ceil_div(k, GROUP)
    dots = plan.path == Path.DOTS
    splits_k = (threads > 1) & (batch == 1) & (m * n <= _LARGEST_SPLIT_C) & (groups > 1)
    splits_k &= groups <= _MOST_PARTIAL_SUMS // (m * n * kernels.sum_size)
    plan.k_blocks = select(splits_k, groups, 1)
    plan.keeps_sums = ~plan.in_c & ((k > RUN * kernels.steps) | dots)

    # The packed rows of A stay in L3, and the scratch blocks take what is left of the workspace.
    budget = _THREAD_WORKSPACE + _SHARED_WORKSPACE // threads
    most_rows = minimum(kernels.l3, budget, 16 * MIB) // 4 // _run_bytes(product)
    most_rows = minimum(m, select(dots, _MOST_DOT_ROWS, maximum(most_rows, 1)))
    scratch_blocks = plan.keeps_sums.to(I64) + (groups > 1).to(I64)
    scratch_column = maximum(1, scratch_blocks * most_rows * kernels.sum_size)
    most_columns = maximum(kernels.nr, budget * 3 // 4 // scratch_column)
    _choose_blocks(
        product, plan, batch * plan.k_blocks, ceil_div(m, most_rows), ceil_div(n, most_columns)
    )

    length = select(product.axes > 0, product.axis(maximum(product.axes - 1, 0)).length, 1)
    others, blocks = batch // length, plan.row_blocks * plan.column_blocks * plan.k_blocks
    claim = minimum(_CYCLES_A_CLAIM, plan.cycles // threads) // kernels.cycles(plan.mc, plan.nb, k)
    chunks = ceil_div(length, maximum(claim, 1))
    chunk = ceil_div(length, select(others == 1, round_up(chunks, threads), chunks))
    tasks = blocks * others * ceil_div(length, chunk)
    plan.update(chunk=chunk, others=others, tasks=tasks, threads=minimum(threads, tasks))


def _choose_blocks(
    product: Product, plan: Plan, matrices: Int, least_rows: Int, least_columns: Int
) -> None:
    """Equal blocks, in the grid that the slowest thread gets through soonest."""
    kernels, m, n = product.kernels, product.m, product.n
    threads = select(matrices < 4 * plan.threads, plan.threads, 1)
    rounds = minimum(4, 1 + plan.cycles // (threads * _CYCLES_A_LONG_TASK))
    # A triangle's blocks differ in work, so there must be more of them to even out.
    multiple = select(threads > 1, threads * select(plan.triangle, 4, rounds), 1)
    best = Variable(1 << 62)
    for rows in loop(least_rows, least_rows + multiple):
        columns = maximum(least_columns, round_up(rows * least_columns, multiple) // rows)
        mc = minimum(m, round_up(ceil_div(m, rows), plan.mr))
        nb = minimum(
            n, round_up(ceil_div(n, select(plan.path >= Path.STACK, 1, columns)), kernels.nr)
        )
        row_blocks, column_blocks = ceil_div(m, mc), ceil_div(n, nb)
        turns = ceil_div(matrices * row_blocks * column_blocks, multiple)
        time = turns * kernels.cycles(mc, nb, product.k // plan.k_blocks)
        with when(time <= best):  # a tie goes to more rows, whose lines of C are never shared
            best.set(time)
            plan.update(mc=mc, nb=nb, row_blocks=row_blocks, column_blocks=column_blocks)
    # A stack's kernel does whole matrices.
    with when(plan.path == Path.STACK):
        plan.update(mc=m, row_blocks=1)


def _size_buffers(product: Product, plan: Plan) -> None:
    kernels, mc, nb, run_bytes = product.kernels, plan.mc, plan.nb, _run_bytes(product)
    dots, streams = plan.path == Path.DOTS, plan.slice < RUN
    # Half of L2 holds B, or the chains of a streamed B. A, C and prefetches need the rest.
    column_bytes = select(streams, 2 * mc * kernels.chain_size, run_bytes)
    most_columns = maximum(kernels.nr, minimum(kernels.l2 // 2, MIB) // column_bytes)
    nc = round_up(ceil_div(nb, ceil_div(nb, most_columns)), kernels.nr)
    rows = round_up(mc, plan.mr)
    band = select(plan.packs_a | ~plan.in_c, minimum(rows, _STRIPS_A_BAND * plan.mr), rows)
    # The odd line keeps rows out of each other's cache sets.
    padded_row = (
        _lines(select(plan.keeps_sums | (product.k > GROUP), nb, nc) * kernels.sum_size)
        | CACHE_LINE
    )
    sums_row = select(dots, kernels.sum_size, padded_row)
    x_bytes = minimum(product.k, GROUP) * kernels.b_size
    gathers_x = dots & (product.b.row != kernels.b_size)
    plan.update(
        nc=nc,
        band=band,
        sums_row=sums_row,
        packed_a=_lines(select(plan.packs_a, select(nb > nc, rows, band) * run_bytes, 0)),
        packed_b=_lines(select(plan.packs_b, nc * run_bytes, select(gathers_x, x_bytes, 0))),
        carry=_lines(select(streams, mc * nc * kernels.chain_size, 0)),
        sums=_lines(select(plan.in_c, 0, select(plan.keeps_sums, mc, band) * sums_row)),
        spare_sums=_lines(select(product.k > GROUP, mc * sums_row, 0)),
    )


def _lines(size: Int) -> Int:
    return size + CACHE_LINE - 1 & -CACHE_LINE


def _parts_needed(product: Product, plan: Plan) -> Int:
    def bit(part: Int | int, needed: Value) -> Int:
        return select(needed, 1 << part, 0)

    tiles, m = plan.path <= Path.BLOCKED, product.m
    return (
        bit(plan.mr, tiles & (m >= plan.mr))
        | bit(m % plan.mr, tiles) & ~1
        | bit(Part.PACK_A, plan.packs_a)
        | bit(Part.PACK_B, plan.packs_b)
        | bit(Part.DOTS, plan.path == Path.DOTS)
        | bit(Part.ACCUMULATE, product.k > GROUP)
        | bit(Part.FINISH, ~plan.in_c | (plan.k_blocks > 1))
        | bit(Part.MIRROR, plan.triangle)
    )
