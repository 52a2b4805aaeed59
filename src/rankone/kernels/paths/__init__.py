"""The paths, one to a file. A product takes the first that applies."""

from rankone.kernels.paths.blocked import Blocked
from rankone.kernels.paths.certain import Certain
from rankone.kernels.paths.direct import Direct
from rankone.kernels.paths.dots import Dots
from rankone.kernels.paths.saturating import Saturating
from rankone.kernels.paths.stack import Stack
from rankone.kernels.paths.streamed import Streamed
from rankone.kernels.paths.tall import Tall
from rankone.kernels.paths.thin import Thin
from rankone.kernels.paths.tiny import Tiny
from rankone.kernels.paths.triangle import Triangle

PATHS = (
    Tiny(),
    Dots(),
    Stack(),
    Tall(),
    Certain(),
    Thin(),
    Triangle(),
    Saturating(),
    Direct(),
    Streamed(),
    Blocked(),
)
