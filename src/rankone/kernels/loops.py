"""The loop nest, from one task down to the strips. It is compiled once and serves every dtype."""

from collections.abc import Iterator

from rankone.codegen import (
    HUGE,
    NULL,
    Flag,
    Int,
    Operand,
    Pointer,
    Struct,
    Value,
    Variable,
    any_lane,
    as_value,
    atomics,
    call_through,
    function,
    leave,
    loop,
    maximum,
    minimum,
    otherwise,
    repeat,
    select,
    subroutine,
    when,
)
from rankone.kernels.arithmetic import GROUP, RUN
from rankone.kernels.dots import Dots
from rankone.kernels.epilogue import Block
from rankone.kernels.matrix import Matrix, vector_steps
from rankone.kernels.passes import MIRROR_BAND
from rankone.kernels.plan import FIRST_LOOK, Path, Plan
from rankone.kernels.product import Part, Product
from rankone.kernels.strips import Sweep

# Under 1 ms, which page faults, subnormals or an epilogue can make hundreds of times longer.
CYCLES_A_POLL = 2_000_000
_EVERY_COLUMN = HUGE  # the reach of a product that isn't a triangle


class Job(Struct):
    """What the threads of one product share."""

    product_at: Pointer
    plan_at: Pointer
    partial_sums: Pointer  # an m x n matrix for each group, if threads split k
    poll: Pointer  # poll(job) sets `stop` if the user has interrupted
    stop: Int

    @property
    def product(self) -> Product:
        return Product(self.product_at)

    @property
    def plan(self) -> Plan:
        return Plan(self.plan_at)

    def partial(self, group: Operand) -> Matrix:
        size, m, n = self.product.kernels.sum_size, self.product.m, self.product.n
        return Matrix.local(
            data=self.partial_sums + group * m * n * size, row=n * size, column=size
        )


class Worker(Struct):
    """One thread's own buffers."""

    packed_a: Pointer
    packed_b: Pointer
    carry: Pointer
    sums: Pointer
    spare_sums: Pointer
    b_held: Pointer  # where the contents of `packed_b` came from, and how much
    b_held_size: Int
    until_poll: Int

    @staticmethod
    def size_of(plan: Plan) -> Int:
        return plan.packed_a + plan.packed_b + plan.carry + plan.sums + plan.spare_sums

    @classmethod
    def within(cls, memory: Pointer, plan: Plan) -> "Worker":
        worker = cls.local(b_held=NULL, b_held_size=0, until_poll=CYCLES_A_POLL)
        for buffer in ("packed_b", "packed_a", "carry", "sums", "spare_sums"):
            setattr(worker, buffer, memory)
            memory += getattr(plan, buffer)
        return worker


