"""Plans a whole contraction: the order of its pairs, and what comes before and after them."""

from collections.abc import Callable, Iterator, Sequence
from string import ascii_letters
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rankone.api.operands import Array, DType
from rankone.api.pairs import UNIT, Lengths, Moves, Step, Term, moved, only, plan_pair, without
from rankone.api.passes import copied
from rankone.kernels.numbers.elements import HALVES
from rankone.locks import imported
from rankone.runtime.routes import element_of

Layout: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], DType]  # shape, strides, dtype
Path: TypeAlias = Sequence[Sequence[int]]


class Contraction(NamedTuple):
    """Each step takes two arrays off a list of the operands, and puts its result on the end."""

    before: tuple[tuple[int, Moves], ...]
    steps: tuple[tuple[int, int, Step], ...]
    after: Moves

    def run(self, arrays: list[Array]) -> Array:
        """Contract arrays that have the planned layouts. The list is used up."""
        for place, moves in self.before:
            arrays[place] = moved(arrays[place], moves)
        for first, second, step in self.steps:
            arrays.append(step(arrays.pop(first), arrays.pop(second)))
        return moved(arrays[0], self.after)


def plan(
    inputs: Sequence[str], output: str, layouts: Sequence[Layout], dtype: DType, order: str | Path
) -> Callable[[list[Array]], Array]:
    """A function that contracts arrays of these layouts, which all cast safely to `dtype`.

    `order` is a path, or the name of one of opt_einsum's ways to find it.
    """
    lengths = _lengths(inputs, layouts)
    if 0 in lengths.values():
        return lambda _: np.zeros([lengths[label] for label in output], dtype)
    # As in a single product, halves are summed in float32 and rounded once.
    work = np.dtype(np.float32) if element_of(dtype) in HALVES else dtype
    inputs = [
        "".join(UNIT if length == 1 else label for label, length in zip(own, shape, strict=True))
        for own, (shape, _, _) in zip(inputs, layouts, strict=True)
    ]
    output = "".join(UNIT if lengths[label] == 1 else label for label in output)
    terms, before = [], []
    for place, (labels, layout) in enumerate(zip(inputs, layouts, strict=True)):
        needed = "".join([output, *inputs[:place], *inputs[place + 1 :]])
        term, moves = _reduced(labels, layout, needed, lengths, work)
        terms.append(term)
        before += [(place, moves)] if moves else []

    steps, path = [], _path(terms, output, lengths, order)
    for first, second in _pairs(path, len(terms)):
        a, b = terms.pop(first), terms.pop(second)
        wishes = _wishes(a, b, terms, output) if terms else [output]
        step, c = plan_pair(a, b, wishes, not terms, lengths, work)
        steps.append((first, second, step))
        terms.append(c)
    after = terms[0].view(output, lengths)
    if terms[0].dtype != dtype:
        after += ((copied, dtype),)
    return Contraction(tuple(before), tuple(steps), after).run


def _lengths(inputs: Sequence[str], layouts: Sequence[Layout]) -> Lengths:
    lengths = {UNIT: 1}
    for place, (labels, (shape, _, _)) in enumerate(zip(inputs, layouts, strict=True)):
        own: Lengths = {}
        for axis, (label, length) in enumerate(zip(labels, shape, strict=True)):
            if own.setdefault(label, length) != length:
                raise ValueError(f"einsum: the diagonal {label!r} of shape {shape} isn't square")
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                raise ValueError(
                    f"einsum: axis {axis} of operand {place} has length {length}, which could not "
                    f"be broadcast to the {lengths[label]} of an earlier operand"
                )
    return lengths


def _reduced(
    labels: str, layout: Layout, needed: str, lengths: Lengths, work: DType
) -> tuple[Term, Moves]:
    """An operand with its diagonals taken, and summed over the labels that nothing else has."""
    strides: dict[str, int] = {}
    for label, stride in zip(labels, layout[1], strict=True):
        if label != UNIT:
            strides[label] = strides.get(label, 0) + stride
    term, moves = Term(labels, strides, layout[2]), Moves()
    distinct, kept = "".join(strides), only(strides, needed)
    if distinct != without(labels, UNIT):
        term = Term(distinct, strides, term.dtype)
        moves += ((_diagonal, _subscripts(labels, distinct)),)
    if kept != distinct:
        kept = term.outermost_first(kept)
        moves += ((_sum, (_subscripts(term.labels, kept), work)),)
        term = Term.contiguous(kept, lengths, work)
    return term, moves


def _subscripts(labels: str, kept: str) -> str:
    """For NumPy, which knows only letters, and is given the array without its unit axes."""
    letters = dict(zip(dict.fromkeys(without(labels, UNIT)), ascii_letters, strict=False))
    return f"{labels}->{kept}".translate(str.maketrans({**letters, UNIT: None}))


def _diagonal(array: Array, subscripts: str) -> Any:
    return np.einsum(subscripts, array.squeeze())


def _sum(array: Array, how: tuple[str, DType]) -> Array:
    subscripts, dtype = how
    return np.asarray(np.einsum(subscripts, array.squeeze(), dtype=dtype, order="C"))


def _path(terms: list[Term], output: str, lengths: Lengths, order: str | Path) -> Path:
    if not isinstance(order, str):
        return order
    if len(terms) <= 2:
        return [range(len(terms))]
    equation = ",".join("".join(term.strides) for term in terms) + "->" + without(output, UNIT)
    shapes = [tuple(lengths[label] for label in term.strides) for term in terms]
    path: Path = imported("opt_einsum").contract_path(
        equation, *shapes, shapes=True, optimize=order
    )[0]
    return path


def _pairs(path: Path, count: int) -> Iterator[tuple[int, int]]:
    """The places to pop, one after the other, for a path whose steps may be of any size."""
    ours, theirs = list(range(count)), list(range(count))  # the terms, by their first operands
    for places in path:
        first, *others = (theirs[place] for place in sorted(places))
        theirs = [term for term in theirs if term != first and term not in others] + [first]
        for other in others:
            ours.pop(first_place := ours.index(first))
            ours.pop(other_place := ours.index(other))
            ours.append(first)
            yield first_place, other_place
    if len(ours) > 1:
        raise ValueError(f"einsum: the path {list(path)} leaves {len(ours)} operands")


def _wishes(a: Term, b: Term, later: list[Term], output: str) -> list[str]:
    """Orders of the labels that outlive a·b, with those yet to be summed side by side."""
    labels = dict.fromkeys(a.outermost_first(a.strides) + b.outermost_first(b.strides))
    needed = dict.fromkeys(label for term in later for label in term.outermost_first(term.strides))
    kept, summed = only(labels, output), without(only(needed, labels), output)
    return [kept + summed, only(kept, needed) + summed + without(kept, needed)]
