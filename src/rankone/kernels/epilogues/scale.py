"""The epilogue of `gemm`."""

from dataclasses import dataclass

from rankone.codegen.memory import Pointer
from rankone.codegen.values import Value, multiply_add
from rankone.kernels.epilogues.epilogue import Epilogue, Site
from rankone.kernels.numbers.elements import BOOLEAN, Element, convert


@dataclass(frozen=True)
class Scale(Epilogue):
    """alpha·S + beta·C, worked in the type `scalars`. The parameters are alpha and then beta."""

    product: Element  # the dtype of a @ b, in which an integer S wraps
    scalars: Element
    reads_c: bool
    real_scalars: bool  # then a complex number's parts are scaled separately, and inf stays inf

    located = False

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        work = self.scalars
        if self.product.kind == "integer":
            sums, total = convert(sums, total, self.product), self.product
        sums = convert(sums, total, work)
        old = work.fill(0, site.count)
        if self.reads_c:
            old = convert(site.old(self.c), self.c, work)
            old = self._multiply_add(site.parameters + work.size, old, None)
        return convert(self._multiply_add(site.parameters, sums, old), work, self.c)

    def _multiply_add(self, scalar: Pointer, x: Value, addend: Value | None) -> Value:
        parts = scalar.of(self.scalars.scalar)
        if self.scalars == BOOLEAN:
            return parts[0] & x if addend is None else parts[0] & x | addend
        result = parts[0] * x if addend is None else multiply_add(parts[0], x, addend)
        if self.real_scalars:
            return result
        lanes = range(x.type.lanes)
        i_times_x = (-x).pick(
            [lane + 1 if lane % 2 == 0 else len(lanes) + lane - 1 for lane in lanes], x
        )
        return multiply_add(parts[1], i_times_x, result)
