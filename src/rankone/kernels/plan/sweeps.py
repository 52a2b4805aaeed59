"""How the strips are fed: what is packed, how tall they are, and what they prefetch."""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop, when
from rankone.codegen.memory import CACHE_LINE, NULL
from rankone.codegen.values import (
    Int,
    Operand,
    Value,
    Variable,
    bit_length,
    ceil_div,
    maximum,
    minimum,
    select,
)
from rankone.kernels.matrix import Matrix
from rankone.kernels.micro.strips import Sweep
from rankone.kernels.numbers.arithmetic import RUN
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import PACK_A, PACK_B, STRIPS, Kernels
from rankone.kernels.worker import Worker

_PAGE = 4096
_MOST_CONVERTING_ROWS = 2  # with more, B is better converted once and for faster arithmetic
_SHALLOW = 4  # up to this depth a product is a stream of stores, which go best in wide, low tiles
_FEW_STEPS = 8  # so few lines of a scattered A stay in cache however they lie
# Steps of B prefetched ahead, at about 6 cycles each: a packed B is in L2, another maybe in memory.
_PACKED_LEAD, _UNPACKED_LEAD = 16, 32
_FEW_STRIPS = 6  # with more, a copy of B or one thin strip costs little
_ROWS_TO_ALIGN = 200  # that repay an aligned copy of B; twice as many if B fits in L1
_STRIPS_LEAD = 3  # of a column-major A, where the next strip is mostly in the same lines
_SHALLOW_LEAD = 1024  # bytes of C; a shallow tile is over before its own lines could come


