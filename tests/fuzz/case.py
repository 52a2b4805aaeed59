"""One case's random shapes, values and layouts, in memory that shows any stray access."""

import math
import random
from contextlib import contextmanager
from functools import cache

import ml_dtypes
import numpy as np
from support import draw, guarded

import rankone

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Each is exact, or overflows or underflows, in any order of summation. Only "random" rounds.
FLAVOURS = ("whole",) * 5 + ("special",) * 2 + ("tiny", "huge", "random")

_SIDES = (0, *[1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33] * 2)
_LONG_SIDES = (47, 48, 63, 64, 65, 97, 127, 128, 129, 255, 256, 257, 511, 513, 770, 1025, 2100)
_GROUPS = (16383, 16384, 16385, 16384 + 257, 32768, 33001)
_ARENA, _MARGIN = 64 << 20, 256  # bytes; canaries cover the margin on the side with no guard


@cache
def _arena(_):
    return guarded(np.zeros(_ARENA, np.uint8))


def is_float(dtype):
    return dtype.kind not in "biu"


@contextmanager
def noting(flags):
    """Collects the floating-point errors that NumPy is told of."""
    with np.errstate(all="call", call=lambda name, _: flags.add(name)):
        yield


class Case(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.rng = np.random.default_rng(self.getrandbits(64))
        self.watched, self.calls, self.flags = [], [], set()
        self.threads, self.invariant = self.choice((1, 2, 2, 3, 7)), self.chance(0.2)
        self.specialised = self.chance(0.002)  # rare, as each compiles a kernel

    def chance(self, probability):
        return self.random() < probability

    def sizes(self, most=20_000_000):
        """m, k and n, for at most so many terms."""
        if self.specialised:
            return self.choice((1, 2, 3, 4, 7, 40)), self.randint(1, 9), self.randint(1, 9)
        long = self.choices((0, 1, 2, 3), (800, 185, 13, 2))[0]
        sizes = self.choices(_LONG_SIDES, k=long) + self.choices(_SIDES, k=3 - long)
        m, k, n = self.sample(sizes, 3)
        k, n = self.choice(_GROUPS) if self.chance(0.002) else k, m if self.chance(0.1) else n
        fits = m * k * n <= most and max(m * k, k * n, m * n) <= 300_000
        return (m, k, n) if fits else self.sizes(most)

    def shapes(self, most=20_000_000, *, matrix_b=False):
        """Of a and b: vectors, matrices, and stacks that broadcast."""
        m, k, n = self.sizes(most)
        batch = self.choices((0, *[1, 2, 2, 3, 5] * 4, 17), k=self.choice((0, 0, 0, 0, 1, 1, 2, 3)))
        if math.prod(batch) * (m + 1) * (k + 1) * (n + 1) > min(most, 100_000):
            batch = []
        if self.specialised and m < 40:
            batch = [*batch[:1], self.randint(16, 40)]

        def shape(*core):
            own = batch[self.choice((0, 0, 0, 1, 3)) :]
            return (k,) if self.chance(0.1) else (*(self.choice((x, x, x, 1)) for x in own), *core)

        return shape(m, k), (k, n) if matrix_b else shape(k, n)

    def values(self, shape, dtype, flavour="whole"):
        """The flavour "wide" is for integers in an integer product, which wraps exactly."""
        if dtype.kind == "b":
            trues = np.asarray(self.rng.random(shape) < self.choice((0.02, 0.15, 0.5, 0.95)))
            return np.asarray(trues * np.uint8(self.choice((1, 1, 2, 128)))).view(bool)
        if flavour == "random":
            return np.asarray(draw(self.rng, shape, dtype))
        if flavour == "wide":
            full, limits = np.asarray(draw(self.rng, shape, dtype)), np.iinfo(dtype)
            shift = self.choice((0, self.randrange(limits.bits), limits.bits - 6))
            hidden = (limits.min, limits.max, limits.max >> self.randrange(limits.bits))
            return self.sprinkle(np.asarray(full >> shift), hidden)
        low = 0 if dtype.kind == "u" or flavour == "huge" else -7
        values = self.rng.integers(low, 8, shape).astype(dtype)
        if dtype.kind == "c" and flavour != "huge":
            values.imag = self.rng.integers(low, 8, shape)
        if is_float(dtype) and flavour == "special":
            self.sprinkle(values, (np.inf, -np.inf, np.inf, np.nan, -0.0))
        if is_float(dtype) and flavour in ("tiny", "huge") and self.chance(0.6):
            limits = ml_dtypes.finfo(dtype)
            huge = 2.0 ** (limits.maxexp - self.randint(3, 12))
            values *= dtype.type(huge if flavour == "huge" else limits.smallest_subnormal)
        return values

    def sprinkle(self, values, rare):
        for _ in range(self.choice((0, 1, 1, 3)) if values.size else 0):
            values.flat[self.choice((0, -1, self.randrange(values.size)))] = self.choice(rare)
        return values

    def _strides(self, shape, size, odd, repeats):
        axes, strides, stride = list(range(len(shape)))[::-1], [0] * len(shape), size
        if self.chance(0.35):
            axes[:2] = axes[1::-1]
        if self.chance(0.1):
            self.shuffle(axes)
        gaps = self.chance(0.45)
        for axis in axes:
            if gaps and self.chance(0.4):
                stride += self.choice((size, 3 * size, stride, 1 if odd else size))
            strides[axis] = stride * self.choice(
                (1, 1, 1, 1, -1, -1, int(not repeats)) if gaps else (1,)
            )
            stride *= max(shape[axis], 1)
        return strides

    def place(self, values, *, output=False, over=None, odd=True):
        """A copy in any layout, against a guard page. Operands may repeat, by zero strides.

        `over` is the number of an earlier array whose memory it shares, and doesn't overwrite.
        """
        dtype, shape, odd = values.dtype, values.shape, odd and self.chance(0.2)
        if odd and dtype != BFLOAT16 and self.chance(0.3):
            values = values.astype(dtype := dtype.newbyteorder())
        strides = self._strides(shape, dtype.itemsize, odd, not output)
        reaches = [
            (n - 1) * stride for n, stride in zip(shape, strides, strict=True) if values.size
        ]
        span = sum(map(abs, reaches)) + dtype.itemsize * bool(values.size)
        if over is None:
            arena, at_end = _arena(len(self.watched)), self.chance(0.6)
            gap = int(odd and self.chance(0.5))
        else:
            arena, at_end = self.watched[over][1:]
            gap = dtype.itemsize * self.choice((0, 0, 1, 5))
        start = _ARENA - span - gap if at_end else gap
        window = arena[max(start - _MARGIN, 0) : start + span + _MARGIN]
        array = np.ndarray(shape, dtype, arena, start - sum(r for r in reaches if r < 0), strides)
        if over is None:
            window[:] = self.choice((0xFF, 0x7B))  # as floats, NaN and very large
            array[...] = values
        self.watched.append((window, arena, at_end))
        return array

    def operands(self, shapes, dtypes, flavour, *, odd=True):
        a, b = (
            self.place(self.values(shape, dtype, flavour), odd=odd)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        )
        mirrors = a.ndim > 1 and a.dtype == b.dtype and a.mT.shape == b.shape
        return a, a.mT if mirrors and self.chance(0.7) else b

    def call(self, function, *arguments, writes=None, **keywords):
        """Its result, once it is known to have changed no byte outside `writes`."""
        self.calls.append((function, arguments, keywords))
        before = [window.tobytes() for window, _, _ in self.watched]
        old = None if writes is None else writes.copy()
        try:
            with rankone.threads(self.threads), noting(self.flags):
                result = function(*arguments, **keywords)
            if writes is not None:
                assert result is writes, "it didn't return its output"
                result = writes.astype(writes.dtype.newbyteorder("="))
                writes[...] = old
            return result
        finally:
            after = [window.tobytes() for window, _, _ in self.watched]
            assert before == after, "it wrote where it shouldn't"

    def __str__(self):
        def show(x):
            return f"<{x.dtype} {x.shape} by {x.strides}>" if isinstance(x, np.ndarray) else repr(x)

        lines = [f"threads={self.threads} invariant={self.invariant} stacks={self.specialised}"]
        for function, arguments, keywords in self.calls:
            given = [*map(show, arguments), *(f"{key}={show(x)}" for key, x in keywords.items())]
            lines.append(f"{function.__name__}({', '.join(given)})")
        return "\n".join(lines)
