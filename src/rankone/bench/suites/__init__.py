"""The suites. Each is a function from a source of sizes to cases."""

from rankone.bench.cases import Suite
from rankone.bench.suites import dtypes, fused, interfaces, quick, shapes, square, sweep

SUITES: dict[str, Suite] = {
    "quick": quick.cases,
    "square": square.cases,
    "shapes": shapes.cases,
    "dtypes": dtypes.cases,
    "interfaces": interfaces.cases,
    "fused": fused.cases,
    "sweep": sweep.cases,
}
