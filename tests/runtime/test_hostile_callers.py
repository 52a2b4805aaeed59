"""First products from places where compiling is hard: each works, or says clearly why not."""

import sys
from importlib.util import find_spec

import pytest
from support import run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, or Linux's prctl")

EVERY_FUNCTION = """
import rankone
a, whole = np.ones((50, 50), "f"), np.ones((50, 50), "i")
calls = [
    lambda: rankone.matmul(whole, whole),
    lambda: rankone.matmul(a, a, order="F"),
    lambda: rankone.einsum("ij,jk,kl", a, a, np.eye(50)),
    lambda: rankone.tensordot(a, a, 1),
    lambda: rankone.gemm(a, a / 2, 0 * a, alpha=2),
    lambda: rankone.dense(a, rankone.pack(a), None, "relu"),
    lambda: rankone.min_plus(a, 49 * a),
    lambda: rankone.nearest(a, a, 1, "dot")[0],
    lambda: rankone.matmul_mod(whole, whole, 99),
    lambda: rankone.accelerate() and a.astype("d") @ a,
]
def right():
    return all((call() == 50).all() for call in calls)
"""


@linux_only
def test_on_the_smallest_stack(tmp_path):
    source = f"""{EVERY_FUNCTION}
import os, threading
import sys
# From 3.14, Python itself refuses to run once half of so small a stack is used.
size = max((64 << 10) * (1 + (sys.version_info >= (3, 14))), os.sysconf("SC_THREAD_STACK_MIN"))
threading.stack_size(size)
caller = threading.Thread(target=lambda: print(right()))
caller.start(), caller.join()
print(threading.stack_size() == size)
"""
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path).split() == ["True", "True"]


def test_near_the_recursion_limit(tmp_path):
    source = """
        import sys, rankone
        def with_frames_left(count, call):
            def descend(depth):
                return descend(depth - 1) if depth else call()
            return descend(sys.getrecursionlimit() - count - 4)
        a = np.ones((50, 50))
        print(with_frames_left(25, lambda: rankone.matmul(a, a))[0, 0])
        rankone.accelerate()
        for count, dtype in enumerate("bBhHiIlLefFD"):
            b = a.astype(dtype)
            assert with_frames_left(count, lambda: b @ b)[0, 0] == 50
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path) == "50.0"


@pytest.mark.parametrize(
    ("keeper", "direct"), [("last", "50"), ("np.last", "rankone can't make a new kernel")]
)
def test_in_a_finalizer_as_python_exits(tmp_path, keeper, direct):
    """What NumPy's module holds outlives the global names of ours."""
    source = f"""
        import rankone
        class Last:
            def __init__(self):
                self.things = np.ones((50, 50), "f"), np.ones((50, 50), "i"), rankone.matmul, print
            def __del__(self):
                a, whole, matmul, show = self.things
                show((a @ a)[0, 0])
                try:
                    show(matmul(whole, whole)[0, 0])
                except RuntimeError as error:
                    show(error)
        rankone.accelerate()
        {keeper} = Last()
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path).startswith(f"50.0\n{direct}")


@linux_only
@pytest.mark.parametrize("when", ["before the import", "after it"])
def test_where_executable_memory_is_forbidden(when):
    source = f"""
        import ctypes
        a = np.ones((50, 50), "F")
        if {when == "after it"}:
            import rankone
            rankone.matmul, rankone.accelerate()
        if ctypes.CDLL(None).prctl(65, *map(ctypes.c_long, (1, 0, 0, 0))):  # PR_SET_MDWE
            raise SystemExit(print("this kernel has no such switch"))
        print((a @ a)[0, 0])
        try:
            import rankone
            rankone.matmul(a, a, order="F")
        except RuntimeError as error:
            print(error)
    """
    printed = run_python(source)
    if "no such switch" in printed:
        pytest.skip(printed)
    assert printed.startswith("(50+0j)\n")
    assert "forbids executable memory" in printed


@pytest.mark.skipif(not find_spec("_xxsubinterpreters"), reason="later Pythons' refuse NumPy")
def test_in_a_subinterpreter():
    source = """
        import subprocess, sys
        inner = "import warnings; warnings.simplefilter('ignore'); import rankone; rankone.matmul"
        outer = f"import _xxsubinterpreters as s; s.run_string(s.create(isolated=False), {inner!r})"
        print(subprocess.run([sys.executable, "-c", outer], capture_output=True, timeout=60).stderr)
    """
    assert "run in a subinterpreter" in run_python(source)


def test_every_late_import_is_one_that_a_fork_waits_for(tmp_path):
    source = f"""{EVERY_FUNCTION}
import sys
from rankone import locks
class Watch:
    def find_spec(self, name, *_):
        if not (locks.importing._is_owned() or locks.changing._is_owned()):
            print(name)
sys.meta_path.insert(0, Watch())
print(right())
"""
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path) == "True"


@linux_only
def test_a_fork_while_other_threads_start_up_and_switch():
    source = f"""{EVERY_FUNCTION}
import os, signal, sys, threading
sys.setswitchinterval(1e-5)
done, statuses = threading.Event(), set()
def switch():
    while not done.is_set():
        rankone.accelerate().restore()
threads = [threading.Thread(target=job) for job in (right, switch)]
for thread in threads:
    thread.start()
for _ in range(12):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if (calls[2]() == 50).all() and (calls[-1]() == 50).all() else 1)
    statuses.add(os.waitpid(child, 0)[1])
done.set()
print(statuses)
"""
    assert run_python(source) == "{0}"


def test_cached_code_is_checked_for_missing_symbols(tmp_path):
    source = """
        import os
        from rankone.codegen import jit
        from rankone.codegen.control import function
        from rankone.codegen.memory import Pointer, symbol
        from rankone.codegen.targets import chosen_target
        def generate():
            @function
            def find() -> Pointer:
                return symbol("only_sometimes")
            return find
        if os.environ["DEFINED"]:
            jit.define_symbol("only_sometimes", 4096)
        try:
            print(jit.load(chosen_target(), generate) > 0)
        except jit.CompileError as error:
            print(error)
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path, DEFINED="1") == "True"
    assert "needs only_sometimes" in run_python(source, RANKONE_CACHE_DIR=tmp_path, DEFINED="")
