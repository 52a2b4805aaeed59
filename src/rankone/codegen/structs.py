"""C structs, declared once for generated code and for Python."""

import ctypes
from inspect import get_annotations
from typing import Annotated, Any, ClassVar, Self, TypeAlias, get_args, get_origin

from rankone.codegen.memory import Pointer, stack
from rankone.codegen.types import ADDRESS, BOOL, I32, I64, U8, Type
from rankone.codegen.values import Operand, Value, as_value

Flag: TypeAlias = Annotated[Value, BOOL]
Int32: TypeAlias = Annotated[Value, I32]

_C_INTEGERS = {1: ctypes.c_bool, 8: ctypes.c_int8, 32: ctypes.c_int32, 64: ctypes.c_int64}


class Struct:
    """A reference to a struct whose fields are the subclass's annotations.

    Reading or assigning a field emits a load or a store. A field that is a Struct lies inline.
    `layout` is the same struct as a ctypes class.
    """

    layout: ClassVar[Any]
    size: ClassVar[int]
    _fields: ClassVar[dict[str, Any]]
    address: Pointer

    def __init_subclass__(cls) -> None:
        cls._fields = get_annotations(cls)
        if taken := cls._fields.keys() & {*dir(cls), *get_annotations(Struct)}:
            raise TypeError(f"{cls.__name__} can't have a field named {taken.pop()}")
        fields = [(name, _c_type(annotation)) for name, annotation in cls._fields.items()]
        cls.layout = type(cls.__name__, (ctypes.Structure,), {"_fields_": fields})
        cls.size = ctypes.sizeof(cls.layout)

    def __init__(self, address: Value) -> None:
        object.__setattr__(self, "address", Pointer(address))

    @classmethod
    def local(cls, **fields: "Operand | Struct") -> Self:
        """A new one on the stack. Fields that aren't given hold anything."""
        new = cls(stack(cls.size))
        new.update(**fields)
        return new

    @classmethod
    def at(cls, array: Pointer, index: Operand) -> Self:
        return cls(array + index * cls.size)

    def update(self, **fields: "Operand | Struct") -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    def assign(self, other: Self) -> None:
        self.update(**{name: getattr(other, name) for name in self._fields})

    def copy(self) -> Self:
        """A local copy, which LLVM can keep in registers."""
        new = self.local()
        new.assign(self)
        return new

    def field(self, name: str) -> Pointer:
        place: Pointer = self.address + getattr(self.layout, name).offset
        type = machine_type(self._fields[name])
        return place.of(U8 if type == BOOL else type)

    def _read(self, name: str) -> "Value | Struct":
        if name not in self._fields:
            raise AttributeError(name)
        annotation, place = self._fields[name], self.field(name)
        if _is_struct(annotation):
            return wrap(annotation, place)
        return wrap(annotation, place.load().to(machine_type(annotation)))

    def _write(self, name: str, value: Any) -> None:
        annotation, place = self._fields[name], self.field(name)
        if _is_struct(annotation):
            annotation(place).assign(value)
        else:
            place.store(as_value(value, machine_type(annotation)).to(place.element))

    # Bound this way so that type checkers still report a misspelt field.
    locals().update(__getattr__=_read, __setattr__=_write)


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def _c_type(annotation: Any) -> Any:
    if _is_struct(annotation):
        return annotation.layout
    type = machine_type(annotation)
    return ctypes.c_void_p if type == ADDRESS else _C_INTEGERS[type.bits]


def _split(annotation: Any) -> tuple[Any, Type | None]:
    return get_args(annotation)[:2] if get_origin(annotation) is Annotated else (annotation, None)


def machine_type(annotation: Any) -> Type:
    """Value is a 64-bit integer, Annotated[Value, T] a T, and all else an address."""
    kind, detail = _split(annotation)
    return (detail or I64) if kind is Value else ADDRESS


def wrap(annotation: Any, value: Value) -> "Value | Struct":
    """`value` as what its annotation names. Annotated[Pointer, T] points at elements of T."""
    kind, detail = _split(annotation)
    if kind is Pointer:
        return Pointer(value, detail or U8)
    wrapped: Value | Struct = value if kind is Value else kind(value)
    return wrapped
