"""Getting a plan's kernels, and the general kernel that stands in until they earn a compile."""

from rankone.codegen import atomics
from rankone.codegen.control import call_through, leave, loop, subroutine, when
from rankone.codegen.machine import FloatMode
from rankone.codegen.sharing import Shared
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import I64
from rankone.codegen.values import Int, Operand, Value, Variable, as_value, minimum
from rankone.kernels import catalogue
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import GENERAL
from rankone.runtime.bridge import Callback, Deferred, fail_if

_GENERAL_CALL, _GENERAL_TERM = 500, 4  # cycles of the general kernel, whose terms form one chain
_GENERAL_STORE = 4  # what finishing an element costs, in terms


class Patience(Struct):
    cycles: Int  # that the general kernel may spend before a faster one is compiled


# A third of what a compile takes, since a program that has got this far will probably go on.
limit = Shared(Patience)
limit.python.cycles = 50_000_000


_compile_parts, _load_stored_parts, _compile_own_kernel = map(
    Callback, (catalogue.compile_parts, catalogue.load_stored_parts, catalogue.compile_own_kernel)
)


def get_own_kernel(plan: Plan) -> None:
    with when(plan.wants_kernel):
        code = _compile_own_kernel(plan.shape.address.number, plan.shape_slot)
        fail_if(code)
        plan.field("own_kernel").of(I64).store(code)


def has_parts(product: Product, needs: Int, insists: Operand = False) -> Value:
    """Whether the table has these parts now. Leaves the function if getting them fails."""
    found = Variable(_missing(product, needs) == 0)
    with when(~found):
        fail_if(_obtain_parts(product, needs, insists))
        found.set(_missing(product, needs) == 0)
    return found


def _missing(product: Product, needs: Int) -> Int:
    return needs & ~atomics.read(product.kernels.field("ready"))


def _general_cycles(product: Product) -> Int:
    counts = product.batch_size() * product.m * product.n, product.k + _GENERAL_STORE
    elements, terms = (minimum(count, 1 << 30) for count in counts)  # so as not to overflow
    return _GENERAL_CALL + _GENERAL_TERM * elements * terms


@subroutine
def _obtain_parts(product: Product, needs: Int, insists: Flag) -> Int:
    """Load the parts if they are on disk, and compile them if they have earned it."""
    kernels, table = product.kernels, product.table.number
    earned = kernels.spent + _general_cycles(product) >= limit.native.cycles
    with when(earned | insists | kernels.b_packed):  # the general kernel can't read panels
        kernels.update(spent=0)
        leave(_compile_parts(table, needs))
    with when(_missing(product, needs) & kernels.absent == 0):
        leave(_load_stored_parts(table, needs))
    return as_value(0)


@Deferred
def stand_in(product: Product, plan: Plan) -> Int:
    """Compute the product on the general kernel. It ends too soon to need a look for Ctrl-C."""
    kernels = product.kernels
    with when(_missing(product, GENERAL.bit()) != 0):
        fail_if(_compile_parts(product.table.number, GENERAL.bit()))
    kernels.spent += _general_cycles(product)
    mode = FloatMode()
    for index in loop(product.batch_size()):
        one = product.member(index, product.axes)
        sizes = one.m, one.n, one.k, plan.along_k.to(I64)
        call_through(GENERAL.code(kernels), one.a, one.b, one.out, *sizes)
    return mode.restore()
