"""JAX, compiled beforehand, on arrays that are already on its device."""

import os
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.peers import as_stored
from rankone.bench.cases import Array, Contender


def limit_threads(threads: int) -> None:
    os.environ["PJRT_NPROC"] = str(threads)  # read when the first array is made
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a hand-off for each call


def _finished(compiled: Any, a: jax.Array, b: jax.Array) -> Any:
    return compiled(a, b).block_until_ready()


def matmul(a: Array, b: Array, dtype: Any = None) -> Contender:
    (a, a_axes), (b, b_axes) = as_stored(a), as_stored(b)
    result = jnp.float32 if a.dtype.name == "bfloat16" else dtype

    def multiply(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.matmul(x.transpose(a_axes), y.transpose(b_axes), preferred_element_type=result)

    operands = jax.block_until_ready((jnp.array(a), jnp.array(b)))
    return Contender(partial(_finished, jax.jit(multiply).lower(*operands).compile(), *operands))
