"""A waveform becomes frames of log-mel energies: 25 ms long, and 10 ms apart."""

import functools

import numpy as np
from jaxtyping import Float, UInt8

FRAMES_PER_SECOND, FRAME_SECONDS = 100, 0.025
FEWEST_FRAMES = 10  # a shorter recording is filled up with silence
DECIBELS = 80  # from the byte 0 to 255, which is the recording's loudest band


def log_mel(
    samples: Float[np.ndarray, "time"], rate: int, bands: int
) -> UInt8[np.ndarray, "frames bands"]:
    """Relative to its own peak, so that the gain of a microphone changes nothing."""
    hop, size = round(rate / FRAMES_PER_SECOND), round(rate * FRAME_SECONDS)
    samples = samples - samples.mean()
    samples = np.append(samples[:1], samples[1:] - 0.97 * samples[:-1])  # lifts the high bands
    samples = np.pad(samples, (0, max(0, size + (FEWEST_FRAMES - 1) * hop - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[::hop] * np.hamming(size)
    points = 2 ** (2 * size - 1).bit_length()
    energy = abs(np.fft.rfft(frames, points)) ** 2 @ filters(rate, points, bands) + 1e-30
    decibels = 10 * np.log10(energy / max(energy.max(), 1e-20))
    return np.rint(255 * (1 + decibels / DECIBELS).clip(0, 1)).astype(np.uint8)


def corners(rate: int, bands: int) -> Float[np.ndarray, "bands+2"]:
    """In hertz, evenly spaced in mel = 2595·log₁₀(1 + f/700). Band i peaks at corner i + 1."""
    return np.geomspace(700, 700 + rate / 2, bands + 2) - 700


@functools.cache
def filters(rate: int, points: int, bands: int) -> Float[np.ndarray, "frequencies bands"]:
    hertz, at = np.fft.rfftfreq(points, 1 / rate), corners(rate, bands)
    return np.stack([np.interp(hertz, at[i : i + 3], [0, 1, 0]) for i in range(bands)], 1)


def resampled(samples: np.ndarray, rate: int, to: int) -> np.ndarray:
    if rate == to:
        return samples
    from scipy.signal import resample_poly

    return resample_poly(samples, to, rate)
