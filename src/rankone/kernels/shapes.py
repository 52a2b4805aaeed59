"""Which tiny shapes have a kernel of their own, and which have earned one."""

from rankone.codegen import (
    ADDRESS,
    I64,
    NULL,
    U64,
    Cursor,
    Int,
    Pointer,
    Struct,
    Value,
    Variable,
    atomics,
    constant,
    loop,
    repeat,
    when,
)

SLOTS = 256
# A shape gets its own kernel once the general one has spent this long on it, by our estimate.
# That is about what the compile takes, so a program never loses more than it had already spent.
CYCLES_TO_EARN = 20_000_000
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 / φ, which spreads near keys far apart


class Shape(Struct):
    """All that a stack kernel takes as constant."""

    table: Int
    m: Int
    n: Int
    k: Int
    a_row: Int
    a_column: Int
    a_next: Int
    b_row: Int
    b_column: Int
    b_next: Int
    c_row: Int
    c_column: Int
    c_next: Int

    def words(self) -> list[Value]:
        return [self.address.of(I64)[index] for index in range(self.size // 8)]

    def slot(self) -> Int:
        mixed = constant(0, I64)
        for word in self.words():
            mixed = mixed * 31 + word
        return ((mixed * _GOLDEN).to(U64) // (2**64 // SLOTS)).to(I64)


class Specialised(Struct):
    """An entry of a slot's list. It never changes once it is linked in."""

    shape: Shape
    code: Pointer
    next: Pointer


class ShapeTable(Struct):
    lists: Pointer  # SLOTS addresses
    spent: Pointer  # SLOTS counts of cycles. Threads race on them, which can only delay a compile.
    room: Int  # how many more kernels this process may make

    def find(self, shape: Shape, slot: Int) -> Pointer:
        """The shape's code, or NULL."""
        entry, code = Cursor(Pointer(atomics.read(self.lists.of(ADDRESS) + slot))), Cursor(NULL)
        with repeat(lambda: entry != NULL):
            candidate, same = Specialised(entry), Variable(True)
            for index in loop(Shape.size // 8):
                same.set(same & (candidate.address.of(I64)[index] == shape.address.of(I64)[index]))
            with when(same):
                code.set(candidate.code)
            entry.set(candidate.next)
        return code
