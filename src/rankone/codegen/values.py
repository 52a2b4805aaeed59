"""Numbers and vectors in generated code. An operator on them emits an instruction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Self, TypeAlias, Union

from rankone.codegen.module import assign, body, current_target, emit, observe, reserve
from rankone.codegen.types import BOOL, F64, I32, I64, Type

Operand: TypeAlias = Union["Value", float]
Operator: TypeAlias = Callable[["Value", Operand], "Value"]


def _operator(signed: str, unsigned: str = "", real: str = "", flip: bool = False) -> Operator:
    def apply(self: "Value", other: Operand) -> "Value":
        x, y = unify(other, self) if flip else unify(self, other)
        name = {"int": signed, "float": real}.get(x.type.kind, unsigned or signed)
        if not name:
            raise TypeError(f"this operator doesn't apply to {x.type.ir}")
        if name == "fmul":
            observe("multiply_add", x.type)
        result = BOOL.vector(x.type.lanes) if "cmp" in name else x.type
        return Value(result, assign(f"{name} {x.typed}, {y.name}"))

    return apply


class Value:
    """A number, or a vector of them, that exists when the generated code runs."""

    def __init__(self, type: Type, name: str) -> None:
        self.type = type
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @property
    def typed(self) -> str:
        return f"{self.type.ir} {self.name}"

    __add__ = __radd__ = _operator("add", real="fadd")
    __mul__ = __rmul__ = _operator("mul", real="fmul")
    __sub__, __rsub__ = (_operator("sub", real="fsub", flip=flip) for flip in (False, True))
    __truediv__, __rtruediv__ = (_operator("", real="fdiv", flip=flip) for flip in (False, True))
    # As in C, // and % round toward zero.
    __floordiv__, __rfloordiv__ = (_operator("sdiv", "udiv", flip=flip) for flip in (False, True))
    __mod__ = _operator("srem", "urem")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__, __rlshift__ = (_operator("shl", flip=flip) for flip in (False, True))
    __rshift__ = _operator("ashr", "lshr")
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    __eq__ = _operator("icmp eq", real="fcmp oeq")  # type: ignore[assignment]
    __ne__ = _operator("icmp ne", real="fcmp une")  # type: ignore[assignment]

    __iter__ = None  # or Python would step through a Pointer for ever

    def __repr__(self) -> str:
        return f"<a run-time {self.type.ir}>"

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return Value(self.type, assign(f"fneg {self.typed}")) if self.type.is_float else 0 - self

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self) if self.type.is_float else maximum(self, -self)

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time: use `when`, `select`, & or |")

    def to(self, scalar: Type) -> "Value":
        """The same numbers in another type, converted as C would."""
        old, new = self.type, scalar.vector(self.type.lanes)
        if old.is_float and not new.is_float:
            cast = "fptosi" if new.kind == "int" else "fptoui"
        elif new.is_float and not old.is_float:
            cast = "sitofp" if old.kind == "int" else "uitofp"
        elif old.bits == new.bits:
            return Value(new, self.name)
        elif old.bits > new.bits:
            cast = "fptrunc" if old.is_float else "trunc"
        else:
            cast = {"float": "fpext", "int": "sext", "uint": "zext"}[old.kind]
        return Value(new, assign(f"{cast} {self.typed} to {new.ir}"))

    def view(self, scalar: Type) -> "Value":
        """The same bits, read as lanes of another type."""
        new = scalar.vector(self.type.bits * self.type.lanes // scalar.bits)
        return Value(new, assign(f"bitcast {self.typed} to {new.ir}"))

    def lane(self, index: int) -> "Value":
        if self.type.lanes == 1:
            return self
        index = range(self.type.lanes)[index]  # LLVM would take a lane that isn't there
        return Value(self.type.scalar, assign(f"extractelement {self.typed}, i32 {index}"))

    def pick(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """A vector of the given lanes. Those of `other` are numbered after this value's."""
        chosen = list(lanes)
        sources = [self, self if other is None else other]
        if len(chosen) == 1 or self.type.lanes == 1:
            places = [divmod(index, self.type.lanes) for index in chosen]
            return gather([sources[source].lane(index) for source, index in places])
        operands = ", ".join(value.typed for value in [*sources, constant(chosen, I32)])
        return Value(self.type.vector(len(chosen)), assign(f"shufflevector {operands}"))

    def broadcast(self, lanes: int) -> "Value":
        """This scalar in every lane of a vector."""
        if lanes == self.type.lanes:
            return self
        pair = self.type.vector(2)
        first = Value(pair, assign(f"insertelement {pair.ir} poison, {self.typed}, i32 0"))
        return first.pick([0] * lanes)

    def like(self, name: str) -> Self:
        """A value of the same sort, under another IR name."""
        return type(self)(self.type, name)


