import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zoo
from tests.helpers import stripes
from zoo.data import ImageSpec
from zoo.models import convnet
from zoo.models.convnet import networks, whitened

KEY = jax.random.key(0)
ARCHITECTURES = ["small", "resnet", "alexnet", "inception"]


def network(shape, classes=10, **options):
    spec = ImageSpec(shape=shape, classes=tuple(map(str, range(classes))), mean=(0.0,), std=(1.0,))
    return convnet.network(convnet.Config(**options), spec)


class OneConvolution(networks.Network):
    @nn.compact
    def __call__(self, x, **options):
        return self.conv(x, 3, size=3, **options)


class OneBlock(networks.ResNet):
    @nn.compact
    def __call__(self, x, channels):
        return self.block(x, channels, stride=1, train=False)


def test_a_convolution_is_cross_correlation():
    x = np.random.RandomState(0).randn(2, 7, 6, 2).astype(np.float32)
    y, variables = OneConvolution(1).init_with_output(KEY, x, stride=2)
    kernel = np.asarray(variables["params"]["Conv_0"]["kernel"])
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    for n, i, j, out in np.ndindex(y.shape):
        patch = padded[n, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3]
        assert np.asarray(y)[n, i, j, out] == pytest.approx(
            (patch * kernel[..., out]).sum(), abs=1e-5
        )


def test_a_circular_convolution_commutes_with_shifts():
    x = jax.random.normal(KEY, (1, 6, 6, 2))
    y, variables = OneConvolution(1).init_with_output(KEY, x, padding="CIRCULAR")
    shifted = OneConvolution(1).apply(variables, jnp.roll(x, (2, 1), (1, 2)), padding="CIRCULAR")
    np.testing.assert_allclose(shifted, jnp.roll(y, (2, 1), (1, 2)), atol=1e-5)


@pytest.mark.parametrize(("depth", "channels", "last"), [(20, 8, 1), (18, 8, 1), (50, 2, 2)])
def test_a_residual_block_with_a_silent_branch_is_the_identity(depth, channels, last):
    x, block = jnp.abs(jax.random.normal(KEY, (2, 4, 4, 8))), OneBlock(1, depth=depth)
    y, variables = block.init_with_output(KEY, x, channels)
    assert not np.allclose(y, x)
    variables["params"][f"BatchNorm_{last}"]["scale"] *= 0
    np.testing.assert_array_equal(block.apply(variables, x, channels), x)


def test_local_response_norm_follows_its_formula():
    a = np.random.RandomState(0).randn(1, 1, 1, 9).astype(np.float32) * 50
    row = a.ravel()
    want = [row[i] / (2 + 1e-4 * (row[max(0, i - 2) : i + 3] ** 2).sum()) ** 0.75 for i in range(9)]
    np.testing.assert_allclose(networks.local_response_norm(a).ravel(), want, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "side", "classes", "count"),
    [
        ({"arch": "resnet", "depth": 20}, 32, 10, 269_722),  # the paper's 0.27M
        ({"arch": "resnet", "depth": 18}, 224, 1000, 11_689_512),  # these three as in torchvision
        ({"arch": "resnet", "depth": 34}, 224, 1000, 21_797_672),
        ({"arch": "resnet", "depth": 50}, 224, 1000, 25_557_032),
        ({"arch": "alexnet"}, 224, 1000, 62_378_344),  # the paper's layers, without its two groups
    ],
)
def test_parameter_counts(options, side, classes, count):
    net = network((side, side, 3), classes, **options)
    params = jax.eval_shape(net.init, KEY, jnp.zeros((1, side, side, 3)))["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 70, 2), (65, 67, 3), (600, 300, 4)])
def test_any_image_size_channel_count_and_class_count(arch, shape):
    net = network(shape, classes=7, arch=arch)
    logits, variables = jax.eval_shape(net.init_with_output, KEY, jnp.zeros((2, *shape)))
    assert logits.shape == (2, 7)
    sizes = [leaf.size for leaf in jax.tree.leaves(variables)]
    assert min(sizes) > 0
    assert sum(sizes) < 80e6


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_learns_and_predicts(arch):
    images, labels = stripes(240, (9, 8, 3), classes=2)
    images[labels == 1, ..., 0] //= 4
    options = {"arch": arch, "depth": 8, "width": 0.125, "shift": 0, "steps": 80}
    run = zoo.train("convnet", preset="tiny", data=(images, labels), **options)
    assert run.metrics["val/accuracy"] >= 0.9
    probabilities = run.predict(images[:33])
    np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-5)
    assert (probabilities.argmax(-1) == labels[:33]).mean() >= 0.9
    # Batch norm and dropout are off: an image's result does not depend on its company.
    np.testing.assert_allclose(run.predict(images[5:6]), probabilities[5:6], atol=1e-6)


