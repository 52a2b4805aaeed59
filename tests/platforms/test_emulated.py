"""The digests and the ladder on other CPUs, under qemu-user. See docs/platforms.md."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DESCRIBE = """
from rankone.codegen.targets import chosen_target
target = chosen_target()
print(target.name, target.fma, "dotprod" in target.features, end="")
"""


def check(python, target, fma, sdot=False):
    def run(*arguments):
        done = subprocess.run(
            [*python, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    environment = os.environ | {"RANKONE_TARGET": "", "PYTHONPATH": str(ROOT / "src")}
    assert run("-c", DESCRIBE) == f"{target} {fma} {sdot}"
    chosen = f"(every_target and {target}) or right_for_every_shape"
    run(
        "-m",
        "pytest",
        "tests/platforms/test_digests.py",
        "tests/ladder/test_rungs.py",
        "-k",
        chosen,
    )


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.parametrize(
    ("cpu", "target", "fma"), [("Haswell", "avx2", True), ("Nehalem", "baseline", False)]
)
def test_older_x86(cpu, target, fma):
    if not fma and os.environ.get("OPENBLAS_CORETYPE"):
        pytest.skip("OPENBLAS_CORETYPE may force kernels on NumPy that this CPU can't run")
    check(["qemu-x86_64", "-cpu", cpu, sys.executable], target, fma)


@pytest.mark.skipif("RANKONE_ARM_PREFIX" not in os.environ, reason="needs RANKONE_ARM_PREFIX")
@pytest.mark.parametrize(("cpu", "sdot"), [("neoverse-n1", True), ("cortex-a57", False)])
def test_aarch64(cpu, sdot):
    prefix = Path(os.environ["RANKONE_ARM_PREFIX"])
    system = ["-L", prefix / "aarch64-conda-linux-gnu" / "sysroot"]
    libraries = ["-E", f"LD_LIBRARY_PATH={prefix / 'lib'}"]
    python = ["qemu-aarch64", "-cpu", cpu, *system, *libraries, prefix / "bin" / "python3"]
    check(python, "neon", True, sdot)
