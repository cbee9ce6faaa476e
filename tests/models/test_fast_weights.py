"""The fast-weights cell against a plain loop, and its two memories against each other."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests.helpers import odd_images
from zoo.models.fast_weights import FastWeightsCell, glimpses

KEY, UNITS = jax.random.key(0), 12
INPUTS = np.random.RandomState(0).randn(7, 3, 5)  # time, batch, features


@pytest.fixture(autouse=True)
def _float64(request):
    with jax.enable_x64("variables" in request.fixturenames):
        yield


@pytest.fixture
def variables():
    cell, random = FastWeightsCell(UNITS), np.random.RandomState(1)
    shapes = jax.eval_shape(cell.init, KEY, cell.initialize_carry(KEY, (3, 5)), INPUTS[0])
    return {"params": jax.tree.map(lambda p: 0.4 * random.randn(*p.shape), shapes["params"])}


def unroll(cell, variables, inputs=INPUTS):
    carry, states, memories = cell.initialize_carry(KEY, inputs.shape[1:]), [], []
    for x in inputs:
        carry, h = cell.apply(variables, carry, x)
        states.append(h)
        memories.append(carry[1])
    return jnp.stack(states), memories


def plain_loop(p, sequence, decay, rate, inner_steps):
    h, A, states = np.zeros(UNITS), np.zeros((UNITS, UNITS)), []
    for x in sequence:
        z = h @ p["W"]["kernel"] + x @ p["C"]["kernel"] + p["C"]["bias"]
        h = np.maximum(z, 0)
        for _ in range(inner_steps):
            a = z + A @ h
            a = (a - a.mean()) / np.sqrt(a.var() + 1e-5)
            h = np.maximum(a * p["LayerNorm_0"]["scale"] + p["LayerNorm_0"]["bias"], 0)
        A = decay * A + rate * np.outer(h, h)
        states.append(h)
    return states


@pytest.mark.parametrize("memory", ["attention", "matrix"])
@pytest.mark.parametrize("inner_steps", [1, 3])
def test_each_example_follows_the_plain_loop_alone(variables, memory, inner_steps):
    states, _ = unroll(FastWeightsCell(UNITS, 0.8, 0.4, inner_steps, memory), variables)
    for i in range(3):
        expected = plain_loop(variables["params"], INPUTS[:, i], 0.8, 0.4, inner_steps)
        np.testing.assert_allclose(states[:, i], expected, atol=1e-12)


def test_the_two_memories_have_the_same_gradient_and_it_flows_through_them(variables):
    @functools.partial(jax.jit, static_argnums=1)
    def energy(variables, memory):
        return jnp.square(unroll(FastWeightsCell(UNITS, memory=memory), variables)[0][-1]).sum()

    attention, matrix = (jax.grad(energy)(variables, memory) for memory in ("attention", "matrix"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), attention, matrix)
    higher, lower = (
        energy(jax.tree.map(lambda p, step=step: p + step, variables), "matrix")
        for step in (1e-6, -1e-6)
    )
    slope = sum(leaf.sum() for leaf in jax.tree.leaves(matrix))
    np.testing.assert_allclose(slope, (higher - lower) / 2e-6, rtol=1e-6)


def test_without_fast_learning_it_is_a_layer_normalised_rnn(variables):
    p, h = variables["params"], np.zeros((3, UNITS))
    for x in INPUTS:
        z = h @ p["W"]["kernel"] + x @ p["C"]["kernel"] + p["C"]["bias"]
        h = nn.relu(nn.LayerNorm(1e-5).apply({"params": p["LayerNorm_0"]}, z))
    np.testing.assert_allclose(
        unroll(FastWeightsCell(UNITS, rate=0), variables)[0][-1], h, atol=1e-12
    )


def test_the_matrix_is_symmetric_positive_and_of_low_rank(variables):
    _, memories = unroll(FastWeightsCell(UNITS, memory="matrix"), variables)
    for t, (A,) in enumerate(memories):
        np.testing.assert_allclose(A, A.swapaxes(1, 2), atol=1e-14)
        assert np.linalg.eigvalsh(A).min() > -1e-12
        assert (np.linalg.matrix_rank(A) == t).all()


def test_the_matrix_form_runs_in_flaxs_own_rnn(variables):
    cell = FastWeightsCell(UNITS, memory="matrix")
    states = nn.RNN(cell, time_major=True).apply({"params": {"cell": variables["params"]}}, INPUTS)
    np.testing.assert_allclose(states, unroll(cell, variables)[0], atol=1e-12)


def test_glimpses_go_coarse_fine_and_coarse_through_each_quadrant():
    image = np.random.RandomState(0).rand(28, 28).astype(np.float32)
    [seen] = glimpses(image[None, ..., None])
    np.testing.assert_array_equal(seen[:, 49:], np.eye(24))
    views, quadrant = seen[6:12, :49].reshape(6, 7, 7), image[:14, 14:]
    np.testing.assert_array_equal(np.block([[*views[1:3]], [*views[3:5]]]), quadrant)
    for coarse in (views[0], views[5]):
        np.testing.assert_allclose(coarse, quadrant.reshape(7, 2, 7, 2).mean((1, 3)), atol=1e-6)


def test_it_learns_images_from_glimpses():
    images, labels = odd_images()
    run = zoo.train("fast_weights", preset="tiny", data=(images, labels), steps=200)
    assert (run.predict(images).argmax(-1) == labels).mean() > 0.95


def test_baselines_beside_a_run_train_as_they_would_alone():
    flags = {"preset": "tiny", "pairs": 1, "steps": 20}
    together = zoo.train("fast_weights", **flags | {"baselines": True})
    for cell, suffix in (("fast_weights", ""), ("lstm", "/lstm"), ("irnn", "/irnn")):
        alone = zoo.train("fast_weights", **flags | {"baselines": False, "cell": cell})
        expected = pytest.approx(alone.history[-1]["val/loss"], rel=1e-3)
        assert together.history[-1][f"val/loss{suffix}"] == expected
    assert together.predict(["c9??c", "k2??k"]).argmax(-1).tolist() == [9, 2]