def test_the_module_and_loss_work_in_a_loop_of_ones_own():
    images, labels = stripes()
    x, net = images / 255, network((8, 8, 1), classes=3, dropout=0.1)
    variables = jax.jit(net.init)(KEY, x)

    @jax.jit
    def step(variables):
        def loss(params):
            return convnet.loss(net, {**variables, "params": params}, x, labels, KEY)

        grads, (metrics, statistics) = jax.grad(loss, has_aux=True)(variables["params"])
        params = jax.tree.map(lambda p, g: p - 0.1 * g, variables["params"], grads)
        return {"params": params, **statistics}, metrics

    for _ in range(20):
        variables, metrics = step(variables)
    assert metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"depth": 21}, "--depth cannot be 21"), ({"data": stripes(classes=1)}, "two classes")],
)
def test_refusals(options, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train("convnet", **options)


def test_whitened_patches_are_uncorrelated():
    patches = (
        np.random.RandomState(0).randn(40, 6, 6, 4) @ np.diag([1, 0.3, 0.03, 0.01]) @ np.tri(4)
    )
    rows = patches.reshape(-1, 4)
    values = np.linalg.eigvalsh(rows.T @ rows / len(rows))
    plus, minus = np.split(rows @ np.asarray(whitened.whitening(patches)), 2, axis=1)
    np.testing.assert_allclose(
        plus.T @ plus / len(rows), np.diag(values / (values + 5e-4)), atol=2e-3
    )
    np.testing.assert_allclose(minus, -plus)


def test_the_speedrun_learns_with_its_whitening_frozen_and_its_filters_at_unit_length():
    images, labels = stripes(120, (10, 9, 3), classes=2)
    options = {"preset": "speedrun", "width": 0.0625, "batch_size": 20, "val_fraction": 0.2}
    options |= {"data": (images, labels), "shift": 0, "views": 2}
    run = zoo.train("convnet", steps=60, **options)
    assert run.metrics["val/accuracy"] >= 0.9
    for name, layer in run.params["params"].items():
        if name.startswith("Conv"):
            assert np.square(layer["kernel"]).sum() == pytest.approx(
                layer["kernel"].shape[-1], 1e-4
            )
    np.testing.assert_allclose(run.predict(images[:4]), run.predict(images[:4, :, ::-1]), atol=1e-5)
    early = zoo.train("convnet", steps=1, **options).params["whitening"]["filters"]
    np.testing.assert_array_equal(run.params["whitening"]["filters"], early)
    with pytest.raises(zoo.Refusal, match="--image-size of 9 or more"):
        zoo.train("convnet", **options, image_size=8)


def test_the_whitened_head_learns_as_fast_at_any_width():
    """At the author's rate, a narrow net whose logits moved faster would stay near chance."""

    class Head(whitened.Whitened):
        def features(self, x, train):
            return x

    def gain(features):
        net, x = Head(classes=1), jnp.ones((1, features))
        grads = jax.grad(lambda v: net.apply(v, x).sum())(net.init(KEY, x))
        return float(jnp.square(grads["params"]["head"]["kernel"]).sum())

    assert [gain(16), gain(256)] == pytest.approx([1 / 256] * 2)
