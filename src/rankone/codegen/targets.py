"""The instruction sets that we generate code for, described as data."""

import ctypes
import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

_ARM = ("aarch64", "arm64")
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # from Linux's elf.h and asm/hwcap.h


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...]  # LLVM's names for the instructions that code may use
    triple: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(_ARM)

    @property
    def fma(self) -> bool:
        """Of the 64-bit architectures, only x86 ever lacks it."""
        return not self.is_x86 or "fma" in self.features


@dataclass(frozen=True)
class Family:
    """A target before it meets a CPU."""

    vector_bytes: int
    registers: int
    needs: tuple[str, ...] = ()
    welcomes: tuple[str, ...] = ()

    def target(self, name: str, available: frozenset[str], triple: str) -> Target:
        extras = tuple(feature for feature in self.welcomes if feature in available)
        return Target(name, self.vector_bytes, self.registers, self.needs + extras, triple)


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")

# Best first.
FAMILIES = {
    "avx512": Family(64, 32, _AVX512, ("avx512vnni", "avx512vpopcntdq")),
    "avx2": Family(32, 16, _AVX2, ("avxvnni",)),
    "neon": Family(16, 32, ("neon",), ("dotprod",)),
    "baseline": Family(16, 16, (), ("fma",)),
}


@cache
def host_features() -> frozenset[str]:
    try:
        found = {name for name, present in llvm.get_host_cpu_features().items() if present}
    except RuntimeError:  # LLVM can't list them on every system
        found = set()
    # Not platform.machine(): an x86 Python on Windows for Arm is told the CPU's real architecture.
    triple = llvm.get_process_triple()
    if triple.startswith(_ARM):  # all have NEON, whatever the list says
        found |= {"neon", "dotprod"} if _has_sdot(triple) else {"neon"}
    return frozenset(found)


def _has_sdot(triple: str) -> bool:
    """LLVM leaves it out of an Arm CPU's features on Linux and macOS. All of Apple's have it."""
    if "-linux" in triple:
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return "-apple-" in triple


@cache
def runnable_targets() -> dict[str, Target]:
    """Every target that this CPU can run, best first."""
    return {
        name: family.target(name, host_features(), llvm.get_process_triple())
        for name, family in FAMILIES.items()
        if host_features().issuperset(family.needs)
    }


def chosen_target() -> Target:
    """The target that RANKONE_TARGET names, or else the best one."""
    runnable = runnable_targets()
    name = os.environ.get("RANKONE_TARGET", "").strip().lower() or next(iter(runnable))
    if name not in FAMILIES:
        raise ValueError(f"RANKONE_TARGET={name!r} is not one of {', '.join(FAMILIES)}")
    if name not in runnable:
        missing = ", ".join(sorted(set(FAMILIES[name].needs) - host_features()))
        raise ValueError(
            f"RANKONE_TARGET={name} needs {missing}, which this CPU lacks; "
            f"it can run {', '.join(runnable)}"
        )
    return runnable[name]


def cpu_name() -> str:
    """LLVM's name for the processor, such as znver3. It is shown, and decides nothing."""
    return str(llvm.get_host_cpu_name())
