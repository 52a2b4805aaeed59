"""Arrays, comparisons and child processes that several test files use."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap

import numpy as np
import reference

LAYOUTS = ("C", "F", "sliced", "stepped", "reversed", "unaligned")


def draw(rng, shape, dtype):
    """Random values. Integers take their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.15
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(info.min, info.max, shape, dtype, endpoint=True).view(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def laid_out(array, layout):
    """The same values with other strides."""
    if layout == "C":
        return array.copy()
    if layout == "F":
        return array.swapaxes(-1, -2).copy().swapaxes(-1, -2) if array.ndim > 1 else array.copy()
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    if layout == "unaligned":
        view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    elif layout == "sliced":
        view = np.zeros([n + 3 for n in array.shape], array.dtype)[
            tuple(slice(1, n + 1) for n in array.shape)
        ]
    else:
        view = np.zeros([2 * n for n in array.shape], array.dtype)[
            (slice(None, None, 2),) * array.ndim
        ]
    view[...] = array
    return view


def _forbid(address, size):
    if sys.platform == "win32":
        no_access, before = 1, ctypes.byref(ctypes.c_uint32())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def guarded(array, at_end=True):
    """A copy that ends, or begins, at a page that may not be touched."""
    page = mmap.PAGESIZE
    inside = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for offset in (0, page + inside):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        _forbid(address, ctypes.c_size_t(page))
    start = page + (inside - array.nbytes if at_end else 0)
    order = "F" if array.flags.f_contiguous else "C"
    view = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape, order=order)
    view[...] = array
    return view


def assert_same_bits(actual, expected):
    """Signs of zeros count, and NaN matches only NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.dtype.kind in "fc":
        for part in (np.real, np.imag):
            numbers = ~np.isnan(part(expected))
            assert np.array_equal(
                np.signbit(part(actual))[numbers], np.signbit(part(expected))[numbers]
            )


def runs_along_k(a, b):
    """Whether the documented exception to the summation order applies to these matrices."""
    rows = b.shape[-1] == 1 and a.strides[-1] == a.itemsize
    columns = a.shape[-2] == 1 and b.strides[-2] == b.itemsize
    return a.shape[-1] > 32 and (rows or columns)


def expected_product(a, b, dtype=None, *, invariant=False, step=reference.fma):
    """What matmul must give, bit for bit, for operands of two or more dimensions."""
    result = np.dtype(dtype or np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2])
    if result.kind in "biu":
        return np.matmul(a, b, dtype=result)
    along_k = runs_along_k(a, b) and not invariant
    work, rank = np.promote_types(result, np.float32), max(a.ndim, b.ndim)
    a, b = (x.astype(work)[(None,) * (rank - x.ndim)] for x in (a, b))
    with np.errstate(over="ignore"):
        return reference.matmul(a, b, along_k=along_k, step=step).astype(result)


def run_python(source, *, timeout=120, **environment):
    """Run a program in a new process. Returns what it printed, and fails if it does."""
    prelude = "import numpy as np\n"
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in environment.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()
