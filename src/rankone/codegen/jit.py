"""From a Function to machine code that this process can call."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from rankone import locks
from rankone.codegen import disk
from rankone.codegen.control import Function
from rankone.codegen.lifetime import keep
from rankone.codegen.module import Module, Observer
from rankone.codegen.stage import CompileError as CompileError
from rankone.codegen.stage import has_room, staged
from rankone.codegen.targets import Target, runnable_targets
from rankone.codegen.types import ADDRESS, F32, F64, I32, I64

# llvmlite's own lock has no fork handler, and Numba takes it too.
locks.hold_across_forks(llvm.ffi.lib._lock._lock)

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


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if target.triple != llvm.get_process_triple():  # so that other CPUs' assembly can be read
        llvm.initialize_all_targets()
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
    if not has_room(size):
        raise MemoryError(f"rankone needs {size >> 20} MiB free to make a kernel")


@contextmanager
def _optimised(code: Function, name: str, module: Module, quick: bool = False) -> Iterator[Any]:
    """LLVM's module. It is freed here: the collector might free its context first, and crash."""
    target = module.target
    code.define(module, export_as=name)
    _require_room(_ROOM_TO_COMPILE)
    machine = _machine(target)
    with ExitStack() as owned:
        try:
            # On Python 3.15 `enter_context` imports a module, which fails as Python exits.
            owned.callback((context := llvm.create_context()).close)
            owned.callback((parsed := llvm.parse_assembly(module.ir, context)).close)
            parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
            parsed.verify()
        except RuntimeError as error:
            raise CompileError(f"LLVM rejected {code.write.__name__}: {error}") from None
        _run_passes(parsed, machine, quick)
        yield parsed


def _run_passes(parsed: Any, machine: Any, quick: bool) -> None:
    # Our code says how it is vectorised and unrolled, and LLVM must leave that alone.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    passes = llvm.create_new_module_pass_manager() if quick else builder.getModulePassManager()
    for step in _QUICK_PASSES if quick else ():
        getattr(passes, f"add_{step}_pass")()
    passes.run(parsed, builder)


def _compile(code: Function, name: str, module: Module, quick: bool = False) -> bytes:
    """A line that lists the symbols that the code needs, and then its object file."""
    with _optimised(code, name, module, quick) as parsed:
        declared = [
            x.name for x in [*parsed.functions, *parsed.global_variables] if x.is_declaration
        ]
        image: bytes = _machine(module.target).emit_object(parsed)
    needed = [symbol.encode() for symbol in declared if not symbol.startswith("llvm.")]
    return b" ".join(needed + _RUNTIME_HELPER.findall(image)) + b"\n" + image


def _link(compiled: bytes, name: str) -> int:
    _require_room(_ROOM_TO_LINK)
    try:
        llvm.check_jit_execution()
    except OSError:
        raise CompileError(
            "rankone runs code that it generates, and this system forbids executable memory, "
            "as SELinux or systemd's MemoryDenyWriteExecute can"
        ) from None
    engine = _engine()  # it makes the process's own symbols visible
    needed, _, image = compiled.partition(b"\n")
    for symbol in needed.decode().split():
        if not llvm.address_of_symbol(symbol):
            raise CompileError(f"{name} needs {symbol}, which this process lacks")
    engine.add_object_file(llvm.ObjectFileRef.from_data(image))
    engine.finalize_object()
    address: int = engine.get_function_address(name)
    if not address:
        raise CompileError(f"{name} is missing from its compiled code")
    return address


def define_symbol(name: str, address: int) -> None:
    """Give an address a name, so that cached code can refer to it in any process."""
    llvm.add_symbol(name, address)


def _key(target: Target, generate: Callable[..., Function], *descriptors: object) -> str:
    return disk.key(
        llvm.llvm_version_info, target, generate.__module__, generate.__name__, descriptors
    )


def is_stored(target: Target, generate: Callable[..., Function], *descriptors: object) -> bool:
    """Whether `load` would have nothing to compile."""
    key = _key(target, generate, *descriptors)
    return key in _loaded or disk.read(key) is not None


@staged
def load(
    target: Target, generate: Callable[..., Function], *descriptors: object, quick: bool = False
) -> int:
    """The address of `generate(*descriptors)`, compiled or read from the cache on first use.

    `generate` must be part of rankone, and the descriptors' reprs must tell them apart.
    """
    key = _key(target, generate, *descriptors)
    name = f"rankone_{generate.__name__}_{key}"
    if key not in _loaded:
        compiled = disk.read(key)
        if compiled is None:
            compiled = _compile(generate(*descriptors), name, Module(target), quick)
            disk.write(key, compiled)
        if key not in _loaded:  # a finalizer may have multiplied meanwhile
            _loaded[key] = _link(compiled, name)
    return _loaded[key]


@staged
def compile_callable(code: Function, target: Target, observer: Observer | None = None) -> Any:
    """`code` as a ctypes function, which releases the GIL. It is compiled anew, never cached."""
    name = f"rankone_{next(_uncached)}"
    address = _link(_compile(code, name, Module(target, observer)), name)
    types: list[Any] = [_C_TYPES[type] for type in (code.returns, *code.types)]
    return ctypes.CFUNCTYPE(*types)(address)


@staged
def assembly(code: Function, target: Target) -> str:
    """What `code` compiles to. The target need not be one that this CPU can run."""
    with _optimised(code, code.write.__name__, Module(target)) as parsed:
        return str(_machine(target).emit_assembly(parsed))