def is_aliased(matrix: Matrix) -> Value:
    """Whether its rows are about whole pages apart, and so compete for the same cache sets."""
    return (matrix.row + CACHE_LINE // 2) & (_PAGE - 1) < CACHE_LINE


def is_compact_b(product: Product) -> Value:
    """Whether a run of B spans at most twice L1, which is near enough to be read in place."""
    return minimum(product.k, RUN) * abs(product.b.row) <= 2 * product.kernels.l1


def has_few_rows(product: Product) -> Value:
    """Whether too few strips would read a copy of B to repay it. Wide cores stream B better."""
    strips = select(is_aliased(product.b), _FEW_STRIPS - 2, _FEW_STRIPS)
    return product.m <= select(product.kernels.wide, strips, 2) * product.kernels.mr


def choose_packing(product: Product, plan: Plan) -> None:
    """A copy pays when many tiles would each drag a scattered operand through the cache."""
    with when((product.kernels.converting != NULL) & (product.m <= _MOST_CONVERTING_ROWS)):
        wide = product.n >= Kernels(product.kernels.converting).nr
        with when(wide & (product.b.column == product.kernels.b_size)):
            product.table = product.kernels.converting
    kernels, n, k, a, b = product.kernels, product.n, product.k, product.a, product.b
    depth, few_rows = minimum(k, RUN), has_few_rows(product)

    readable_b = kernels.b_in_place & (b.column == kernels.b_size)
    # If each run of B is new to the cache, it has to fit in L1 itself.
    near_b = is_compact_b(product) & ((k <= RUN) | (depth * abs(b.row) <= kernels.l1))
    aligning = Variable(False)
    # A wide vector that isn't aligned takes two loads, so with enough rows a copy pays even then.
    with when(kernels.wide & ((b.row | b.data.number) & CACHE_LINE - 1 != 0)):
        shared = (product.axes > 0) & (product.last_axis.b == 0)
        rows = product.m * select(shared, product.last_axis.length, 1)
        aligning.set(rows >= _ROWS_TO_ALIGN * select(depth * abs(b.row) > kernels.l1, 1, 2))
    plan.packs_b = ~kernels.b_packed & ~(readable_b & (few_rows | near_b & ~aligning))

    scattered_a = (depth * abs(a.column) > 2 * kernels.l1) & (k > _FEW_STEPS)
    aliased_a = is_aliased(a) & (n * kernels.item_size >= _PAGE) & (k >= RUN)
    repaid = (n > 4 * kernels.nr) & ~few_rows  # from about four tiles across
    plan.packs_a = ~kernels.a_in_place | (scattered_a | aliased_a) & repaid


def configure_strips(product: Product, plan: Plan) -> None:
    """`Path.configure` for a path that runs strips."""
    kernels, m, n, mr = product.kernels, product.m, product.n, Variable(product.kernels.mr)
    in_l1 = (product.k <= 2 * _SHALLOW) & (3 * product.k * n * kernels.item_size <= 2 * kernels.l1)
    with when(~plan.packs_a & ((product.k <= _SHALLOW) | in_l1) & (n >= 8 * kernels.nr)):
        mr.set(maximum(1, kernels.mr // 2))
    with when(~plan.packs_a & (n <= kernels.nr + kernels.lanes)):  # one tile spans C
        mr.set(kernels.heights[kernels.whole_vectors(n) >> (bit_length(kernels.lanes) - 1)])
    uneven = (m > mr) & (m < _FEW_STRIPS * mr)
    with when(kernels.wide & ~plan.packs_a & uneven):
        with when(~kernels.b_packed | (m % mr == 1)):  # two rows keep up with a packed B
            mr.set(ceil_div(m, ceil_div(m, mr)))  # as many strips, but none too thin
    plan.update(mr=mr, nr=kernels.nr)
    left_over = m % mr
    plan.needs |= STRIPS.bit(m >= mr, mr - 1) | STRIPS.bit(left_over > 0, maximum(left_over - 1, 0))
    plan.needs |= PACK_A.bit(plan.packs_a) | PACK_B.bit(plan.packs_b)


def sweep_over_b(
    piece: Product, plan: Plan, worker: Worker, p: Operand, j: Operand, depth: Int, columns: Int
) -> Sweep:
    """A sweep over the block of B at (p, j), which is packed if the plan says so."""
    kernels, b = piece.kernels, piece.b.corner(p, j)
    sweep = Sweep.local(columns=columns, depth=kernels.items(depth), resumes=False, suspends=False)
    sweep.update(b=b.data, b_step=b.row * kernels.steps, b_panel=kernels.nr * b.column)
    sweep.b_padded = plan.packs_b | kernels.b_packed
    with when(plan.packs_b):
        packed, size = worker.memory + plan.packed_b, depth << 32 | columns
        # The members of a stack often share B, and then this thread has just packed it.
        with when((worker.kept != b.data) | (worker.kept_size != size)):
            call_through(PACK_B.code(kernels), b, depth, columns, packed)
            worker.update(kept=b.data, kept_size=size)
        step = kernels.nr * kernels.item_size
        sweep.update(b=packed, b_step=step, b_panel=sweep.depth * step)
    sweep.ahead.b = sweep.b_step * select(plan.packs_b, _PACKED_LEAD, _UNPACKED_LEAD)
    sweep.ahead.c = select(piece.k > _SHALLOW, CACHE_LINE - 1, _SHALLOW_LEAD)
    return sweep


def read_a_in_place(sweep: Sweep, a: Matrix, mr: Int) -> None:
    by_rows = abs(a.row) > abs(a.column)
    sweep.update(a=a.data, a_row=a.row, a_step=a.column, a_strip=mr * a.row)
    sweep.ahead.update(
        a=mr * a.row * select(by_rows, 1, _STRIPS_LEAD), a_turn=select(by_rows, a.row, 0)
    )


def aim_at_a(
    sweep: Sweep,
    piece: Product,
    plan: Plan,
    worker: Worker,
    i: Int,
    p: Int,
    depth: Int,
    rows: Int,
    first_use: Value,
) -> None:
    """Point the sweep at the band of A at (i, p), which is packed if the plan says so."""
    a, size = piece.a.corner(i, p), piece.kernels.a_item_size
    read_a_in_place(sweep, a, plan.mr)
    with when(plan.packs_a):
        # Only a band that later columns will use again needs a place of its own.
        packed = (
            worker.memory + plan.packed_a + select(plan.nb > plan.nc, i * sweep.depth * size, 0)
        )
        with when(first_use):
            call_through(PACK_A.code(piece.kernels), a.transposed(), depth, rows, packed)
        step = plan.mr * size
        sweep.update(a=packed, a_row=size, a_step=step, a_strip=sweep.depth * step)
        sweep.ahead.update(a=sweep.a_strip, a_turn=step)


def slices_of(sweep: Sweep, length: Operand) -> Iterator[tuple[Sweep, Int]]:
    """Sweeps of at most `length` items that make up this one, and where each starts."""
    for start in loop(0, maximum(sweep.depth, 1), length):
        part = sweep.copy()
        part.update(depth=minimum(length, sweep.depth - start), adds=sweep.adds | (start >= RUN))
        part.update(a=sweep.a + start * sweep.a_step, b=sweep.b + start * sweep.b_step)
        yield part, start


def multiply_runs(piece: Product, plan: Plan, sweep: Sweep, rows: Int) -> None:
    for run, _ in slices_of(sweep, RUN):
        multiply_strips(piece, plan, run, rows)


def multiply_strips(piece: Product, plan: Plan, sweep: Sweep, rows: Int) -> None:
    """Whole strips, and then a thinner one. Each call leaves `sweep` at the next strip."""
    whole, left_over = rows // plan.mr, rows % plan.mr
    with when(whole > 0):
        call_through(STRIPS.code(piece.kernels, plan.mr - 1), sweep, whole)
    with when(left_over > 0):
        call_through(STRIPS.code(piece.kernels, left_over - 1), sweep, 1)
