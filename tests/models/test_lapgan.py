from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import softplus

import zoo
from tests.helpers import first_phase, stripes
from zoo.models import lapgan
from zoo.models.lapgan import Discriminator, Generator, pyramid
from zoo.recipe import Clock

KEY = jax.random.key(0)


@pytest.mark.parametrize("size", [(28, 28), (32, 32), (22, 27), (5, 8), (1, 40)])
def test_true_residuals_rebuild_the_image(size):
    images, levels = jax.random.uniform(KEY, (2, *size, 3)), pyramid.sizes(size, 8)
    assert max(levels[0]) <= 8

    @jax.jit
    def rebuilt(images):
        image = jnp.zeros((2, *levels[0], 3))
        for level, (_, residual) in zip(levels, pyramid.decomposed(images, levels), strict=True):
            image = pyramid.resized(image, level) + residual
        return image

    np.testing.assert_allclose(rebuilt(images), images, atol=1e-5)


def test_with_the_coarse_image_fixed_the_detail_varies_with_the_noise():
    run = zoo.train("lapgan", preset="tiny")
    digit = run.spec.standardize(zoo.load_data("mnist_5k")["test"]["image"][:1])
    low, real = pyramid.decomposed(digit, [(14, 14), (28, 28)])[1]
    z = jax.random.uniform(KEY, (20, 28, 28, 1), minval=-1)
    trained = {"params": run.params["params"]["generator_1"]}
    details = Generator(4, 3).apply(trained, z, low.repeat(20, 0))
    assert details.std(0).mean() > 0.05 * real.std()


def test_one_sum_gives_each_net_the_gradient_of_its_own_loss():
    plain = {"optimizer": "sgd", "learning_rate": 1.0, "schedule": "constant", "classifier": False}
    spec, phase = first_phase(lapgan, replace(lapgan.Config(units=8), **plain), stripes())
    batch = {"image": stripes(5)[0]}
    state = jax.jit(phase.init)(None, KEY, batch)
    before, h = state["weights"]["params"], spec.standardize(batch["image"])
    after = jax.jit(phase.step)(state, batch, KEY, Clock(0, 1))[0]["weights"]["params"]
    z = jax.random.uniform(jax.random.fold_in(KEY, 0), h.shape, minval=-1)

    def losses(g, d):
        fake = Generator(8).apply({"params": g}, z, 0 * h)
        real, fake = (Discriminator(8).apply({"params": d}, x, 0 * h) for x in (h, fake))
        return softplus(-fake).mean(), (softplus(-real) + softplus(fake)).mean()

    names = "generator_0", "discriminator_0"
    for i, name in enumerate(names):
        own = jax.jit(jax.grad(lambda *nets, i=i: losses(*nets)[i], i))(*map(before.get, names))
        moved = jax.tree.map(jnp.subtract, before[name], after[name])
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), moved, own)


def test_unlabelled_images_need_no_judge_and_more_samples_extend_fewer():
    run = zoo.train("lapgan", preset="tiny", data=stripes()[0], steps=4)
    assert "val/classes_covered" not in run.metrics
    many = run.sample(100)
    np.testing.assert_array_equal(run.sample(3), many[:3])
    assert len(np.unique(many, axis=0)) == 100
    with pytest.raises(zoo.Refusal, match="no options, such as --temperature"):
        run.sample(temperature=1)
