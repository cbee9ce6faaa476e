"""Dynamic fixed point: a group of values shares one exponent, which follows their size."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

FLOAT = 32  # this many bits stand for float32, with no rounding
OVERFLOW_LIMIT = 1e-4  # the part of a group that may lie beyond its range
EXPONENTS = -40, 40  # a group of zeros would otherwise lower its exponent for ever


def two_to(exponent: Array) -> Array:
    """Exactly, unlike exp2 on some devices. `jnp.ldexp` takes far longer to compile."""
    return jax.lax.bitcast_convert_type((jnp.int32(exponent) + 127) << 23, jnp.float32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def quantize(x: Array, exponent: Array, bits: int) -> Array:
    """The nearest of the values within ±2^I that a sign and B = `bits` − 1 digits can hold."""
    if bits >= FLOAT:
        return x
    B = bits - 1
    step = two_to(exponent - B)  # 2^(I − B)
    return jnp.round(x / step).clip(1 - 2**B, 2**B - 1) * step


# Training takes no derivative of this. It lets `zoo eval --adversarial` see through the rounding.
quantize.defjvp(lambda bits, primals, tangents: (quantize(*primals, bits), tangents[0]))


def fitted(x: Array) -> Array:
    """The least exponent whose range holds all of x."""
    return jnp.floor(jnp.log2(abs(x).max()) + 1).clip(*EXPONENTS).astype(jnp.int32)


def revised(q: Array, exponent: Array, bits: int) -> Array:
    """One up if too much of the rounded group q overflowed, one down if half the range would do."""
    top = (1 - 2.0 ** (1 - min(bits, 24))) * two_to(exponent)  # where `quantize` clips
    overflows, would_overflow = (jnp.mean(abs(q) >= x) > OVERFLOW_LIMIT for x in (top, top / 2))
    return jnp.where(overflows, exponent + 1, exponent - ~would_overflow).clip(*EXPONENTS)


class Groups:
    """Rounds each named group of one step's values, and notes them for `revision`."""

    def __init__(self, exponents: dict[str, Array], bits: int) -> None:
        """A group that `exponents` lacks gets the one that fits it."""
        self.exponents, self._bits = dict(exponents), bits
        self._seen: dict[str, tuple[Array, int]] = {}

    def __call__(self, name: str, x: Array, bits: int | None = None) -> Array:
        if name not in self.exponents:
            self.exponents[name] = fitted(x)
        q = quantize(x, self.exponents[name], bits or self._bits)
        self._seen[name] = q, bits or self._bits
        return q

    def revision(self) -> dict[str, Array]:
        return {k: revised(q, self.exponents[k], bits) for k, (q, bits) in self._seen.items()}
