"""Pointers, loads and stores. Nothing here assumes that an address is aligned."""

from typing import Self

from rankone.codegen.module import assign, body, current_target, emit, observe, reserve
from rankone.codegen.types import ADDRESS, I32, I64, U8, Type
from rankone.codegen.values import Operand, Value, Variable, as_value, call, constant, gather

CACHE_LINE = 64


class Pointer(Value):
    """The address of an `element`. Adding and indexing count in elements, by default bytes."""

    def __init__(self, address: Value, element: Type = U8) -> None:
        super().__init__(ADDRESS, address.name)
        self.element = element

    def like(self, name: str) -> Self:
        return type(self)(Value(ADDRESS, name), self.element)

    def of(self, element: Type) -> "Pointer":
        """The same address, holding another type."""
        return Pointer(self, element)

    def __add__(self, elements: Operand) -> "Pointer":
        offset = as_value(elements, I64)
        name = assign(f"getelementptr {self.element.ir}, {self.typed}, {offset.typed}")
        return Pointer(Value(ADDRESS, name), self.element)

    def __getitem__(self, index: Operand) -> Value:
        """A vector of indices gives a vector of elements."""
        if isinstance(index, Value) and index.type.lanes > 1:
            return gather([self[index.lane(lane)] for lane in range(index.type.lanes)])
        return (self + index).load()

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index).store(as_value(value, self.element))

    @property
    def number(self) -> Value:
        """The address as an integer, to compare or hash. It never becomes a pointer again."""
        return Value(I64, assign(f"ptrtoint {self.typed} to i64"))

    def load(self, lanes: int = 1) -> Value:
        """One element, or a vector of `lanes` neighbours."""
        type = self.element.vector(lanes)
        observe("load", (self, type))
        return Value(type, assign(f"load {type.ir}, {self.typed}, align 1"))

    def store(self, value: Value) -> None:
        observe("store", (self, value.type))
        emit(f"store {value.typed}, {self.typed}, align 1")

    def load_first(self, count: Value, lanes: int) -> Value:
        """`count` elements and then zeros. Memory past them is not touched."""
        type = self.element.vector(lanes)
        zeros = constant(0, type)
        if lanes == 1 or not can_mask(type):
            copy = stack(type.size).of(self.element)
            copy.store(zeros)
            call("llvm.memcpy.p0.p0.i64", None, copy, self, count * self.element.size, False)
            return copy.load(lanes)
        name = f"llvm.masked.load.{type.suffix}.p0"
        return call(name, type, self, constant(1, I32), first_lanes(count, type), zeros)

    def prefetch(self, level: int = 1) -> None:
        """Ask for this line in the L1 or L2 cache. Any address is safe."""
        read, locality, data = (constant(number, I32) for number in (0, 4 - level, 1))
        call("llvm.prefetch.p0", None, self, read, locality, data)


class Cursor(Pointer):
    """A pointer that can be moved, in a loop or a branch."""

    def __init__(self, start: Pointer) -> None:
        super().__init__(start, start.element)
        self._place = Variable(start)

    @property
    def name(self) -> str:
        return self._place.name

    def like(self, name: str) -> Pointer:  # type: ignore[override]
        return Pointer(Value(ADDRESS, name), self.element)

    def set(self, address: Value) -> None:
        self._place.set(address)

    def advance(self, elements: Operand) -> None:
        self.set(self + elements)


NULL = Pointer(constant(0, ADDRESS))


def can_mask(type: Type) -> bool:
    """Whether a load of some of these lanes is quick."""
    return type.bits >= 32 or "avx512bw" in current_target().features


def first_lanes(count: Value, type: Type) -> Value:
    """A mask of the first `count` lanes of a vector of `type`."""
    index = Type("int", type.bits)
    return constant(range(type.lanes), index) < count.to(index)


def stack(size: int) -> Pointer:
    """`size` bytes that last until the function returns. Keep it small: so are some stacks."""
    return Pointer(Value(ADDRESS, reserve(f"[{size} x i8], align 16")))


def symbol(name: str) -> Pointer:
    """The address of data that the loader knows by name."""
    body().module.declarations[name] = f"@{name} = external global i8"
    return Pointer(Value(ADDRESS, f"@{name}"))
