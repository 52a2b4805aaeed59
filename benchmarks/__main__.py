"""Check and time rankone beside NumPy and every other peer that is installed."""

from argparse import ArgumentParser
from functools import partial

from benchmarks import arrays, peers
from rankone.bench.suites import SUITES
from rankone.cli import bench, exit_status


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    bench.add_arguments(parser)
    parser.add_argument(
        "--peers", type=bench.words, help=f"some of {','.join(peers.PEERS)} (default: all)"
    )
    arguments = parser.parse_args()
    suites = SUITES | {"interfaces": arrays.interfaces}
    return bench.run(arguments, suites, partial(peers.load, arguments.peers, arguments.threads))


if __name__ == "__main__":
    raise SystemExit(exit_status("benchmarks", main))
