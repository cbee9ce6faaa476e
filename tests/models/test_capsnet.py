"""Routing by agreement against the paper's procedure, written as loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests.helpers import stripes
from zoo.models.capsnet import routing
from zoo.models.capsnet.routing import CapsNet, route, squash

KEY = jax.random.key(0)
VOTES = np.random.RandomState(0).randn(6, 3, 10, 4).astype(np.float32)  # i, batch, j, dimension


def procedure_1(votes, iterations):
    children, parents, _ = votes.shape
    b = np.zeros((children, parents))
    for _ in range(iterations):
        c = np.exp(b) / np.exp(b).sum(1, keepdims=True)
        s = [sum(c[i, j] * votes[i, j] for i in range(children)) for j in range(parents)]
        v = [x @ x / (1 + x @ x) * x / np.sqrt(x @ x) for x in s]
        for i, j in np.ndindex(children, parents):
            b[i, j] += votes[i, j] @ v[j]
    return v


@pytest.mark.parametrize("iterations", [1, 3])
def test_each_example_is_routed_as_in_the_paper(iterations):
    v, c = route(VOTES, iterations)
    np.testing.assert_allclose(
        v, [procedure_1(VOTES[:, n], iterations) for n in range(3)], atol=1e-5
    )
    np.testing.assert_allclose(c.sum(-1), 1, rtol=1e-5)


def test_one_iteration_couples_uniformly():
    np.testing.assert_allclose(route(VOTES, 1)[1], 1 / 10, rtol=1e-6)


def test_coupling_rises_to_the_parent_on_which_votes_agree():
    votes = np.stack([VOTES[0], -VOTES[0]] * 3)  # they cancel in pairs
    votes[:, :, 7] = votes[0, :, 7]
    couplings = np.array([route(votes, n)[1][..., 7] for n in range(1, 5)])
    assert (np.diff(couplings, axis=0) > 0).all()


def test_a_zero_vector_has_finite_gradients():
    def margin(votes):
        return routing.margin_loss(route(votes, 3)[0], np.zeros(3, int)).sum()

    assert np.isfinite(jax.jit(jax.grad(margin))(jnp.zeros(VOTES.shape))).all()
    np.testing.assert_allclose(
        squash(jnp.array([[0.0, 0], [3, 4]])), [[0, 0], [15 / 26, 20 / 26]], 1e-6
    )


def test_the_loss_is_the_margin_plus_the_summed_squared_error():
    v, images = np.array([[[0.6, 0], [0, 0.5], [0.05, 0]]]), np.zeros((1, 28, 28, 1))
    found = routing.loss(v, images + 0.5, images, np.array([0]))
    assert found == pytest.approx(0.3**2 + 0.5 * 0.4**2 + 0.0005 * 784 * 0.25)


@pytest.mark.parametrize("shape", [(2, 20, 20, 3), (1, 9, 14, 2)])
def test_patches_times_a_matrix_are_a_strided_convolution(shape):
    x, layer = jax.random.normal(KEY, shape), routing.StridedConv(4)
    variables = jax.jit(layer.init)(KEY, x)
    kernel = variables["params"]["patches"]["kernel"]
    layout = "NHWC", "HWIO", "NHWC"
    expected = jax.lax.conv_general_dilated(x, kernel, (2, 2), "VALID", dimension_numbers=layout)
    np.testing.assert_allclose(jax.jit(layer.apply)(variables, x), expected, atol=1e-4)


def test_the_published_net_has_its_parameters():
    shapes = jax.eval_shape(CapsNet((28, 28, 1), 10).init, KEY, jnp.zeros((1, 28, 28, 1)))["params"]
    sizes = {name: sum(x.size for x in jax.tree.leaves(part)) for name, part in shapes.items()}
    assert sizes["features"] + sizes["primary"] + sizes["W"] == 6_804_224
    assert sum(sizes.values()) == 8_215_568


def test_a_run_draws_the_predicted_class_and_never_the_label():
    images, labels = stripes(shape=(18, 18, 1))
    run = zoo.train("capsnet", preset="tiny", data=(images, labels), image_size=None, steps=20)
    v, drawn = run.embed(images), run.reconstruct(images)
    winners = np.linalg.norm(v, axis=-1).argmax(-1)
    assert (run.predict(images).argmax(-1) == winners).all()
    np.testing.assert_allclose(run.decode(v * np.eye(3)[winners][..., None]), drawn, atol=1e-6)

    wrong = (labels + 1) % 3  # which must change the margin, and not the drawing
    rows = jax.jit(run.recipe.phases[0].evaluate)(
        run.params, {"image": images, "label": wrong}, KEY
    )
    expected = routing.loss(v, drawn, images / 255, wrong)
    np.testing.assert_allclose(rows["loss"].total, expected, rtol=1e-4)


def test_without_a_decoder_it_does_not_draw():
    run = zoo.train("capsnet", preset="tiny", data=stripes(), reconstruction=0, steps=2)
    with pytest.raises(zoo.Refusal, match="cannot reconstruct"):
        run.reconstruct(stripes()[0])


@pytest.mark.parametrize(("side", "advice"), [(16, 17), (65, 64)])
def test_it_names_an_image_size_that_fits(side, advice):
    with pytest.raises(zoo.Refusal, match=f"17 to 64 pixels.*--image-size {advice}"):
        zoo.train("capsnet", data=stripes(6, (side, side, 1)))
