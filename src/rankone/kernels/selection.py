"""The epilogue that keeps each query's nearest points, so that no matrix of distances exists."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from rankone.codegen import (
    F32,
    F64,
    I64,
    Function,
    Int,
    Pointer,
    Struct,
    Type,
    Value,
    Variable,
    any_lane,
    atomics,
    bit_length,
    current_target,
    function,
    leave,
    loop,
    minimum,
    repeat,
    subroutine,
    when,
)
from rankone.codegen.machine import pause
from rankone.kernels.activations import half_to_the
from rankone.kernels.elements import Element
from rankone.kernels.epilogue import Block, Epilogue
from rankone.kernels.matrix import Matrix, vector_steps
from rankone.kernels.metrics import Double, Metric, Row

_VECTORS_A_TEST = 4  # hits are rare, so several vectors share one branch


class Search(Struct):
    """One product's queries and points. Arrays by query start at this product's first."""

    queries: Matrix
    points: Matrix
    d: Int
    k: Int
    first_index: Int  # of the points
    exponent: Int  # the metric's scale is 2 to this power
    query_offsets: Pointer
    point_offsets: Pointer
    locks: Pointer  # a word for each query, as threads may share its points
    distances: Pointer  # a heap of k for each query, with the farthest first
    indices: Pointer


class Neighbour(NamedTuple):
    distance: Value
    number: Int

    def precedes(self, other: "Neighbour") -> Value:
        tied = self.distance == other.distance
        return (self.distance < other.distance) | tied & (self.number < other.number)


class Heap:
    def __init__(self, distances: Pointer, indices: Pointer, start: Int) -> None:
        self._distances, self._indices = distances.of(F64) + start, indices.of(I64) + start

    def __getitem__(self, place: Int | int) -> Neighbour:
        return Neighbour(self._distances[place], self._indices[place])

    def __setitem__(self, place: Int, neighbour: Neighbour) -> None:
        self._distances[place], self._indices[place] = neighbour

    def farthest(self) -> Value:
        """It only ever falls, so a reading without the lock errs on the safe side."""
        return atomics.read(self._distances)

    def replace_first(self, new: Neighbour, size: Int) -> None:
        hole, child = Variable(0), Variable(1)
        with repeat(lambda: child < size):
            sibling = minimum(child + 1, size - 1)
            farther = child + self[child].precedes(self[sibling]).to(I64)
            child.set(size)
            with when(new.precedes(self[farther])):
                self[hole] = self[farther]
                hole.set(farther)
                child.set(2 * farther + 1)
        self[hole] = new


def sort_function() -> Function:
    """Code that turns `count` heaps of k into rising order."""

    @function
    def sort(distances: Pointer, indices: Pointer, count: Int, k: Int) -> None:
        for query in loop(count):
            heap = Heap(distances, indices, query * k)
            for taken in loop(1, k):
                last, heap[k - taken] = heap[k - taken], heap[0]
                heap.replace_first(last, k - taken)

    return sort


@dataclass(frozen=True)
class Select(Epilogue):
    """Measures each pair that the metric's bound can't rule out. The parameters are a Search.

    C's rows are the queries' offsets and d is the points', which tells a block where it lies.
    """

    metric: Metric
    queries: Element
    points: Element

    transposable = False

    def function(self, total: Element) -> Function:
        @subroutine
        def consider(search: Search, query: Int, point: Int, summed: Double) -> None:
            x = Row(self.queries, search.queries, query, search.d)
            y = Row(self.points, search.points, point, search.d)
            found = Neighbour(self.metric.distance(x, y, summed), search.first_index + point)
            heap = Heap(search.distances, search.indices, query * search.k)
            with when(found.distance > heap.farthest()):
                leave()
            lock = search.locks.of(I64) + query
            with repeat(lambda: ~atomics.replace(lock, 0, 1)):
                pause()
            with when(found.precedes(heap[0])):
                heap.replace_first(found, search.k)
            atomics.exchange(lock, 0)

        def scan(search: Search, query: Int, first: Int, sums: Pointer, columns: Int) -> None:
            heap = Heap(search.distances, search.indices, query * search.k)
            offsets = search.point_offsets.of(F32) + first
            lanes = current_target().vector_bytes // total.size

            def current_limit() -> Value:
                bound = self.metric.bound(heap.farthest(), half_to_the(-search.exponent, F64))
                return (bound - search.query_offsets.of(F32)[query].to(F64)).to(F32)

            def passes(j: Int, count: int) -> Value:
                """A NaN on either side passes."""
                return ~(self.metric.estimate((sums + j).load(count), offsets + j) > limit)

            limit = Variable(current_limit())
            for j, count in vector_steps(columns, _VECTORS_A_TEST * lanes):
                vectors = [passes(j + v, min(count, lanes)) for v in range(0, count, lanes)]
                with when(any_lane(reduce(or_, vectors))):
                    hits = Variable(passes(j, count).view(Type("uint", count)).to(I64))
                    with repeat(lambda: hits != 0):  # noqa: B023 (called at once)
                        column = j + bit_length(hits & -hits) - 1
                        hits.set(hits & hits - 1)
                        with when(passes(column, 1)):  # the limit may have fallen since
                            consider(search, query, first + column, sums[column].to(F64))
                            limit.set(current_limit())

        @function
        def finish(given: Block) -> None:
            block, search = given.copy(), Search(given.parameters)
            query = (block.c.data.number - search.query_offsets.number) // F32.size
            point = (block.d.data.number - search.point_offsets.number) // F32.size
            for i in loop(block.rows):
                sums = block.sums.element(i, 0).of(total.scalar)
                scan(search, query + i, point, sums, block.columns)

        return finish
