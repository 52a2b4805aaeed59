"""From a Function to machine code that this process can call."""

import ctypes
import mmap
import os
import re
import threading
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from rankone.codegen import disk
from rankone.codegen.control import Function
from rankone.codegen.lifetime import keep
from rankone.codegen.module import Module, Observer
from rankone.codegen.targets import Target, runnable_targets
from rankone.codegen.types import ADDRESS, F32, F64, I32, I64

# Held around all use of LLVM, and across a fork so that no child inherits LLVM half way through.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

_C_TYPES = {
    None: None,
    ADDRESS: ctypes.c_void_p,
    I64: ctypes.c_int64,
    I32: ctypes.c_int32,
    F64: ctypes.c_double,
    F32: ctypes.c_float,
}
# What LLVM calls when a CPU lacks an instruction, such as __truncsfhf2 or __udivti3, and on
# Windows for a stack frame of over a page.
_RUNTIME_HELPER = re.compile(rb"\0_?(__[a-z]+[sdhbt][fi]\d?|__chkstk)(?=\0)")

# A fifth of the time of LLVM's -O1, and enough for code that has no hot loop.
_QUICK_PASSES = ("always_inliner", "sroa", "simplify_cfg", "instruction_combine", "simplify_cfg")

# Some three times what our largest kernel needs.
_ROOM_TO_COMPILE, _ROOM_TO_LINK = 32 << 20, 1 << 20

_loaded: dict[str, int] = {}
_uncached = count()


class CompileError(RuntimeError):
    """Generated code could not be compiled or linked."""


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()  # not only this CPU's, so that others' assembly can be read
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        features=features, opt=2, codemodel="jitdefault", jit=True
    )


@cache
def _engine() -> Any:
    # The engine takes ownership of its machine, so it gets one of its own.
    machine = _machine.__wrapped__(runnable_targets()["baseline"])
    return keep(llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))


def _require_room(size: int) -> None:
    """LLVM ends the process if an allocation fails, so see first that this much can be had."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError(f"rankone needs {size >> 20} MiB free to make a kernel") from None


def _optimised(code: Function, name: str, module: Module, quick: bool = False) -> Any:
    target = module.target
    code.define(module, export_as=name)
    _require_room(_ROOM_TO_COMPILE)
    machine = _machine(target)
    try:
        parsed = llvm.parse_assembly(module.ir, llvm.create_context())
        parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
        parsed.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM rejected {code.write.__name__}: {error}") from None
    # Our code says how it is vectorised and unrolled, and LLVM must leave that alone.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    passes = llvm.create_new_module_pass_manager() if quick else builder.getModulePassManager()
    for step in _QUICK_PASSES if quick else ():
        getattr(passes, f"add_{step}_pass")()
    passes.run(parsed, builder)
    return parsed


def _compile(code: Function, name: str, module: Module, quick: bool = False) -> bytes:
    parsed = _optimised(code, name, module, quick)
    needed = [
        item.name for item in [*parsed.functions, *parsed.global_variables] if item.is_declaration
    ]
    image: bytes = _machine(module.target).emit_object(parsed)
    needed += [helper.decode() for helper in _RUNTIME_HELPER.findall(image)]
    _engine()  # makes the process's own symbols visible
    for symbol in needed:
        if not symbol.startswith("llvm.") and not llvm.address_of_symbol(symbol):
            raise CompileError(f"{code.write.__name__} needs {symbol}, which this process lacks")
    return image


def _link(image: bytes, name: str) -> int:
    _require_room(_ROOM_TO_LINK)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(image))
    engine.finalize_object()
    address: int = engine.get_function_address(name)
    if not address:
        raise CompileError(f"{name} is missing from its compiled code")
    return address


def define_symbol(name: str, address: int) -> None:
    """Give an address a name, so that cached code can refer to it in any process."""
    with lock:
        llvm.add_symbol(name, address)


def load(
    target: Target, generate: Callable[..., Function], *descriptors: object, quick: bool = False
) -> int:
    """The address of `generate(*descriptors)`, compiled or read from the cache on first use.

    `generate` must be part of rankone, and the descriptors' reprs must tell them apart.
    """
    key = disk.key(
        llvm.llvm_version_info, target, generate.__module__, generate.__name__, descriptors, quick
    )
    name = f"rankone_{generate.__name__}_{key}"
    with lock:
        if key not in _loaded:
            image = disk.read(key)
            if image is None:
                image = _compile(generate(*descriptors), name, Module(target), quick)
                disk.write(key, image)
            _loaded[key] = _link(image, name)
        return _loaded[key]


def compile_callable(code: Function, target: Target, observer: Observer | None = None) -> Any:
    """`code` as a ctypes function, which releases the GIL. It is compiled anew, never cached."""
    with lock:
        name = f"rankone_{next(_uncached)}"
        address = _link(_compile(code, name, Module(target, observer)), name)
    types: list[Any] = [_C_TYPES[type] for type in (code.returns, *code.types)]
    return ctypes.CFUNCTYPE(*types)(address)


def assembly(code: Function, target: Target) -> str:
    """What `code` compiles to. The target need not be one that this CPU can run."""
    with lock:
        return str(
            _machine(target).emit_assembly(_optimised(code, code.write.__name__, Module(target)))
        )
