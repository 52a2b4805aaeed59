"""What the compiler made of a rung: its hot loop, read from x86-64 or AArch64 assembly."""

import re
from dataclasses import dataclass

_MULTIPLY = re.compile(r"v?fmadd|fmla|v?mul[sp]d|fmul")
_STACK = re.compile(r"\(%rsp\)|\[sp\b")
_REGISTER_LANES = {"%zmm": 8, "%ymm": 4, "%xmm": 2}


@dataclass(frozen=True)
class Instruction:
    mnemonic: str
    operands: str

    @property
    def lanes(self) -> int:
        """How many doubles it multiplies, if any."""
        if not _MULTIPLY.match(self.mnemonic):
            return 0
        if self.mnemonic.endswith("pd"):
            return next(w for name, w in _REGISTER_LANES.items() if name in self.operands)
        return 2 if ".2d" in self.mnemonic + self.operands else 1

    @property
    def access(self) -> str | None:
        """Whether it "loads" or "stores"."""
        if "(" in self.operands and not self.mnemonic.startswith(("lea", "nop", "prefetch")):
            is_written = self.operands.endswith(")") and not self.mnemonic.startswith("cmp")
            return "stores" if is_written else "loads"
        return {"ld": "loads", "st": "stores"}.get(self.mnemonic[:2])

    @property
    def is_spill(self) -> bool:
        """A store to the stack, or a load back from it, for want of a register."""
        return bool(self.access and _STACK.search(self.operands))


@dataclass(frozen=True)
class HotLoop:
    label: str
    instructions: list[Instruction]

    @property
    def text(self) -> str:
        lines = [f"  {each.mnemonic:<13} {each.operands}".rstrip() for each in self.instructions]
        return "\n".join([f"{self.label}:", *lines])

    @property
    def multiplies(self) -> list[int]:
        """The lanes of each multiply-add."""
        return [each.lanes for each in self.instructions if each.lanes]

    @property
    def summary(self) -> dict[str, int]:
        accesses = [each.access for each in self.instructions if not each.is_spill]
        return {
            "instructions": len(self.instructions),
            "multiply-adds": len(self.multiplies),
            "lanes in each": max(self.multiplies, default=0),
            "loads": accesses.count("loads"),
            "stores": accesses.count("stores"),
            "spills and reloads": sum(each.is_spill for each in self.instructions),
        }


def _stretches(assembly: str) -> tuple[list[HotLoop], list[HotLoop]]:
    """The innermost loops, and the straight runs from one label to the next."""
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    loops: list[HotLoop] = []
    runs = [HotLoop("", [])]
    for line in assembly.splitlines():
        words = re.split(r"#\s|//|;", line)[0].split()  # each assembler has its own comments
        if words and words[0].endswith(":"):
            labels[words[0].removesuffix(":")] = len(instructions)
            runs.append(HotLoop(words[0].removesuffix(":"), []))
        elif words and not words[0].startswith("."):
            instructions.append(Instruction(words[0], " ".join(words[1:])))
            runs[-1].instructions.append(instructions[-1])
            if "LBB" in words[-1] and words[-1] in labels:  # a branch backwards
                loops.append(HotLoop(words[-1], instructions[labels[words[-1]] :]))
                labels.clear()  # any loop that starts earlier would hold this one
    return loops, runs


def hot_loop(assembly: str) -> HotLoop:
    """The innermost loop that multiplies most. If none does, the straight run of code that does."""
    loops, runs = _stretches(assembly)
    multiplying = [loop for loop in loops if loop.multiplies]
    return max(multiplying or runs, key=lambda loop: sum(loop.multiplies))
