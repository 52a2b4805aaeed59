"""A path is one way to compute a product. This is what each must say, and what they all share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from rankone.codegen.control import loop, otherwise, subroutine, when
from rankone.codegen.memory import CACHE_LINE, NULL, Pointer
from rankone.codegen.values import Int, Operand, Value, minimum, select
from rankone.kernels.matrix import Matrix
from rankone.kernels.numbers.arithmetic import GROUP
from rankone.kernels.plan.plan import Plan, whole_lines
from rankone.kernels.product import Product
from rankone.kernels.recipe import ACCUMULATE, Part
from rankone.kernels.worker import Worker

_MOST_AREA = 1 << 22  # elements in a block of C, so that Ctrl-C is seen soon in a shallow product


class Path:
    """Its methods write code, and are called in the order in which they stand here."""

    name: ClassVar[str]
    summary: ClassVar[str]
    parts: ClassVar[tuple[Part, ...]] = ()  # its own; see also recipe.SHARED_PARTS
    lanewise: ClassVar[bool] = False  # it reads operands where they lie, a step at a time

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        """It takes a product that no path before it has if all of these hold, tried in turn."""
        raise NotImplementedError

    def configure(self, product: Product, plan: Plan) -> None:
        """Set the plan's `mr` and `nr`, correct its packing, and add to its `needs`."""
        raise NotImplementedError

    def largest_block(self, product: Product, plan: Plan) -> tuple[Int, Int]:
        """The most rows and columns of C in a task, memory aside."""
        rows = minimum(product.m, _MOST_AREA // minimum(product.n, _MOST_AREA // 64))
        return rows, _MOST_AREA // rows

    def size_blocks(self, product: Product, plan: Plan) -> None:
        """Given `mc` and `nb`, set `kc`, `nc` and `band`, and reserve its own buffers."""
        plan.update(kc=GROUP, nc=plan.nb, band=plan.mc)

    def keeps_block(self, product: Product, plan: Plan) -> Value:
        """Whether a whole block's sums must be in memory at once, rather than a band's."""
        return product.k > plan.kc

    def reserve_sums(self, product: Product, plan: Plan) -> None:
        whole, groups = self.keeps_block(product, plan), product.k > GROUP
        # The odd line keeps rows out of each other's cache sets.
        width = select(whole | groups, plan.nb, plan.nc) * product.kernels.sum_size
        row = plan.sums_row = whole_lines(width) | CACHE_LINE
        plan.sums = plan.reserve(~plan.in_c | groups, select(whole, plan.mc, plan.band) * row)
        plan.totals = plan.reserve(~plan.in_c & self.keeps_totals(product), plan.mc * row)

    def keeps_totals(self, product: Product) -> Value:
        return product.k > GROUP

    def run(self, whole: Product, i: Int, j: Int, count: Int, plan: Plan, worker: Worker) -> None:
        """One task: the block of C at (i, j), for `count` members from where `whole` is.

        It may change `whole`.
        """
        with when(plan.tasks > 1):
            whole.crop(i, j, plan.mc, plan.nb)
        for member in loop(count):
            with when(member > 0):
                whole.move(whole.last_axis, 1)
            self.add_groups(whole, plan, worker)

    def add_groups(self, piece: Product, plan: Plan, worker: Worker) -> None:
        """A later group of k is a product whose epilogue adds its sums to those before."""
        multiply = subroutine(self.multiply)
        with when(piece.k <= GROUP):
            multiply(piece, plan, worker)
        with otherwise():
            totals = unfinished(piece, plan, worker.memory + plan.totals)
            for start in loop(0, piece.k, GROUP):
                multiply(totals.stretch(start, GROUP), plan, worker)
                totals.finish = ACCUMULATE.code(piece.kernels)
                worker.spend(0)
            piece.finish_from(totals.c)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        """Compute one block of one member, whose k is within a group, and finish it."""
        raise NotImplementedError


def unfinished(piece: Product, plan: Plan, buffer: Pointer) -> Product:
    """The same piece with no epilogue. If it had one, its sums now go into this buffer."""
    new = piece.copy()
    with when(piece.finish != NULL):
        new.sum_into(buffer, plan.sums_row)
    return new


@contextmanager
def band_of_sums(
    piece: Product, plan: Plan, worker: Worker, i: Operand, j: Operand, last: Operand = True
) -> Iterator[Matrix]:
    """Where the sums of the band at (i, j) go. After the `last` steps of k, they are finished."""
    sums, whole = piece.c.corner(i, j), piece.k > plan.kc
    with when(piece.finish != NULL):
        sums.update(
            data=worker.memory + plan.sums, row=plan.sums_row, column=piece.kernels.sum_size
        )
        sums.data = sums.element(select(whole, i, 0), select(whole, j, 0))
    yield sums
    with when((piece.finish != NULL) & last):
        piece.block(i, j, plan.band, plan.nc).finish_from(sums)
    worker.spend(piece.kernels.cycles(plan.band, plan.nc, minimum(plan.kc, piece.k)))


def bands(piece: Product, plan: Plan, worker: Worker) -> Iterator[Product]:
    """Each band in turn, as a piece whose C is where its sums go. Afterwards it is finished."""
    for j in loop(0, piece.n, plan.nc):
        for i in loop(0, piece.m, plan.band):
            with band_of_sums(piece, plan, worker, i, j) as sums:
                band = piece.block(i, j, plan.band, plan.nc)
                band.out.c = sums
                yield band
