"""The `rankone` command.

Each command is a module here with a docstring, `add_arguments(parser)` and `run(arguments)`.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

COMMANDS = {
    "info": "show the CPU, target, tiles, blocks, threads and cache",
    "bench": "check and time products beside NumPy",
    "ladder": "check and time every step from the triple loop to the library",
    "explain": "show one step's lesson, source, assembly and counts",
    "run": "run a Python program with its products on rankone",
    "warm": "compile kernels into the cache beforehand",
}
# What a shell reports for a process ended by SIGINT and by SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def exit_status(program: str, work: Callable[[], int]) -> int:
    """Do the work, and turn what a user can cause into one line and a status."""
    try:
        return work()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # `| head` has seen enough; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, OSError, MemoryError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        return 1


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="rankone", description="Matrix multiplication for Python, written in Python."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if argv and argv[0] == name:  # the others would import NumPy before `run`'s program does
            module = import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
    arguments = parser.parse_args(argv or ["--help"])
    if argv[0] == "run":  # its errors are the program's own, for the interpreter to report
        return int(module.run(arguments))
    return exit_status("rankone", lambda: module.run(arguments))
