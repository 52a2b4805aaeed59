"""Importing this lets threadpoolctl list and limit rankone's threads."""

from functools import cache

import threadpoolctl

from rankone.runtime import settings


class Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "blas"  # what scikit-learn and joblib limit
    internal_api = "rankone"
    # threadpoolctl looks for loaded libraries, and LLVM is the only one that we have.
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        # Not this thread's own limit: threadpoolctl gives the number back to `set_num_threads`.
        return settings.process_threads()

    def set_num_threads(self, num_threads: int) -> None:
        count = num_threads if num_threads > 0 else settings.usable_cores()  # as OpenBLAS has it
        settings.set_num_threads(min(count, settings.MOST_THREADS))

    def get_version(self) -> str:
        return _version()


@cache
def _version() -> str:
    from importlib.metadata import version  # too slow for `import rankone`

    return version("rankone")


threadpoolctl.register(Controller)
