from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp

from tests.helpers import first_phase, stripes
from zoo.layers.corruption import cross_entropy
from zoo.models import draw
from zoo.models.draw import DRAW
from zoo.models.draw.attention import Window

KEY = jax.random.key(0)
X = jax.random.uniform(KEY, (2, 3, 7, 7))


def test_a_narrow_grid_of_full_size_reads_the_image_back():
    window = Window.of(jnp.tile(jnp.array([0, 0, 0, -5.0, 0]), (2, 1)), (7, 7), 7)
    np.testing.assert_allclose(window.read(X, 7), X, atol=1e-3)
    np.testing.assert_allclose(window.write(X, (7, 7)), X, atol=1e-3)
    lower = window._replace(centre=window.centre + jnp.array([1, 0]))
    np.testing.assert_allclose(lower.read(X, 7)[:, :, :-1], X[:, :, 1:], atol=1e-3)


def test_reading_and_writing_are_adjoint_but_for_the_gain():
    x, w = X[..., :5], X[..., :3, :3] - 0.5
    window = Window.of(0.4 * jax.random.normal(KEY, (2, 5)), (7, 5), 3)
    read, written = (window.read(x, 3) * w).sum((1, 2, 3)), window.write(w, (7, 5)) * x
    np.testing.assert_allclose(read, window.gain**2 * written.sum((1, 2, 3)), rtol=1e-4)


@pytest.mark.parametrize("attention", [True, False])
def test_a_blank_canvas_costs_a_bit_for_each_pixel(attention):
    config = replace(draw.card.presets["tiny"].config, attention=attention)
    _, phase = first_phase(draw, config, stripes(shape=(28, 28, 1)))
    batch = {"image": stripes(4, (28, 28, 1))[0]}
    zeros = optax.tree.zeros_like(jax.eval_shape(phase.init, None, KEY, batch)["weights"])
    np.testing.assert_allclose(
        jax.jit(phase.evaluate)(zeros, batch, KEY)["loss"].total, 543.43, 1e-5
    )


def test_the_bound_is_the_mean_log_weight_and_importance_sampling_beats_it():
    net, count = DRAW((1, 4, 4), hidden=8, latents=2, read=2, write=2), 20_000
    x = jnp.tile(jnp.eye(4)[None, None], (count, 1, 1, 1))
    noise = jax.random.normal(KEY, (3, count, 2))
    shapes = jax.eval_shape(net.init, KEY, noise, x)
    variables = optax.tree.scale(0.25, optax.tree.random_like(KEY, shapes))
    trace = jax.jit(net.apply)(variables, noise, x)
    pixels = cross_entropy(trace.canvas[-1], x).sum((1, 2, 3))

    # z is triangular in the noise, so ln q(z | x) = ln N(noise) − Σ ln ∂z_i/∂noise_i.
    def log_sigma(one):
        jacobian = jax.jacfwd(lambda e: net.apply(variables, e[:, None], x[:1]).z.ravel())(one)
        return jnp.log(jnp.diag(jacobian.reshape(6, 6))).sum()

    log_ratio = jnp.sum(noise**2 - trace.z**2, (0, 2)) / 2 + jax.jit(jax.vmap(log_sigma, 1))(noise)
    np.testing.assert_allclose(trace.divergence.sum(0).mean(), -log_ratio.mean(), atol=0.04)
    bound = np.mean(pixels + trace.divergence.sum(0))
    assert np.log(count) - logsumexp(log_ratio - pixels) < bound - 0.1
    decoded = jax.jit(net.apply)(variables, trace.z)  # the decoder sees nothing but z
    np.testing.assert_allclose(decoded.canvas, trace.canvas, atol=1e-4)
