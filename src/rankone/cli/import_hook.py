"""Act when a program imports a module, without importing it any sooner."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType


def after_import(name: str, action: Callable[[], None]) -> None:
    """Call `action` once, when the module has been run and before its importer goes on."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, cache(action)))


@dataclass
class _Finder:
    """It stays on `sys.meta_path`, since finding a module need not lead to importing it."""

    name: str
    action: Callable[[], None]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self.action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
