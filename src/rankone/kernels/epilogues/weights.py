"""The epilogue of tropical products of integers."""

from dataclasses import dataclass

from rankone.codegen.control import when
from rankone.codegen.types import I64
from rankone.codegen.values import Value, any_lane, select
from rankone.kernels.epilogues.epilogue import Epilogue, Site
from rankone.kernels.numbers.elements import FLOAT64, INT64, Element, convert
from rankone.kernels.numbers.tropical import Tropical, limits


@dataclass(frozen=True)
class WholeWeights(Epilogue):
    """Stores totals as integers. It sets its parameter, a 64-bit word, if one doesn't fit."""

    arithmetic: Tropical

    located = False

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        largest, reach = self.arithmetic.largest, 2 * self.arithmetic.heaviest
        least, most = limits(self.c)
        joined = sums >= -reach if largest else sums <= reach
        weights = select(joined, sums, 0)
        # The limit that means "no edge" is no weight.
        low, high = max(least + (largest and least < 0), -reach), min(most - (not largest), reach)
        with when(any_lane(joined & ((weights < low) | (weights > high)))):
            site.parameters.of(I64)[0] = 1
        if total == FLOAT64:  # a float that is out of range converts to nothing definite
            weights, total = weights.to(I64), INT64
        return select(joined, convert(weights, total, self.c), least if largest else most)
