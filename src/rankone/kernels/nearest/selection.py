"""The epilogue that keeps each query's nearest points, so that no matrix of distances exists."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from rankone.codegen import atomics
from rankone.codegen.control import Function, function, loop, repeat, subroutine, when
from rankone.codegen.machine import pause
from rankone.codegen.memory import Pointer
from rankone.codegen.structs import Struct
from rankone.codegen.types import F32, F64, I64
from rankone.codegen.values import Int, Value, Variable, any_lane, minimum
from rankone.kernels.epilogues.activations import half_to_the
from rankone.kernels.epilogues.epilogue import Epilogue, Site
from rankone.kernels.matrix import Matrix
from rankone.kernels.nearest.metrics import Double, Metric, Row
from rankone.kernels.numbers.elements import FLOAT32, Element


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
    limits: Pointer  # for each query, an estimate above which no point is among its nearest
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
    """Measures each pair that the metric's bound can't rule out. The parameters are a Search."""

    metric: Metric
    queries: Element
    points: Element

    vectors = 4  # hits are rare, so several registers share one branch

    def apply(self, sums: Value, total: Element, site: Site) -> None:
        search = Search(site.parameters)
        estimates = self.metric.estimate(sums, site.column.read(search.point_offsets, FLOAT32))
        passes = ~(estimates > site.row.read(search.limits, FLOAT32))  # as a NaN does
        with when(any_lane(passes)):
            for query, point, summed in site.each(passes, sums):
                estimate = self.metric.estimate(summed, search.point_offsets.of(F32)[point])
                with when(~(estimate > search.limits.of(F32)[query])):  # it may have fallen since
                    _considerer(self)(search, query, point, summed.to(F64))


@cache
def _considerer(select: Select) -> Function:
    @subroutine
    def consider(search: Search, query: Int, point: Int, summed: Double) -> None:
        x = Row(select.queries, search.queries, query, search.d)
        y = Row(select.points, search.points, point, search.d)
        found = Neighbour(select.metric.distance(x, y, summed), search.first_index + point)
        heap, lock = (
            Heap(search.distances, search.indices, query * search.k),
            search.locks.of(I64) + query,
        )
        with repeat(lambda: ~atomics.replace(lock, 0, 1)):
            pause()
        with when(found.precedes(heap[0])):
            heap.replace_first(found, search.k)
        # The limit only ever falls, so threads that read it without the lock err on the safe side.
        bound = select.metric.bound(heap[0].distance, half_to_the(-search.exponent, F64))
        search.limits.of(F32)[query] = (bound - search.query_offsets.of(F32)[query].to(F64)).to(F32)
        atomics.exchange(lock, 0)

    return consider
