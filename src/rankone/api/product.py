"""The one way from Python into the kernels: `multiply`, and the operations that it takes."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from rankone.api.operands import Array, DType, ShapeError, apart_from, check_writable, product_shape
from rankone.kernels.numbers.elements import NOTHING
from rankone.kernels.recipe import Recipe
from rankone.runtime import routes
from rankone.runtime.entry import Mode, new_entry


class Operation(NamedTuple):
    """A kind of product, ready to run. Native code reads the first two fields."""

    table: int
    dtype: DType | None  # of a new result, if the epilogue stores one
    name: str  # of the public function, for errors
    recipe: Recipe

    @classmethod
    def of(cls, name: str, recipe: Recipe, dtype: DType | None = None) -> "Operation":
        """`dtype` only chooses among equal dtypes. This takes microseconds, so callers keep it."""
        if dtype is None or routes.element_of(dtype) != recipe.epilogue.c:
            dtype = None if recipe.epilogue.c == NOTHING else np.dtype(recipe.epilogue.c.name)
        return cls(routes.open_table(recipe), dtype, name, recipe)

    def but(self, **changes: Any) -> "Operation":
        """The same with these fields of the recipe changed."""
        return self.of(self.name, replace(self.recipe, **changes), self.dtype)


class Multiply(Protocol):
    def __call__(
        self, operation: Operation, a: Array, b: Array, c: Array | None, parameters: Array | None, /
    ) -> Any:
        """Apply the operation's epilogue to a @ b, and return c, or a new array in C order.

        The arrays must be plain ones, as `as_array` gives, of the recipe's dtypes. Shapes and the
        sizes of elements are checked here, and c may overlap a and b. The epilogue finds the data
        of `parameters`.
        """


def _with_care(
    operation: Operation, a: Array, b: Array, c: Array | None, parameters: Array | None
) -> Any:
    """Native code passes on the calls that look wrong, or whose c may be unsafe to write."""
    name, shape = operation.name, product_shape(operation.name, a.shape, b.shape)
    recipe = operation.recipe
    for array, element in ((a, recipe.a), (b, recipe.b), (c, recipe.epilogue.c)):
        if array is not None and array.itemsize != element.size:
            raise TypeError(f"{name} was made for {element}, and is given {array.dtype}")
    assert c is not None
    core, extra = (a.ndim > 1) + (b.ndim > 1), c.ndim - len(shape)
    fits = extra >= 0 and all(
        ours == theirs or (ours == 1 and axis < len(shape) - core)
        for axis, (ours, theirs) in enumerate(zip(shape, c.shape[extra:], strict=True))
    )
    if not fits:
        raise ShapeError(f"{name}: a @ b has shape {shape}, which doesn't fit c's shape {c.shape}")
    check_writable(name, c)
    return _trusting(operation, apart_from(c, a), apart_from(c, b), c, parameters)


multiply: Multiply = new_entry("multiply", Mode.MULTIPLY, _with_care)
plan_only: Multiply = new_entry("plan", Mode.PLAN, _with_care)
_trusting: Multiply = new_entry("multiply", Mode.TRUSTING, _with_care)
