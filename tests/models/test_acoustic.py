import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile

import zoo
from zoo.data import audio, generated
from zoo.models.acoustic import AcousticModel
from zoo.models.acoustic.hmm import flat_start, viterbi


@pytest.mark.parametrize("seed", range(8))
def test_viterbi_finds_the_best_of_all_paths_and_ignores_padding(seed):
    random, length = np.random.RandomState(seed), 2 + seed % 5
    emissions, stay = random.randn(8, 4), random.uniform(0.1, 0.9, 4)

    def score(path):
        moves = [stay[a] if a == b else 1 - stay[a] for a, b in itertools.pairwise(path)]
        return emissions[range(length), path].sum() + np.log(moves).sum()

    every = itertools.product(range(4), repeat=length)
    best = max((x for x in every if x[0] < 2 <= x[-1] and {*np.diff(x)} <= {0, 1}), key=score)
    ours, path = jax.jit(viterbi)(emissions, stay, length)
    assert path[:length].tolist() == list(best)
    assert float(ours) == pytest.approx(score(best), abs=1e-5)


def test_the_flat_start_shares_the_loud_frames_evenly():
    loudness = np.array([0, 0, 9, 9, 1, 9, 9, 9, 0, 0, 9])
    assert flat_start(loudness, 10, 3, 5)[:10].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_window_never_sees_the_padding():
    net, frames = AcousticModel(4, 2, (8,)), np.random.RandomState(0).randn(1, 9, 3)
    variables = net.init(jax.random.key(0), frames, np.array([6]), False)
    padded, bare = (net.apply(variables, x, np.array([6]), False) for x in (frames, frames[:, :6]))
    np.testing.assert_allclose(padded[:, :6], bare, atol=1e-6)


@pytest.mark.parametrize("hertz", [300, 1000, 3100])
def test_a_tone_peaks_in_its_mel_band_at_any_gain(hertz):
    tone = np.sin(2 * np.pi * hertz * np.arange(8000) / 8000)
    frames = audio.log_mel(tone, 8000, 40)
    band = 41 * np.log10(1 + hertz / 700) / np.log10(1 + 4000 / 700) - 1
    assert frames.shape == (98, 40)
    assert set(frames.argmax(1)) == {round(band)}
    np.testing.assert_array_equal(audio.log_mel(tone / 64, 8000, 40), frames)


@pytest.mark.slow
def test_it_names_new_files_at_any_rate_and_new_arrays():
    run, held_out = zoo.train("acoustic", preset="tiny"), generated.tunes().parts["test"][:6]
    Path("new").mkdir()
    for i, (samples, rate, *_) in enumerate(held_out):
        stereo = np.stack([audio.resampled(samples / 256, rate, 44_100)] * 2, 1)
        soundfile.write(f"new/{i}.flac", stereo, 44_100)
    assert [x["label"] for x in run.answers("new")] == [x.label for x in held_out]
    assert [x["label"] for x in run.answers([x.samples for x in held_out])] == [
        x.label for x in held_out
    ]
