"""A recipe says what one kind of product is, and a part is one of the kernels made from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

from rankone.codegen.caches import Caches, host_caches
from rankone.codegen.memory import Pointer
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.targets import Target
from rankone.codegen.types import ADDRESS, I64
from rankone.codegen.values import Int, Operand, as_value, bit_length, minimum, select
from rankone.kernels.epilogues.epilogue import Accumulate, Epilogue
from rankone.kernels.micro.finish import finish_function
from rankone.kernels.micro.general import general_function
from rankone.kernels.micro.magnitude import magnitude_function
from rankone.kernels.micro.packing import pack_function
from rankone.kernels.micro.strips import strips_function
from rankone.kernels.micro.tile import MOST_ROWS, Tile, main_tile, rows_that_fit
from rankone.kernels.numbers.arithmetic import Arithmetic
from rankone.kernels.numbers.elements import BOOLEAN, Element
from rankone.kernels.numbers.formats import Format

# A function that writes a kernel, followed by the descriptors that it takes.
Blueprint: TypeAlias = tuple[Any, ...]

# For estimates only. A core moves about this many bytes a cycle in L3, and twice that in L2.
_BYTES_A_CYCLE = 16
_CYCLES_A_PRODUCT = 40  # calls and set-up, whatever the size
_LONGEST_ESTIMATED_K = 1 << 24  # keeps the estimate from overflowing; it is "long" by then


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the kernels of one kind of product."""

    target: Target
    a: Element
    b: Element
    arithmetics: tuple[Arithmetic, ...]  # the first serves all values, the rest ever smaller ones
    epilogue: Epilogue
    b_stored: Format | None = None  # if the tile is to convert B from this format as it reads
    b_packed: bool = False  # B comes in panels, as `rankone.pack` leaves it
    invariant: bool = False  # as if under `rankone.batch_invariant`
    caches: Caches = field(default_factory=host_caches)

    @property
    def arithmetic(self) -> Arithmetic:
        return self.arithmetics[0]

    @property
    def total(self) -> Element:
        return self.arithmetic.total

    @property
    def b_format(self) -> Format:
        return self.b_stored or self.arithmetic.b_format

    @property
    def tile(self) -> Tile:
        return main_tile(self.arithmetic, self.target)

    @property
    def dots_format(self) -> Format:
        """Dots read A again and again, so it is converted first. Booleans seldom get far in it."""
        return Format(self.a) if self.total == BOOLEAN else self.arithmetic.lanewise.a_format


class Kernels(Struct):
    """A recipe as generated code sees it: a table of its parts and dimensions. Sizes are bytes."""

    parts: Annotated[Pointer, ADDRESS]
    ready: Int  # a bit for each part that is loaded
    absent: Int  # a bit for each part that the disk cache was found to lack
    spent: Int  # cycles in the general kernel since the last compile
    swapped: Pointer  # the Kernels of the transposed product, if there is one
    narrower: Pointer  # faster Kernels for integers of fewer bits, if there are any
    converting: Pointer  # Kernels that convert B without packing it, if it needs converting
    operand_bits: Int
    product_bits: Int
    mr: Int
    nr: Int
    lanes: Int
    heights: Annotated[Pointer, I64]  # of a tile that spans C, by its vectors up to nr / lanes + 1
    dot_rows: Int
    dot_columns: Int
    steps: Int
    log_speed: Int  # of multiply-adds a cycle
    a_size: Int
    b_size: Int
    c_size: Int
    a_item_size: Int
    item_size: Int
    chain_size: Int  # of one element's accumulators
    sum_size: Int
    l1: Int
    l2: Int
    l3: Int
    a_in_place: Flag  # the tile can read A's dtype
    b_in_place: Flag
    dots_in_place: Flag
    b_packed: Flag
    invariant: Flag
    located: Flag
    sums_in_c: Flag  # C's elements are the totals themselves
    saturates: Flag  # a total is a byte, which stays true once it is
    wide: Flag  # vectors are whole cache lines, on cores that can follow many more streams
    mirrors: Flag  # A and B have one dtype, so the sums of a @ a.T are symmetric

    def whole_vectors(self, columns: Int) -> Int:
        """Rounded up, as a tile computes them."""
        return (columns + self.lanes - 1) & -self.lanes

    def items(self, depth: Int) -> Int:
        """How many items hold `depth` steps of k."""
        return (depth + self.steps - 1) >> (bit_length(self.steps) - 1)

    def cycles(self, m: Operand, n: Operand, k: Operand) -> Int:
        """Roughly what one core needs for an m x k by k x n product."""
        k = minimum(k, _LONGEST_ESTIMATED_K)
        traffic = m * k * self.a_size + k * n * self.b_size + m * n * self.c_size
        moving = select(traffic <= self.l2, traffic // 2, traffic) // _BYTES_A_CYCLE
        return (k * m * n >> self.log_speed) + moving + _CYCLES_A_PRODUCT


class Part:
    """A kernel that is compiled for each recipe that needs it, in one or more variants.

    `blueprint(recipe, variant)` says how, or gives None for a variant that the recipe never uses.
    """

    first: int  # its place in a table, which the catalogue gives it

    def __init__(
        self, blueprint: Callable[[Recipe, int], Blueprint | None], variants: int = 1
    ) -> None:
        self.blueprint, self.variants = blueprint, variants

    def bit(self, needed: Operand = True, variant: Operand = 0) -> Int:
        return select(as_value(needed), 1 << as_value(self.first + variant), 0)

    def code(self, kernels: Kernels, variant: Operand = 0) -> Pointer:
        return Pointer(kernels.parts[self.first + variant])


def _strips(recipe: Recipe, variant: int) -> Blueprint | None:
    fits = variant < rows_that_fit(recipe.arithmetic, recipe.target, 1)
    return (strips_function, recipe.arithmetic, recipe.b_format, variant + 1) if fits else None


def _magnitude(recipe: Recipe, variant: int) -> Blueprint | None:
    source = (recipe.a, recipe.b)[variant]
    return (magnitude_function, source, recipe.total) if recipe.arithmetics[1:] else None


# The parts that several paths use. A path's own are in its file.
STRIPS = Part(_strips, MOST_ROWS)  # by height, less one
PACK_A = Part(lambda r, _: (pack_function, r.arithmetic.a_format, r.a, r.tile.rows))
PACK_B = Part(lambda r, _: (pack_function, r.b_format, r.b, r.tile.columns))
FINISH = Part(lambda r, _: (finish_function, r.epilogue, r.total))
ACCUMULATE = Part(lambda r, _: (finish_function, Accumulate(r.total, r.arithmetic), r.total))
MAGNITUDE = Part(_magnitude, 2)  # of A, and of B
GENERAL = Part(lambda r, _: (general_function, r.arithmetic.lanewise, r.a, r.b, r.epilogue))
SHARED_PARTS = (STRIPS, PACK_A, PACK_B, FINISH, ACCUMULATE, MAGNITUDE, GENERAL)
