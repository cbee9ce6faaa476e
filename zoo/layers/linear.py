"""Matrix products for sequences, whose factors may be bfloat16 but whose results are float32."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

WEIGHTS = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")


def product(
    x: Float[Array, "... inputs"], kernel: Float[Array, "inputs outputs"], dtype: Any
) -> Float[Array, "... outputs"]:
    """As rows, the kernel's gradient is one plain product, which a CPU does far faster."""
    rows = x.reshape(-1, x.shape[-1]).astype(dtype) @ kernel.astype(dtype)
    return rows.reshape(*x.shape[:-1], -1).astype(jnp.float32)


class Linear(nn.Module):
    features: int
    use_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        y = product(x, self.param("kernel", WEIGHTS, (x.shape[-1], self.features)), self.dtype)
        return y + self.param("bias", nn.initializers.zeros, y.shape[-1:]) if self.use_bias else y
