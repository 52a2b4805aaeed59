"""Panel formats: how an operand lies in memory when a tile reads it."""

from dataclasses import dataclass
from typing import ClassVar

from rankone.codegen.values import Value
from rankone.kernels.numbers.elements import Element, convert


@dataclass(frozen=True)
class Format:
    """A panel holds items, one for each lane of a tile. Here an item is one converted element.

    Other formats put several steps of k in an item, or change the values as they admit them.
    """

    item: Element

    steps: ClassVar[int] = 1

    def admit(self, elements: Value, source: Element) -> Value:
        """Array elements as items, or as the fields of which `steps` make one item."""
        return convert(elements, source, self.item)

    def holds(self, source: Element) -> bool:
        """Whether an array of `source` is in this format already, and can be read in place."""
        return type(self) is Format and source.holds_same_bits(self.item)


@dataclass(frozen=True)
class Fields(Format):
    """As many small integers as fit in an item."""

    field: Element

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.item.size // self.field.size

    def admit(self, elements: Value, source: Element) -> Value:
        return convert(elements, source, self.field)


class Truths(Format):
    """Booleans as 0 and 1. An array may use any byte but 0 for true, so none is read in place."""


class TruthBits(Format):
    """A bit for each step, which is set where the element isn't zero."""

    steps = 32

    def admit(self, elements: Value, source: Element) -> Value:
        return elements != 0
