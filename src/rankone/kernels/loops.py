"""The five loops around the tile. They know nothing of dtypes, which only the parts meet.

They are BLIS's, with A and B in each other's places because our C is row-major.
"""

from collections.abc import Callable
from typing import TypeAlias

from rankone.codegen.control import loop
from rankone.codegen.values import Int, Operand, maximum, minimum
from rankone.kernels.micro.strips import Sweep
from rankone.kernels.plan.path import band_of_sums
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import aim_at_a, multiply_runs, sweep_over_b
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker

# band(sweep, i, j, rows) multiplies a band: see `multiply_runs`, which is the usual one.
Band: TypeAlias = Callable[[Sweep, Int, Int, Int], None]


def five_loops(
    piece: Product, plan: Plan, worker: Worker, *, adds: Operand = False, band: Band | None = None
) -> None:
    """Compute and finish a piece whose k is within a group. If it `adds`, C holds earlier sums."""
    m, n, k = piece.m, piece.n, piece.k

    # 5. kc steps of k. The mc x kc block of A that they span stays in L3.
    for p in loop(0, maximum(k, 1), plan.kc):
        depth = minimum(plan.kc, k - p)

        # 4. nc columns. Their kc x nc block of B is packed if that pays, and stays in L2.
        for j in loop(0, n, plan.nc):
            columns = minimum(plan.nc, n - j)
            sweep = sweep_over_b(piece, plan, worker, p, j, depth, columns)
            sweep.adds = (p > 0) | adds

            # 3. A band of rows. It is packed on first use, and finished while it is in cache.
            for i in loop(0, m, plan.band):
                rows = minimum(plan.band, m - i)
                aim_at_a(sweep, piece, plan, worker, i, p, depth, rows, first_use=j == 0)
                with band_of_sums(piece, plan, worker, i, j, last=p + depth == k) as sums:
                    sweep.update(c=sums.data, c_row=sums.row)

                    # 2. Strips of mr rows, each in L1 in its turn.
                    # 1. Tiles of nr columns, each in registers through a run of k.
                    if band:
                        band(sweep, i, j, rows)
                    else:
                        multiply_runs(piece, plan, sweep, rows)
