from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import logsumexp

import zoo
from tests.helpers import stripes
from zoo.layers import edges
from zoo.layers.convolution import by_patches
from zoo.models.conv_dbn.machine import ConvRBM, one_of_each_block

KEY = jax.random.key(0)
RANDOM = np.random.RandomState(0)
MACHINE = ConvRBM(*(jnp.float32(RANDOM.randn(*shape)) for shape in [(3, 3, 2, 5), (2,), (5,)]), 2)
V = jnp.float32(RANDOM.rand(4, 6, 8, 2))


def drives(v):
    """I of one image, by SciPy: [rows, columns, filters]."""
    maps = [correlate(v, MACHINE.W[..., k], "valid")[..., 0] for k in range(5)]
    return np.stack(maps, -1) + MACHINE.c


def test_a_blocks_probabilities_and_free_energy_are_those_of_its_five_states():
    drive, hidden, total = drives(V[0]), MACHINE.hidden(V)[0], np.sum(V[0] * MACHINE.b)
    for row, column, k in np.ndindex(2, 3, 5):
        block = drive[2 * row : 2 * row + 2, 2 * column : 2 * column + 2, k]
        merits = np.append(block, 0)  # −E with each unit on, and with none
        total += logsumexp(merits)
        np.testing.assert_allclose(hidden[row, column, :, k], jax.nn.softmax(merits)[:4], atol=1e-5)
    np.testing.assert_allclose(MACHINE.free_energy(V)[0], -total, rtol=1e-5)


def test_a_block_of_one_is_a_sigmoid():
    pooled = replace(MACHINE, pool=1).pooled(V)[0]
    np.testing.assert_allclose(pooled, jax.nn.sigmoid(drives(V[0])), atol=1e-5)


@pytest.mark.parametrize("convolve", [None, by_patches])
def test_down_is_the_adjoint_of_up(convolve):
    machine = replace(MACHINE, convolve=convolve)
    h = jax.random.normal(KEY, (4, 2, 3, 4, 5))
    np.testing.assert_allclose(np.sum(machine.up(V) * h), np.sum(V * machine.down(h)), rtol=1e-4)


def test_at_most_one_unit_of_a_block_is_drawn_and_each_with_its_chance():
    chances = jnp.broadcast_to(jnp.array([0.1, 0, 0.4, 0.2])[:, None], (20_000, 1, 1, 4, 1))
    units = one_of_each_block(KEY, chances)
    assert units.sum(3).max() == 1
    np.testing.assert_allclose(units.mean(0), chances[0], atol=0.01)


def test_whitening_flattens_a_photographs_spectrum():
    images = zoo.load_data("patches_48")["val"]["image"] / np.float32(255)

    def slope(x):
        window = np.outer(*[np.hanning(48)] * 2)
        power = np.square(abs(np.fft.fft2((x - x.mean((1, 2), keepdims=True))[..., 0] * window)))
        return power[:, 0, 3].mean() / power[:, 0, 12].mean()

    assert slope(images) > 8
    assert 0.5 < slope(np.asarray(edges.whiten(images))) < 3


def test_stripes_are_oriented_and_noise_and_spots_are_not():
    y, x = np.indices((10, 10)) - 4.5
    spot = np.exp(-(x**2 + y**2) / 8)
    gabors = [spot * np.cos(1.5 * (x * np.cos(a) + y * np.sin(a))) for a in (0, 0.5, 2)]
    found = edges.orientations(np.array(gabors)[..., None])
    np.testing.assert_allclose(found / abs(found), np.exp(2j * np.array([0, 0.5, 2])), atol=0.05)
    assert edges.oriented_share(np.array(gabors)[..., None]) == 1
    assert edges.oriented_share(np.array([spot, *RANDOM.randn(200, 10, 10)])[..., None]) < 0.01


def test_images_too_small_for_the_layers_are_refused():
    with pytest.raises(zoo.Refusal, match="Add --image-size 37"):
        zoo.train("conv_dbn", preset="paper", data=stripes())
    with pytest.raises(zoo.Refusal, match="--sides needs a value for each of the 3"):
        zoo.train("conv_dbn", filters=[4, 4, 4], data=stripes())


@pytest.mark.slow
def test_it_finds_edges_in_photographs():
    run = zoo.train("conv_dbn")
    assert run.metrics["val/oriented_filters"] >= 0.5
    assert run.metrics["val/activity"] < 2 * run.config.activities[1]
    second = np.reshape(run.params["params"]["layers_1"]["kernel"], (-1, 24)).T
    assert np.median(np.corrcoef(second)) < 0.5  # its filters have not all become one
