"""What is decided for one product, in native code, before any of it is computed."""

from rankone.codegen.memory import CACHE_LINE, Pointer
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.values import Int, Operand, as_value, select
from rankone.kernels.product import Product


class Steps(Struct):
    next: Int
    row: Int
    column: Int


class Shape(Struct):
    """All that a kernel for one very shape takes as constant: its table and its `Geometry`."""

    table: Int
    m: Int
    n: Int
    k: Int
    a: Steps
    b: Steps
    c: Steps
    rows: Steps
    columns: Steps


class Plan(Struct):
    only_plan: Flag  # for `explain`: the product is planned, but not computed
    along_k: Flag  # the second summation order applies
    transposed: Flag
    cycles: Int

    path: Int
    needs: Int  # a bit for each Part that will be called
    in_c: Flag  # the sums can go straight into C
    packs_a: Flag
    packs_b: Flag
    mr: Int  # the tile, and so the steps in which C is cut
    nr: Int
    variant: Int  # of the path's own part, if it has to remember one
    shape: Shape  # these four are for a kernel of the product's very shape
    shape_slot: Int
    wants_kernel: Flag
    own_kernel: Pointer

    # A task is an mc x nb block of C, for `chunk` members of the last batch axis.
    threads: Int
    tasks: Int
    mc: Int
    nb: Int
    chunk: Int
    row_blocks: Int
    column_blocks: Int
    k_blocks: Int  # over one only if each task takes one group of k

    kc: Int  # steps of k packed at once: whole runs
    nc: Int  # columns of B in the L2 cache at once
    band: Int  # rows that are packed, multiplied and finished together

    # Each thread's scratch space: its size, and where each buffer starts.
    scratch: Int
    packed_a: Int
    packed_b: Int
    carry: Int
    sums: Int  # of a band, or of the block if they must last through several kc
    totals: Int  # of the block, while the groups of k are added up
    sums_row: Int  # the stride of those two

    def as_one_task(self, product: Product) -> None:
        members = select(product.axes > 0, product.last_axis.length, 1)
        self.update(threads=1, tasks=1, row_blocks=1, column_blocks=1, k_blocks=1)
        self.update(mc=product.m, nb=product.n, chunk=members, scratch=0)

    def reserve(self, needed: Operand, size: Operand) -> Int:
        """Add a buffer of this size to the scratch space, and say where it starts."""
        start = self.scratch
        self.scratch = start + select(as_value(needed), whole_lines(as_value(size)), 0)
        return start


def whole_lines(size: Int) -> Int:
    return (size + CACHE_LINE - 1) & -CACHE_LINE