@subroutine
def run_task(job: Job, worker: Worker, task: Int) -> None:
    """Find the task's block of C and its stretch of the batch, and multiply them."""
    plan, piece, rest = job.plan, job.product.copy(), Variable(task)

    def digit(base: Int) -> Int:
        low = rest % base
        rest.set(rest // base)
        return low

    i, j = digit(plan.row_blocks) * plan.mc, digit(plan.column_blocks) * plan.nb
    group = digit(plan.k_blocks)
    piece.update(
        m=minimum(plan.mc, piece.m - i),
        n=minimum(plan.nb, piece.n - j),
        a=piece.a.corner(i, 0),
        b=piece.b.corner(0, j),
        c=piece.c.corner(i, j),
        d=piece.d.corner(i, j),
    )
    reach = select(plan.triangle, i - j + 1, _EVERY_COLUMN)
    for from_end in loop(1, piece.axes):
        axis = piece.axis(piece.axes - 1 - from_end)
        piece.move(axis, digit(axis.length))
    last = piece.axis(maximum(piece.axes - 1, 0))
    first = rest * plan.chunk
    count = select(piece.axes > 0, minimum(plan.chunk, last.length - first), 1)
    piece.move(last, first)

    with when(reach + piece.m <= 1):  # wholly above the diagonal
        leave()
    with when(plan.path == Path.STACK):
        _run_own_kernel(piece, plan, count)
    with otherwise():
        with when(plan.k_blocks > 1):
            _sum_group(job, worker, piece, reach, group * GROUP, job.partial(group).corner(i, j))
            leave()
        for _ in loop(count):
            with when(plan.path == Path.DIRECT):
                _multiply_directly(piece, plan, worker)
            with otherwise():
                _multiply_block(job, worker, piece, reach)
            piece.move(last, 1)
    _checkpoint(job, worker, count * piece.kernels.cycles(piece.m, piece.n, minimum(piece.k, RUN)))


def run_one_call(product: Product, plan: Plan, worker: Worker) -> None:
    """A product that `blocks.is_one_call` accepts: it has no tasks or blocks."""
    with when(plan.path == Path.DIRECT):
        _multiply_directly(product, plan, worker)
    with when(plan.path == Path.DOTS):
        _multiply_dots(product, worker, as_value(0), product.k, product.c)
    with when(plan.path >= Path.STACK):
        count = select(plan.path == Path.TALL, product.m, product.batch_size())
        _run_own_kernel(product, plan, count)


def _multiply_dots(piece: Product, worker: Worker, start: Int, depth: Int, sums: Matrix) -> None:
    a, x = piece.a.corner(0, start), piece.b.corner(start, 0)
    dots = Dots.local(rows=piece.m, depth=depth, a=a, x=x, totals=sums, buffer=worker.packed_b)
    call_through(piece.kernels.code(Part.DOTS), dots)


def _run_own_kernel(piece: Product, plan: Plan, count: Operand) -> None:
    """What `stacks.stack_function` wrote for this shape, on `count` matrices or rows."""
    call_through(plan.stack_code, count, piece.a.data, piece.b.data, piece.c.data)


@function
def _multiply_directly(piece: Product, plan: Plan, worker: Worker) -> None:
    """One run, with no blocks: A is read where it lies."""
    sweep = _start_sweep(piece, plan, worker, piece.b, piece.k, piece.n)
    _read_a(sweep, piece.a, plan.mr)
    sweep.update(c=piece.c.data, c_row=piece.c.row, reach=_EVERY_COLUMN, depth=piece.k)
    sweep.update(adds=False, resumes=False, suspends=False)
    _multiply_band(piece, plan, sweep, piece.m)


def _multiply_block(job: Job, worker: Worker, piece: Product, reach: Int) -> None:
    """One block of C, through all of k."""
    plan, size = job.plan, piece.kernels.sum_size
    with when(plan.path == Path.TALL):
        _run_own_kernel(piece, plan, piece.m)
    with otherwise():
        sums = Matrix.local(
            data=select(plan.in_c, piece.c.data, worker.sums),
            row=select(plan.in_c, piece.c.row, plan.sums_row),
            column=size,
        )
        spare = Matrix.local(data=worker.spare_sums, row=plan.sums_row, column=size)
        for start in loop(0, maximum(piece.k, 1), GROUP):
            into = Matrix(select(start == 0, sums.address, spare.address))
            _sum_group(job, worker, piece, reach, start, into)
            with when(_stopped(job)):
                leave()
            with when(start > 0):
                _finish(piece, Part.ACCUMULATE, reach, spare, sums)
        with when(~plan.in_c & ~plan.finishes_bands):
            _finish(piece, Part.FINISH, reach, sums, piece.c)


@subroutine
def _sum_group(
    job: Job, worker: Worker, piece: Product, reach: Int, start: Int, sums: Matrix
) -> None:
    """Set `sums` to the sum over the group of k that begins at `start`.

    These are BLIS's three outer loops, with A and B in each other's places since C is row-major.
    The two around the tile are in `strips`.
    """
    plan, kernels, m, n = job.plan, piece.kernels, piece.m, piece.n
    stop = minimum(start + GROUP, piece.k)
    with when(plan.path == Path.DOTS):
        _multiply_dots(piece, worker, start, stop - start, sums)
        _checkpoint(job, worker, kernels.cycles(m, 1, stop - start))
        leave()

    in_one_band = ~plan.in_c & ~plan.keeps_sums
    for p, depth in _blocks_of_k(plan, piece, start, stop, sums):  # kc steps: A's block is in L3
        items = kernels.items(depth)
        for j in loop(0, minimum(n, reach + m - 1), plan.nc):  # nc columns: B's block is in L2
            columns = minimum(plan.nc, n - j)
            sweep = _start_sweep(piece, plan, worker, piece.b.corner(p, j), depth, columns)
            for i in loop(0, m, plan.band):  # some strips of mr rows, each in L1 in its turn
                rows, a = minimum(plan.band, m - i), piece.a.corner(i, p)
                _read_a(sweep, a, plan.mr)
                with when(plan.packs_a):
                    item = kernels.item_size
                    packed = worker.packed_a + select(plan.nb > plan.nc, i * items * item, 0)
                    with when(j == 0):  # on first use, so that it is still in cache for that use
                        call_through(kernels.code(Part.PACK_A), a.transposed(), depth, rows, packed)
                    step = plan.mr * item
                    sweep.update(a=packed, a_row=item, a_step=step, a_strip=items * step)
                band_sums = sums.corner(select(in_one_band, 0, i), select(in_one_band, 0, j))
                sweep.update(c=band_sums.data, c_row=sums.row, reach=reach + i - j, adds=p > start)
                _multiply_slices(piece, plan, sweep, rows, items)
                with when(plan.finishes_bands & (p + depth == stop)):
                    band = piece.copy()
                    band.update(m=rows, n=columns, d=piece.d.corner(i, j))
                    _finish(band, Part.FINISH, sweep.reach, band_sums, piece.c.corner(i, j))
                _checkpoint(job, worker, kernels.cycles(rows, columns, depth))
                with when(_stopped(job)):
                    leave()


def _blocks_of_k(
    plan: Plan, piece: Product, start: Int, stop: Int, sums: Matrix
) -> Iterator[tuple[Int, Int]]:
    """Where each starts, and its depth. Blocks of booleans start small, and end if all are true."""
    p = Variable(start)
    with repeat(lambda: p < maximum(stop, 1)):
        # Each block is one more pass over C, so they grow faster for a thick one.
        grown = maximum(FIRST_LOOK, (p - start) * (1 + minimum(piece.m, piece.n) // 8))
        most = select(plan.stops_early, minimum(plan.kc, grown), plan.kc)
        yield p.get(), minimum(most, stop - p)
        p.set(p + most)
        with when(plan.stops_early & (p < stop)):
            p.set(select(_all_true(sums, piece.m, piece.n), stop, p))


@subroutine
def _all_true(sums: Matrix, m: Int, n: Int) -> Flag:
    for i in loop(m):
        for j, count in vector_steps(n, 16):
            with when(any_lane((sums.element(i, 0) + j).load(count) == 0)):
                leave(False)
    return as_value(True)


def _start_sweep(
    piece: Product, plan: Plan, worker: Worker, b: Matrix, depth: Int, columns: Int
) -> Sweep:
    """A sweep over this block of B, which is packed if the plan says so."""
    kernels = piece.kernels
    sweep = Sweep.local(
        columns=columns,
        carry=worker.carry,
        ahead=plan.ahead,
        b_padded=plan.packs_b | kernels.b_packed,
    )
    sweep.update(b=b.data, b_step=b.row * kernels.steps, b_panel=kernels.nr * b.column)
    with when(plan.packs_b):
        # The matrices of a stack often share B, and then this thread has just packed it.
        size, step = depth << 32 | columns, kernels.nr * kernels.item_size
        with when((worker.b_held != b.data) | (worker.b_held_size != size)):
            call_through(kernels.code(Part.PACK_B), b, depth, columns, worker.packed_b)
            worker.update(b_held=b.data, b_held_size=size)
        sweep.update(b=worker.packed_b, b_step=step, b_panel=kernels.items(depth) * step)
    return sweep


def _read_a(sweep: Sweep, a: Matrix, mr: Int) -> None:
    sweep.update(a=a.data, a_row=a.row, a_step=a.column, a_strip=mr * a.row)


def _multiply_slices(piece: Product, plan: Plan, block: Sweep, rows: Int, items: Int) -> None:
    """A slice is a run, unless B is streamed: then a run's chains pause while B is read by rows."""
    for q in loop(0, maximum(items, 1), plan.slice):
        sweep, end = block.copy(), q + plan.slice
        sweep.update(
            depth=minimum(plan.slice, items - q),
            a=block.a + q * block.a_step,
            b=block.b + q * block.b_step,
            adds=block.adds | (q >= RUN),
            resumes=q % RUN != 0,
            suspends=(end % RUN != 0) & (end < items),
        )
        _multiply_band(piece, plan, sweep, rows)


def _multiply_band(piece: Product, plan: Plan, sweep: Sweep, rows: Int) -> None:
    """Whole strips, and then a thinner one. Each call leaves `sweep` at the next strip."""
    whole, left_over = rows // plan.mr, rows % plan.mr
    with when(whole > 0):
        call_through(piece.kernels.strips(plan.mr), sweep, whole)
    with when(left_over > 0):
        call_through(piece.kernels.strips(left_over), sweep, 1)


@subroutine
def _finish(piece: Product, part: Int, reach: Int, sums: Matrix, c: Matrix) -> None:
    block = Block.local(
        rows=piece.m,
        columns=piece.n,
        reach=reach,
        sums=sums,
        c=c,
        d=piece.d,
        parameters=piece.parameters,
    )
    call_through(piece.kernels.code(part), block)


def add_partial_sums(job: Job) -> None:
    """After threads have split k: add the groups in order, and finish."""
    product, total = job.product, job.partial(0)
    reach = select(job.plan.triangle, 1, _EVERY_COLUMN)
    for group in loop(1, job.plan.k_blocks):
        _finish(product, Part.ACCUMULATE, reach, job.partial(group), total)
    _finish(product, Part.FINISH, reach, total, product.c)


@subroutine
def mirror_task(job: Job, worker: Worker, task: Int) -> None:
    product = job.product
    call_through(product.kernels.code(Part.MIRROR), product.c, product.n, task * MIRROR_BAND)
    _checkpoint(job, worker, MIRROR_BAND * product.n)


def _stopped(job: Job) -> Value:
    return atomics.read(job.field("stop")) != 0


def _checkpoint(job: Job, worker: Worker, cycles: Int) -> None:
    worker.until_poll -= cycles
    with when(worker.until_poll < 0):
        worker.update(until_poll=CYCLES_A_POLL)
        call_through(job.poll, job)
