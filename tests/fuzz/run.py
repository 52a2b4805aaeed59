"""A differential fuzzer of every public function.

    PYTHONPATH=tests python -m fuzz.run --seed 1 --cases 1000000
    PYTHONPATH=tests python -m fuzz.run --seed 1 --first 4711 --cases 1

The seed and a case's number decide all of it, given the targets that the CPU can run.
"""

import argparse
import faulthandler
import multiprocessing
import random
import sys
import traceback
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from conftest import TARGETS, forget_routes, portable_pair_products
from fuzz.case import Case
from fuzz.checks import CHECKS

import rankone
from rankone.codegen import jit
from rankone.kernels.numbers import integers
from rankone.kernels.plan import shapes
from rankone.runtime import patience, routes

STRETCH = 2000  # cases that share a check, dtypes and a target, and so their compiled kernels
_PATIENCE = 300  # seconds for a stretch, after which it is taken to hang


def _begin_stretch(seed, stretch, patch):
    choose = random.Random(f"{seed} stretch {stretch}")
    check, known = CHECKS[stretch % len(CHECKS)]
    dtypes, target = choose.choices(known, k=3), choose.choice(list(TARGETS.values()))
    if choose.random() < 0.4:
        dtypes[1] = dtypes[0]
    if choose.random() < 0.15:  # all on the general kernel
        target = replace(target, name=f"{target.name} general")
        patch.setattr(patience.limit.python, "cycles", 1 << 60)
        patch.setattr(jit, "is_stored", lambda *_: False)
    patch.setattr(routes, "chosen_target", lambda: target)
    if target.name.startswith("wide"):
        patch.setattr(integers, "add_pair_products", portable_pair_products)
    forget_routes()
    return check, dtypes


def _specialise(at_once):
    """Stacks get their own kernels at once or never, so that no case depends on those before."""
    shapes.shape_table.python.room = 1000 * at_once
    np.frombuffer(shapes.spent, np.int64)[:] = 1 << 40
    np.frombuffer(shapes.lists, np.intp)[:] = 0


def _work(seed, numbers, current, failures):
    faulthandler.enable()
    np.seterr(all="ignore")
    for stretch, some in groupby(numbers, lambda number: number // STRETCH):
        faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        with pytest.MonkeyPatch.context() as patch:
            check, dtypes = _begin_stretch(seed, stretch, patch)
            for number in some:
                current.value, case = number, Case(f"{seed} {number}")
                _specialise(case.specialised)
                try:
                    with rankone.batch_invariant() if case.invariant else nullcontext():
                        check(case, *dtypes)
                except (Exception, pytest.fail.Exception):
                    failures.value += 1
                    title = f"FAILED --seed {seed} --first {number} on {routes.target().name}"
                    print(title, case, traceback.format_exc(), sep="\n", flush=True)


def fuzz(seed, numbers):
    """Run these cases, and count the failures. A child runs them, so that a crash is one too."""
    context = multiprocessing.get_context("spawn")
    current, failures = context.RawValue("q", -1), context.RawValue("q", 0)
    while numbers:
        child = context.Process(target=_work, args=(seed, numbers, current, failures), daemon=True)
        child.start()
        child.join()
        if child.exitcode:
            failures.value += 1
            print(f"CRASHED --seed {seed} --first {current.value}: {child.exitcode}", flush=True)
        numbers = numbers[numbers.index(current.value) + 1 :]
    return failures.value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, default in (("--seed", 0), ("--first", 0), ("--cases", 100_000)):
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    failed = fuzz(options.seed, range(options.first, options.first + options.cases))
    print(f"{options.cases} cases, {failed} failed")
    sys.exit(bool(failed))
