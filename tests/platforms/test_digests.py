"""Fixed products have the same bits on every machine: those recorded in digests.json.

`PYTHONPATH=tests python tests/platforms/test_digests.py` writes that file from the reference.
"""

import hashlib
import json
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import reference
from support import expected_product, laid_out

import rankone

RECORD = Path(__file__).with_name("digests.json")
INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
STEPS = {"fused": reference.fma, "unfused": reference.unfused}


def fixed(shape, dtype, seed):
    """Values from a hash by exact steps, as NumPy's random streams may change between versions."""
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        return fixed((*shape, 2), part, seed).view(dtype)[..., 0]
    noise = hashlib.shake_128(f"{seed}{shape}".encode()).digest(8 * math.prod(shape))
    words = np.frombuffer(noise, "<i8").reshape(shape)
    if dtype.kind == "b":  # so sparse that about half of the results are false
        return words % math.isqrt(2 * shape[-1 if seed == "a" else -2]) == 0
    if dtype.kind in "iu":
        return words.astype(dtype)
    digits = ml_dtypes.finfo(dtype).nmant + 1
    return ((words >> 63 - digits) / 2.0**digits / (1 << (words & 3))).astype(dtype)


def operands(name):
    """A pair for each way through the library."""
    dtype = np.dtype(name)

    def pair(m, k, n, *batch):
        return fixed((*batch, m, k), dtype, "a"), fixed((*batch, k, n), dtype, "b")

    a, b = pair(24, 531, 131)
    pairs = {
        "tiny": pair(2, 7, 3),
        "blocked": (a, laid_out(b, "stepped")),
        "one row": pair(1, 300, 531),
        "along k": pair(7, 333, 1),
        "two groups": pair(2, 17000, 3),
        "two groups along k": pair(1, 17000, 1),
        "triangle": (gram := fixed((48, 40), dtype, "a"), gram.T),
        "stack": pair(3, 3, 3, 50),
    }
    if dtype.kind in "iu" and dtype.itemsize >= 4:  # these are multiplied by their magnitude
        for bits in (7, 11):
            pairs[f"{bits} bits"] = tuple(x >> 8 * dtype.itemsize - bits for x in (a, b))
    return pairs


def digests(dtype, multiply):
    return {
        case: hashlib.sha256(multiply(*pair).tobytes()).hexdigest()[:16]
        for case, pair in operands(dtype).items()
    }


def from_reference(dtype, rounding):
    return digests(dtype, lambda a, b: expected_product(a, b, step=STEPS[rounding]))


def roundings(dtype):
    return list(STEPS) if dtype in FLOATS else ["fused"]


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORD.read_text())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reference_gives_the_recorded_bits(recorded, dtype):
    assert {each: from_reference(dtype, each) for each in roundings(dtype)} == recorded[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_target_gives_the_recorded_bits(recorded, target, eager_stacks, dtype):
    rounding = roundings(dtype)[0 if target.fma else -1]
    assert digests(dtype, rankone.matmul) == recorded[dtype][rounding]


if __name__ == "__main__":
    record = {x: {each: from_reference(x, each) for each in roundings(x)} for x in DTYPES}
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
