"""For models that should find edges in photographs: whitening, and a test of their filters."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

Images = Float[Array, "batch height width channels"]

CUTOFF = 0.4  # cycles per pixel. Beyond it there is mostly noise.
ORIENTED = 0.5  # random filters of 8 pixels a side score about 0.15


def whiten(images: Images) -> Images:
    """Photographs have amplitudes of 1/f, so this multiplies by f (Olshausen and Field 1997).

    The cosine transform mirrors an image at its borders. Fourier's would see an edge at each.
    """
    _, height, width, _ = images.shape
    rows, columns = _cosines(height), _cosines(width)
    f = np.hypot(np.arange(height)[:, None] / (2 * height), np.arange(width) / (2 * width))
    gain = (f * np.exp(-((f / CUTOFF) ** 4))).astype(np.float32)[..., None]
    spectrum = jnp.einsum("uy,byxc,vx->buvc", rows, images, columns, precision="highest")
    return jnp.einsum("uy,buvc,vx->byxc", rows, gain * spectrum, columns, precision="highest")


def contrast(images: Images) -> Array:
    """The deviation of these images once they are whitened."""
    return whiten(images).std() + 1e-6


def _cosines(n: int) -> np.ndarray:
    """The orthonormal DCT-II, as a matrix."""
    waves = np.cos(np.pi * np.arange(n)[:, None] * (np.arange(n) + 0.5) / n)
    return (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)


def orientations(filters: np.ndarray) -> Complex[np.ndarray, "count"]:
    """The mean of exp(2iθ) over each filter's power: of length 1 for stripes, and 0 for a spot.

    `filters` are [count, height, width, channels].
    """
    size = 2 * max(filters.shape[1:3])
    centred = filters - filters.mean((1, 2), keepdims=True)
    power = np.square(abs(np.fft.fft2(centred, (size, size), (1, 2)))).sum(-1)
    frequency = np.fft.fftfreq(size) + 1j * np.fft.fftfreq(size)[:, None]
    turn = np.exp(2j * np.angle(frequency))
    return (power * turn).sum((1, 2)) / (power.sum((1, 2)) + 1e-30)


def oriented_share(filters: np.ndarray) -> float:
    return float(np.mean(abs(orientations(filters)) > ORIENTED))
