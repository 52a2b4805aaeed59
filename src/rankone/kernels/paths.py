"""The first half of planning: the path, the tile's height, and what is packed and prefetched."""

from rankone.codegen import (
    CACHE_LINE,
    I64,
    NULL,
    Value,
    Variable,
    bit_length,
    minimum,
    select,
    when,
)
from rankone.kernels.arithmetic import RUN
from rankone.kernels.plan import FIRST_LOOK, Path, Plan
from rankone.kernels.product import Axis, Kernels, Product
from rankone.kernels.shapes import CYCLES_TO_EARN, ShapeTable

_PAGE = 4096
_SLICE = 8  # rows of a streamed B read side by side; from memory, 16 lose the hardware's prefetcher
_SHORT_ROW, _LONG_SLICE = 2048, 32  # rows of under so many bytes share pages, and so its streams
_MOST_CONVERTING_ROWS = 2  # with more, B is better converted once and for faster arithmetic
_SHALLOW = 2  # at this depth a product is a stream of stores, which go best one row at a time
_SMALLEST_TRIANGLE = 32  # below it, mirroring costs more than the half that it saves
# Steps of B prefetched ahead, at about 6 cycles each: a packed B is in L2, another maybe in memory.
_PACKED_LEAD, _UNPACKED_LEAD = 16, 32
_STRIPS_LEAD = 3  # of a column-major A, where the next strip is mostly in the same lines
_SHALLOW_LEAD = 1024  # bytes of C; a shallow tile is over before its own lines could come
# Shapes that can have their own kernel: beyond these, the general tile is as fast.
_STACK_SIDE, _STACK_DEPTH, _STACK_VOLUME, _TALL_AREA = 16, 32, 2048, 64
# Cycles that the general way spends besides FMAs: on a call, on each matrix and on each row.
_PLANNING, _DIRECT_START, _BLOCKED_START, _ROW_CYCLES = 600, 40, 250, 8


def choose_path(product: Product, plan: Plan, along_k: Value) -> None:
    with when((product.kernels.streamed != NULL) & (product.m <= _MOST_CONVERTING_ROWS)):
        wide = product.n >= Kernels(product.kernels.streamed).nr
        with when(wide & (product.b.column == product.kernels.b_size)):
            product.table = product.kernels.streamed
    kernels, m, n, k, a, b = product.kernels, product.m, product.n, product.k, product.a, product.b
    depth = minimum(k, RUN)
    few_rows = m <= 2 * kernels.mr  # two strips: packing B would read it as often as they do

    # A copy pays when many tiles would each drag a scattered operand through the cache. One
    # that spans up to twice L1 is near enough, or L1 itself if each run of it is new to the cache.
    # Copying A is repaid from about four tiles across.
    readable_b = kernels.b_packed | kernels.b_in_place & (b.column == kernels.b_size)
    compact_b = depth * abs(b.row) <= 2 * kernels.l1
    near_b = compact_b & ((k <= RUN) | (depth * abs(b.row) <= kernels.l1))
    packs_b = ~readable_b | ~(kernels.b_packed | few_rows | near_b)
    streams_b = ~packs_b & ~kernels.b_packed & ~compact_b & (n > 2 * kernels.nr)
    scattered_a = (depth * abs(a.column) > 2 * kernels.l1) & (k > _SLICE)
    # Rows that are whole pages apart compete for the same sets of L1 and L2.
    aliased_a = (a.row % _PAGE == 0) & (n * kernels.item_size >= _PAGE) & (k >= RUN)
    packs_a = ~kernels.a_in_place | (scattered_a | aliased_a) & (n > 4 * kernels.nr) & ~few_rows

    mirrored = (a.data == b.data) & (a.row == b.column) & (a.column == b.row) & (m == n)
    c_contiguous = product.c.column == kernels.c_size
    triangle = mirrored & kernels.mirrors & c_contiguous
    triangle &= (product.axes == 0) & (n >= _SMALLEST_TRIANGLE)
    in_c = kernels.sums_in_c & c_contiguous
    b_is_one_block = select(packs_b, product.packed_b_size() <= kernels.l2 // 2, compact_b)
    direct = ~packs_a & b_is_one_block & in_c & ~triangle & (k <= RUN) & ~kernels.b_packed

    mr = Variable(kernels.mr)
    with when(~packs_a & (k <= _SHALLOW) & (n >= 8 * kernels.nr)):  # long enough for a stream
        mr.set(1)
    with when(~packs_a & (n <= kernels.nr + kernels.lanes)):
        mr.set(kernels.heights[kernels.whole_vectors(n) >> (bit_length(kernels.lanes) - 1)])
    plan.update(
        path=select(along_k, Path.DOTS, select(direct, Path.DIRECT, Path.BLOCKED)),
        mr=select(along_k, kernels.dot_rows, mr),
        packs_a=packs_a & ~along_k,
        packs_b=packs_b & ~along_k,
        in_c=in_c,
        triangle=triangle,
        stops_early=kernels.saturates & ~triangle & ~along_k & (k > FIRST_LOOK),
        slice=select(streams_b, select(abs(b.row) < _SHORT_ROW, _LONG_SLICE, _SLICE), RUN),
    )
    _choose_prefetches(product, plan)
    _consider_specialising(product, plan)


def _choose_prefetches(product: Product, plan: Plan) -> None:
    """The tiles look ahead to whatever will be wanted next and may not be in cache."""
    kernels, a, b = product.kernels, product.a, product.b
    by_rows, packed_step = abs(a.row) > abs(a.column), plan.mr * kernels.item_size
    next_strip = plan.mr * a.row * select(by_rows, 1, _STRIPS_LEAD)
    b_in_place = select(plan.slice < RUN, 0, _UNPACKED_LEAD * kernels.steps * b.row)
    plan.ahead.update(
        a=select(plan.packs_a, minimum(product.k, RUN) * packed_step, next_strip),
        a_turn=select(plan.packs_a, packed_step, select(by_rows, a.row, 0)),
        b=select(plan.packs_b, _PACKED_LEAD * kernels.nr * kernels.item_size, b_in_place),
        c=select(product.k > _SHALLOW, CACHE_LINE - 1, _SHALLOW_LEAD),
    )


def _consider_specialising(product: Product, plan: Plan) -> None:
    """A stack or a tall matrix may have its own kernel. So may one tiny blocked product."""
    kernels, m, n, k = product.kernels, product.m, product.n, product.k
    plan.update(shape_slot=-1)
    thin = (kernels.shapes != NULL) & (n <= _STACK_SIDE) & (k <= _STACK_DEPTH) & (k > 0)
    tall, alone, blocked = m > _STACK_SIDE, product.axes == 0, plan.path == Path.BLOCKED
    with when(thin & (tall | ~alone | blocked)):
        last = Axis.local(a=1, b=1, c=1)  # alone, no stride is ever taken
        with when(~alone):
            last.assign(product.axis(product.axes - 1))
        with when(select(tall, n * k <= _TALL_AREA, m * n * k <= _STACK_VOLUME)):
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
            each = select(blocked, _BLOCKED_START, _DIRECT_START) + m * _ROW_CYCLES
            plan.general_cycles = plan.cycles + _PLANNING + product.batch_size() * each
            spent = table.spent.of(I64)[slot] + plan.general_cycles
            earned = (spent >= CYCLES_TO_EARN) & (table.room > 0)
            with when((plan.stack_code != NULL) | earned):
                plan.update(
                    path=select(tall, Path.TALL, Path.STACK),
                    packs_a=False,
                    packs_b=False,
                    in_c=True,
                    slice=RUN,
                )
