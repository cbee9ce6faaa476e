"""For models that should find edges in photographs: whitening, and a test of their filters."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

Images = Float[Array, "batch height width channels"]

CUTOFF = 0.4  # cycles per pixel. Beyond it there is mostly noise.
FLAT = 0.001  # a whitened image of less deviation is blank, and its noise is not amplified
ORIENTED = 0.5  # random filters of 8 pixels a side score about 0.15


def whiten(images: Images) -> Images:
    """Of intensities. Each comes out with unit variance, unless it is blank."""
    return from_spectrum(white_spectrum(images))


def white_spectrum(images: Images) -> Images:
    """Photographs have amplitudes of 1/f, so this multiplies by f (Olshausen and Field 1997).

    The cosine transform mirrors an image at its borders. Fourier's would see an edge at each.
    """
    (rows, columns), f = map(_cosines, images.shape[1:3]), frequencies(*images.shape[1:3])
    spectrum = jnp.einsum("uy,byxc,vx->buvc", rows, images, columns, precision="highest")
    white = spectrum * (f * np.exp(-((f / CUTOFF) ** 4)))[..., None]
    # Each to the same contrast, or the busiest textures would be all that is learned.
    return white / jnp.sqrt(jnp.square(white).mean((1, 2, 3), keepdims=True) + FLAT**2)


def from_spectrum(spectrum: Images) -> Images:
    rows, columns = map(_cosines, spectrum.shape[1:3])
    return jnp.einsum("uy,buvc,vx->byxc", rows, spectrum, columns, precision="highest")


def frequencies(height: int, width: int) -> Float[np.ndarray, "height width"]:
    f = np.hypot(np.arange(height)[:, None] / (2 * height), np.arange(width) / (2 * width))
    return f.astype(np.float32)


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
