"""What the planner decides for one product. `paths` and `blocks` decide it, in native code."""

from enum import IntEnum

from rankone.codegen import Flag, Int, Pointer, Struct, Value, select
from rankone.kernels.arithmetic import GROUP
from rankone.kernels.product import Part, Product
from rankone.kernels.shapes import Shape
from rankone.kernels.strips import Lookahead

FIRST_LOOK = 64  # steps of k; by then a boolean product of coin flips is all true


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
    nb: Int  # columns of C in a task
    nc: Int  # columns of B in the L2 cache at once
    band: Int  # rows packed, multiplied and finished together
    slice: Int  # items of a run that go through a whole row of tiles before the next ones
    kc: Int  # steps of k packed at once: whole runs
    ahead: Lookahead
    chunk: Int
    row_blocks: Int
    column_blocks: Int
    k_blocks: Int  # over one only if threads take groups of k
    tasks: Int
    packed_a: Int
    packed_b: Int
    carry: Int
    sums: Int
    spare_sums: Int
    sums_row: Int
    stack_code: Pointer
    shape: Shape
    shape_slot: Int  # or -1 if the shape can't be specialised
    general_cycles: Int  # what going without its own kernel costs
    packs_a: Flag
    packs_b: Flag
    in_c: Flag  # C is its own scratch block
    keeps_sums: Flag  # the scratch block is all of mc x nb, not one band of nc
    finishes_bands: Flag  # the epilogue takes each band while it is in cache
    triangle: Flag
    stops_early: Flag  # once a block of booleans is all true
    transposed: Flag


def parts_needed(product: Product, plan: Plan) -> Int:
    """A bit for each Part that the plan calls."""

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
