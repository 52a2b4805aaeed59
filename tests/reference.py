"""The summation order of docs/numerics.md in plain NumPy. It shares no code with rankone."""

import numpy as np


def _two_sum(x, y):
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def _odd_sum(x, y):
    """x + y in float64, rounded to odd."""
    total, error = _two_sum(x, y)
    nudge = (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(x):
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fma(x, y, z):
    """x·y + z rounded once (Boldo and Melquiond), for values far from overflow and underflow."""
    if z.dtype == np.float32:
        return _odd_sum(x.astype(float) * y, z.astype(float)).astype(np.float32)
    (x_high, x_low), (y_high, y_low), product = _halves(x), _halves(y), x * y
    error = (x_high * y_high - product + x_high * y_low + x_low * y_high) + x_low * y_low
    total, remainder = _two_sum(z, product)
    return total + _odd_sum(remainder, error)


def unfused(x, y, z):
    return x * y + z


def _chains(a, b, step):
    """Sum over the first axis, one multiply-add after another. Complex keeps four chains."""
    if a.dtype.kind == "c":
        rr, ii, ri, ir = (
            _chains(x, y, step)
            for x, y in [(a.real, b.real), (a.imag, b.imag), (a.real, b.imag), (a.imag, b.real)]
        )
        return ((rr - ii) + 1j * (ri + ir)).astype(a.dtype)
    total = np.zeros(np.broadcast_shapes(a.shape[1:], b.shape[1:]), a.dtype)
    for x, y in zip(a, b, strict=True):
        total = step(x, y, total)
    return total


def _cut(x, length):
    """The first axis in pieces of `length`, padded with zeros, which change no sum."""
    padding = np.zeros((-len(x) % length, *x.shape[1:]), x.dtype)
    return np.concatenate([x, padding]).reshape(-1, length, *x.shape[1:])


def matmul(a, b, *, along_k=False, step=fma):
    """a @ b for matrices, or stacks of one rank, of one dtype."""
    a, b = np.moveaxis(a, -1, 0)[..., None], np.moveaxis(b, -2, 0)[..., None, :]
    total = np.zeros(np.broadcast_shapes(a.shape[1:], b.shape[1:]), a.dtype)
    for start in range(0, len(a), 64 * 256):
        group = [x[start : start + 64 * 256] for x in (a, b)]
        if along_k:
            sums = _chains(
                *(_cut(x, (64 if a.dtype.kind == "c" else 128) // a.itemsize) for x in group), step
            )
            while len(sums) > 1:
                sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
        else:
            sums = _chains(*(_cut(x, min(256, len(x))).swapaxes(0, 1) for x in group), step)
        total = total + sum(sums)
    return total
