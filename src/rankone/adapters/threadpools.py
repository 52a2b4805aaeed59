"""Importing this lets threadpoolctl list and limit rankone's threads.

Other libraries call it for their own ends, so it never raises and never imports NumPy.
"""

import threadpoolctl

import rankone
from rankone.runtime import environment
from rankone.runtime.cores import usable_cores


class Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "blas"  # what scikit-learn and joblib limit
    internal_api = "rankone"
    # threadpoolctl looks for loaded libraries. Our only one is LLVM, which `environment` loads.
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        # Not this thread's own limit: threadpoolctl gives the number back to `set_num_threads`.
        return environment.process_threads()

    def set_num_threads(self, num_threads: int) -> None:
        count = num_threads if num_threads > 0 else usable_cores()  # as OpenBLAS has it
        environment.thread_count.value = min(count, environment.MOST_THREADS)

    def get_version(self) -> str:
        return rankone.__version__


threadpoolctl.register(Controller)