Int: TypeAlias = Value


class Variable(Value):
    """A value that can be `set` again, in a loop or a branch. It lives in a register."""

    def __init__(self, initial: Operand) -> None:
        first = as_value(initial)
        super().__init__(first.type, reserve(first.type.ir))
        self.set(first)

    @property
    def name(self) -> str:
        return assign(f"load {self.type.ir}, ptr {self._name}")

    def get(self) -> Value:
        """What it holds now, whatever is set later."""
        return Value(self.type, self.name)

    def set(self, value: Operand) -> None:
        emit(f"store {as_value(value, self.type).typed}, ptr {self._name}")

    def like(self, name: str) -> Value:  # type: ignore[override]
        return Value(self.type, name)


def constant(numbers: float | Sequence[float], type: Type) -> Value:
    """One number in every lane of `type`, or a vector of several numbers."""
    lanes = list(numbers) if isinstance(numbers, Sequence) else [numbers] * type.lanes
    if len(lanes) == 1:
        return Value(type.scalar, type.literal(lanes[0]))
    scalar = type.scalar
    listed = ", ".join(f"{scalar.ir} {scalar.literal(number)}" for number in lanes)
    return Value(type.vector(len(lanes)), f"<{listed}>")


def as_value(operand: Operand, type: Type | None = None) -> Value:
    """Python numbers become constants, and scalars fill the lanes of `type`."""
    if not isinstance(operand, Value):
        natural = BOOL if isinstance(operand, bool) else I64 if isinstance(operand, int) else F64
        return constant(operand, type or natural)
    if type is None or operand.type.ir == type.ir:
        return operand
    if operand.type == type.scalar:
        return operand.broadcast(type.lanes)
    raise TypeError(f"expected {type.ir}, got {operand.type.ir}")


def unify(*operands: Operand) -> list[Value]:
    """The operands in one type: that of the widest that isn't a Python number."""
    types = [operand.type for operand in operands if isinstance(operand, Value)]
    widest = max(types, key=lambda type: type.lanes) if types else as_value(operands[0]).type
    return [as_value(operand, widest) for operand in operands]


def gather(scalars: Sequence[Value]) -> Value:
    """A vector made of these scalars."""
    if len(scalars) == 1:
        return scalars[0]
    type, name = scalars[0].type.vector(len(scalars)), "poison"
    for index, scalar in enumerate(scalars):
        name = assign(f"insertelement {type.ir} {name}, {scalar.typed}, i32 {index}")
    return Value(type, name)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    x, y = unify(if_true, if_false)
    return x.like(assign(f"select {condition.typed}, {x.typed}, {y.typed}"))


def call(callee: str | Value, returns: Type | None, *arguments: Operand) -> Value:
    """Call a function by its symbol or through a pointer. Python integers go as 64 bits."""
    values = [as_value(argument) for argument in arguments]
    result = returns.ir if returns else "void"
    if isinstance(callee, str) and callee not in body().module.symbols.values():
        types = ", ".join(value.type.ir for value in values)
        body().module.declarations[callee] = f"declare {result} @{callee}({types})"
    name = f"@{callee}" if isinstance(callee, str) else callee.name
    instruction = f"call {result} {name}({', '.join(value.typed for value in values)})"
    if returns:
        return Value(returns, assign(instruction))
    emit(instruction)
    return Value(I64, "poison")


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result have one type."""
    values = unify(*operands)
    return call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """a·b + c. Floats round once where the target has an FMA instruction."""
    x, y, z = unify(a, b, c)
    if not (z.type.is_float and current_target().fma):
        return x * y + z
    observe("multiply_add", z.type)
    return intrinsic("fma", x, y, z)


def minimum(*operands: Operand) -> Value:
    """The least. A NaN is kept only if it comes last."""
    return reduce(lambda x, y: select(x < y, x, y), unify(*operands))


def maximum(*operands: Operand) -> Value:
    """The greatest. A NaN is kept only if it comes last."""
    return reduce(lambda x, y: select(x > y, x, y), unify(*operands))


def ceil_div(x: Operand, y: Operand) -> Value:
    """x / y rounded up, for x ≥ 0 and y > 0."""
    top, bottom = unify(x, y)
    unsigned = replace(top.type, kind="uint")
    return ((top + bottom - 1).to(unsigned) // bottom.to(unsigned)).to(top.type)


def round_up(x: Operand, multiple: Operand) -> Value:
    return ceil_div(x, multiple) * multiple


def bit_length(x: Value) -> Value:
    return x.type.bits - call(f"llvm.ctlz.{x.type.suffix}", x.type, x, False)


def any_lane(mask: Value) -> Value:
    return mask.view(Type("uint", mask.type.lanes)) != 0
