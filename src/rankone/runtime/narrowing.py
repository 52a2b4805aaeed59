"""Looks at integer operands' values, to use the fastest kernels that are exact for them."""

from rankone.codegen.control import call_through, leave, loop, repeat, when
from rankone.codegen.memory import NULL
from rankone.codegen.types import I64
from rankone.codegen.values import Int, Value, Variable, bit_length, constant, minimum
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import MAGNITUDE, Kernels
from rankone.runtime.bridge import FAILED, Deferred
from rankone.runtime.signals import interrupted

_LEAST_SIDE = 8  # in a thinner product, reading the operands twice costs more than it wins
_LEAST_CYCLES = 4000  # about four times what scanning and packing cost at any size
_PIECE = 4096  # a square of this side is read in some 20 ms, and then Ctrl-C is looked for


def is_worth_narrowing(product: Product, plan: Plan) -> Value:
    thick = minimum(product.m, product.n, product.k) >= _LEAST_SIDE
    return (product.kernels.narrower != NULL) & thick & (plan.cycles >= _LEAST_CYCLES)


@Deferred
def narrow(product: Product) -> Int:
    """Change the product's table if its values allow. Returns 0 or FAILED."""
    a_bits, b_bits = _operand_bits(product)
    with repeat(lambda: product.kernels.narrower != NULL):
        narrower = Kernels(product.kernels.narrower)
        too_wide = (a_bits > narrower.operand_bits) | (b_bits > narrower.operand_bits)
        with when(too_wide | (a_bits + b_bits > narrower.product_bits)):
            leave(0)
        product.table = narrower.address
    return constant(0, I64)


def _operand_bits(product: Product) -> tuple[Int, Int]:
    """Leaves the function as soon as a value is too wide for any narrower kernel."""
    kernels = product.kernels
    most_bits = Kernels(kernels.narrower).operand_bits
    seen_a, seen_b, since_poll = Variable(0), Variable(0), Variable(0)
    for index in loop(product.batch_size()):
        item = product.member(index, product.axes)
        for seen, variant, matrix, rows, columns in (
            (seen_a, 0, item.a, item.m, item.k),
            (seen_b, 1, item.b, item.k, item.n),
        ):
            for i in loop(0, rows, _PIECE):
                for j in loop(0, columns, _PIECE):
                    height, width = minimum(_PIECE, rows - i), minimum(_PIECE, columns - j)
                    piece = (matrix.corner(i, j), height, width, most_bits)
                    seen.set(
                        seen | call_through(MAGNITUDE.code(kernels, variant), *piece, returns=I64)
                    )
                    with when(seen >> most_bits != 0):
                        leave(0)
                    since_poll.set(since_poll + height * width)
                    with when(since_poll > _PIECE * _PIECE):
                        since_poll.set(0)
                        with when(interrupted()):
                            leave(FAILED)
    return bit_length(seen_a), bit_length(seen_b)
