"""What a thread has while it runs tasks. The runner makes it, and tasks use it."""

from rankone.codegen.control import call_through, leave, when
from rankone.codegen.memory import Pointer
from rankone.codegen.structs import Struct
from rankone.codegen.types import BOOL
from rankone.codegen.values import Int, Operand, select

# Under 1 ms, which page faults, subnormals or an epilogue can make hundreds of times longer.
CYCLES_A_LOOK = 2_000_000
COLUMNS_A_LOOK = 1024  # at most, on paths that sum a whole group of k in one call


class Worker(Struct):
    memory: Pointer  # its own scratch space
    kept: Pointer  # a task may note here what it has left in `memory` for the next; NULL at first
    kept_size: Int
    until_look: Int
    look: Pointer  # look(job) says whether the user has interrupted
    job: Pointer

    def spend(self, cycles: Operand) -> None:
        """Count work done, and leave the function if the job is to stop."""
        self.until_look -= cycles
        with when(self.until_look < 0):
            stopped = call_through(self.look, self.job, returns=BOOL)
            self.until_look = select(stopped, -1, CYCLES_A_LOOK)
            with when(stopped):
                leave()
