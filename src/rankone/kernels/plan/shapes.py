"""Which tiny shapes have a kernel of their own, and which have earned one."""

import ctypes
import operator
from functools import reduce
from typing import Annotated

from rankone.codegen import atomics
from rankone.codegen.control import repeat, when
from rankone.codegen.lifetime import immortal
from rankone.codegen.memory import NULL, Cursor, Pointer
from rankone.codegen.sharing import Shared
from rankone.codegen.structs import Struct
from rankone.codegen.types import ADDRESS, I64, U64
from rankone.codegen.values import Int, Operand, Value, Variable, as_value, maximum
from rankone.kernels.plan.plan import Plan, Shape
from rankone.kernels.product import Axis, Product

SLOTS = 256
MOST_OWN_KERNELS = 128  # loaded code is never freed, and this bounds it at a few MB
# A shape earns its kernel once other paths have spent this long on it, by our estimate. That is
# near what the compile takes, so a program never loses much more than it had already spent.
CYCLES_TO_EARN = 20_000_000
_MOST_SIDE, _MOST_DEPTH = 16, 32  # beyond these, the general tile is as fast
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 / φ, which spreads near keys far apart


class OwnKernel(Struct):
    """An entry of a slot's list. It never changes once it is linked in."""

    shape: Shape
    code: Pointer
    next: Pointer


class ShapeTable(Struct):
    lists: Annotated[Pointer, ADDRESS]
    spent: Annotated[Pointer, I64]  # threads race on these counts, which can only delay a compile
    room: Int  # how many more kernels this process may make


shape_table = Shared(ShapeTable)
lists, spent = immortal(ctypes.c_void_p * SLOTS), immortal(ctypes.c_int64 * SLOTS)
shape_table.python.__init__(ctypes.addressof(lists), ctypes.addressof(spent), MOST_OWN_KERNELS)


def is_tiny(product: Product, m: Operand) -> Value:
    small = (maximum(m, product.n) <= _MOST_SIDE) & (product.k <= _MOST_DEPTH) & (product.k > 0)
    return small & ~product.kernels.b_packed


def has_own_kernel(
    product: Product,
    plan: Plan,
    m: Operand,
    step: Axis,
    columns_step: Operand,
    cost: Int,
    spare: int = 0,
) -> Value:
    """Whether members of m rows, `step` apart, have a kernel or have just earned one.

    If they have none, going without it has this cost, in cycles. It earns nothing once the process
    has room for only `spare` more kernels.
    """
    shape, table, out = plan.shape, shape_table.native, product.out
    words = [product.table.number, as_value(m), product.n, product.k]
    onwards = step.a, step.b, step.c, step.rows, columns_step
    for matrix, onward in zip(
        (product.a, product.b, out.c, out.rows, out.columns), onwards, strict=True
    ):
        words += [as_value(onward), matrix.row, matrix.column]
    # The last six words follow from the rest in nearly every case, so they needn't be mixed in.
    mixed = reduce(
        operator.add, (word * pow(_GOLDEN, 1 + i, 2**64) for i, word in enumerate(words[:-6]))
    )
    slot, found = (mixed.to(U64) // (2**64 // SLOTS)).to(I64), Variable(False)

    entry = Cursor(Pointer(atomics.read(table.lists + slot)))
    with repeat(lambda: (entry != NULL) & ~found):
        own = OwnKernel(entry)
        theirs = own.shape.address.of(I64)
        found.set(reduce(operator.or_, (theirs[i] ^ word for i, word in enumerate(words))) == 0)
        plan.own_kernel = own.code
        entry.set(own.next)
    shape.update(m=m)
    with when(~found):
        spent = table.spent[slot] + cost
        with when(~plan.only_plan):
            table.spent[slot] = spent
        with when((spent >= CYCLES_TO_EARN) & (table.room > spare)):
            for index, word in enumerate(words):
                shape.address.of(I64)[index] = word
            plan.update(wants_kernel=True, shape_slot=slot)
    return found | plan.wants_kernel
