"""What the commands share: checks that come before any timing, and the progress bar."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

PIPED_WIDTH = 100


def console() -> Console:
    """Standard output. Strings are printed as they are, never read as markup."""
    output = Console(markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = PIPED_WIDTH
    return output


def output_path(name: str | Path | None) -> Path | None:
    """The file that an option names, if any, once we know that it can be written."""
    if name is None:
        return None
    path = Path(name).expanduser()
    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    if not existed:
        path.unlink()
    return path


def plot_path(name: str | Path | None) -> Path | None:
    """As `output_path`, once we also know that matplotlib is there and can write such a file."""
    if name is None:
        return None
    if not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib: pip install matplotlib")
    from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if Path(name).suffix[1:].lower() not in formats:
        raise ValueError(f"cannot plot to {name}: end its name in one of {', '.join(formats)}")
    return output_path(name)


@contextmanager
def progress(total: int) -> Iterator[Callable[[str], None]]:
    """A bar on standard error. Call what this yields with a label as each of `total` steps starts.

    It is drawn only then, since a thread that redrew it would disturb the timing.
    """
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    errors = Console(stderr=True)
    with Progress(
        *columns,
        console=errors,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task("", total=total, completed=-1)
        yield lambda label: bar.update(task, advance=1, description=label, refresh=True)
