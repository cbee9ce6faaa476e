"""Stacked capsules: the geometry, the likelihoods against loops, and where gradients may flow."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.stats import norm

import zoo
from tests.helpers import odd_images, stripes
from zoo.models.capsules import measures, objects
from zoo.models.capsules.geometry import Pose, warp
from zoo.models.capsules.networks import ConstellationCapsules, StackedCapsules
from zoo.models.capsules.parts import PartEncoder, Pixels
from zoo.models.capsules.set_transformer import SetTransformer

pytestmark = pytest.mark.xdist_group("capsules oracles")

KEY, RANDOM = jax.random.key(0), np.random.RandomState(0)
NET = StackedCapsules((24, 25, 2), SetTransformer(1, 1, 8, 4, 16), 3, template_size=5, channels=8)
IMAGES = np.float32(RANDOM.rand(2, 24, 25, 2) ** 4)


def matrices(pose):
    top = np.stack(pose, -1).reshape(*pose.a.shape, 2, 3)
    return np.concatenate([top, np.broadcast_to([0, 0, 1], (*pose.a.shape, 1, 3))], -2)


@pytest.fixture(scope="module")
def variables():
    """Moved off their starting values, of which many are zero."""
    start = jax.device_get(jax.jit(NET.init)(KEY, IMAGES))
    return jax.tree.map(lambda p: p + np.float32(0.05 * RANDOM.randn(*p.shape)), start)


@pytest.fixture(scope="module")
def scene(variables):
    return jax.device_get(jax.jit(NET.apply)(variables, IMAGES))


def test_poses_compose_and_invert_as_matrices(scene):
    found, pose = scene.objects, scene.parts.pose
    expected = matrices(found.viewer) @ matrices(found.relations)
    np.testing.assert_allclose(matrices(found.votes), expected, atol=1e-6)
    np.testing.assert_allclose(matrices(pose.inverse()), np.linalg.inv(matrices(pose)), atol=1e-4)


def test_moving_an_object_moves_all_its_votes(scene):
    T, found = Pose(*jnp.array([1.2, -0.4, 0.3, 0.5, 0.8, -0.7])), scene.objects
    moved = found._replace(viewer=T @ found.viewer)
    np.testing.assert_allclose(
        matrices(moved.votes), matrices(T) @ matrices(found.votes), atol=1e-6
    )


def test_a_template_lands_where_its_pose_says():
    pixels, dot = Pixels.every(np.zeros((1, 21, 21, 1))), np.zeros((1, 1, 5, 5), np.float32)
    dot[..., 2, 4] = 1  # the middle of its right edge, which a quarter turn sends down
    pose = Pose(*jnp.array([0, -0.4, 0.5, 0.4, 0, -0.2]).reshape(6, 1, 1))
    [drawn] = jax.jit(warp)(dot, pose, pixels.x, pixels.y)
    assert np.unravel_index(drawn.argmax(), (21, 21)) == (12, 15)  # y = 0.2, x = 0.5


def test_the_image_likelihood_matches_a_loop(variables, scene):
    p = variables["params"]["part_decoder"]
    templates, background = jax.nn.sigmoid(p["templates"]), jax.nn.sigmoid(p["background"])
    colours = NET.apply(
        variables, scene.parts.features, method=lambda m, z: m.part_decoder.colour(z)
    )
    grid = np.stack(
        [*np.meshgrid(np.linspace(-1, 1, 25), np.linspace(-1, 1, 24)), np.ones((24, 25))], -1
    )
    for b, image in enumerate(IMAGES):
        weights = [np.exp(np.logaddexp(0, p["background_alpha"][0])) * np.ones((24, 25))]
        densities = [np.prod(norm.pdf(image, background) / norm.pdf(0), -1)]
        for m in range(3):
            u, v, _ = np.moveaxis(grid @ np.linalg.inv(matrices(scene.parts.pose)[b, m]).T, -1, 0)
            *shapes, alpha = (
                map_coordinates(one, (2 * v + 2, 2 * u + 2), order=1, mode="grid-constant")
                for one in (*templates[:, m], p["alpha"][0, m])
            )
            weights.append(scene.parts.presence[b, m] * np.exp(alpha))
            means = np.stack(shapes, -1) * colours[b, m]
            densities.append(np.prod(norm.pdf(image, means) / norm.pdf(0), -1))
        expected = np.log(np.average(densities, 0, weights)).sum()
        assert scene.image_likelihood[b] == pytest.approx(expected, rel=1e-4)


def test_a_sample_of_pixels_estimates_sums_without_bias():
    def estimates(key):
        some = Pixels.some(IMAGES, 50, key)
        terms = (
            jnp.ones_like(some.weight),
            some.values[..., 1],
            some.values[..., 0] * some.x[:, 0] ** 2,
        )
        return jnp.stack([jnp.sum(some.weight * term, -1) for term in terms])

    mean = jax.jit(jax.vmap(estimates))(jax.random.split(KEY, 4000)).mean(0)
    x = np.linspace(-1, 1, 25)
    exact = [[600, 600], IMAGES[..., 1].sum((1, 2)), (IMAGES[..., 0] * x**2).sum((1, 2))]
    np.testing.assert_allclose(mean, exact, rtol=0.02)


def test_the_part_likelihood_matches_a_loop(scene):
    found, poses, votes = (
        scene.objects,
        np.stack(scene.parts.pose, -1),
        np.stack(scene.objects.votes, -1),
    )
    expected = np.zeros(2)
    for b, m in np.ndindex(2, 3):
        joint = [
            found.vote_presence[b, k, m]
            * norm.pdf(poses[b, m], votes[b, k, m], found.scale[b, k, m]).prod()
            for k in range(4)
        ]
        evidence = sum(joint) + 0.01 * 0.01
        expected[b] += scene.parts.presence[b, m] * np.log(evidence)
        np.testing.assert_allclose(scene.posterior[b, :, m], joint / evidence, rtol=1e-4)
    np.testing.assert_allclose(scene.part_likelihood, expected, rtol=1e-5)


def test_the_constellation_likelihood_matches_a_loop_over_the_points_that_are_there():
    net, points = (
        ConstellationCapsules(SetTransformer(1, 2, 8, 3, 8)),
        np.float32(RANDOM.rand(1, 6, 2)),
    )
    present, points[0, 2] = np.arange(6)[None] != 2, np.nan
    found = jax.device_get(jax.jit(lambda: net.init_with_output(KEY, points, present)[0])())
    votes = np.stack([found.objects.votes.x.ravel(), found.objects.votes.y.ravel()], -1)
    weights, scales = found.objects.vote_presence.ravel(), found.objects.scale.reshape(-1, 1)
    joint = np.array([weights * norm.pdf(x, votes, scales).prod(-1) for x in points[present]])
    expected = np.log((joint.sum(1) + 0.01 * 0.01) / (weights.sum() + 0.01)).sum()
    assert found.likelihood == pytest.approx(expected, rel=1e-5)
    assert found.owner[present].tolist() == (joint.argmax(1) // 4).tolist()


def test_the_set_transformer_sees_neither_order_nor_less_present_members():
    net, members = SetTransformer(2, 2, 8, 3, 4), RANDOM.randn(2, 6, 5)
    presence, order = np.tile(np.float32([1, 1, 1, 1, 1, 0.5]), (2, 1)), RANDOM.permutation(6)
    read = jax.jit(lambda members, presence: net.init_with_output(KEY, members, presence)[0])
    expected = read(members, presence)
    np.testing.assert_allclose(read(members[:, order], presence[:, order]), expected, atol=1e-5)
    for member, matters in ((5, False), (0, True)):
        changed = members + 3 * (np.arange(6) == member)[:, None]
        assert np.allclose(read(changed, presence), expected, atol=1e-5) != matters


def test_only_the_features_carry_the_objects_gradient_to_the_parts(variables):
    def object_losses(variables):
        scene = NET.apply(variables, IMAGES, KEY)
        sparsity = objects.prior_sparsity(scene.objects.presence, 2)
        sparsity += objects.posterior_sparsity(scene.posterior.sum(-1))
        return sum(sparsity) + jnp.sum(scene.objects.deformation - scene.part_likelihood)

    def reached():
        grads = jax.jit(jax.grad(lambda variables: object_losses(variables)))(variables)["params"]
        parts = jax.device_get(grads).items()
        return {name for name, part in parts if any(map(np.any, jax.tree.leaves(part)))}

    def detach_features(call, arguments, keywords, context):
        found = call(*arguments, **keywords)
        if isinstance(context.module, PartEncoder):
            return found._replace(features=jax.lax.stop_gradient(found.features))
        return found

    assert reached() == {"object_encoder", "object_decoder", "part_encoder"}
    with nn.intercept_methods(detach_features):
        assert reached() == {"object_encoder", "object_decoder"}


def test_the_sparsity_terms_are_least_when_each_class_has_objects_of_its_own():
    ideal = np.kron(np.eye(5), np.ones((4, 2)))  # 20 examples and 10 objects in 5 classes
    assert objects.prior_sparsity(ideal, 5) == (0, 0)
    assert objects.prior_sparsity(np.ones((20, 10)), 5) == (8**2, 16**2)
    assert objects.posterior_sparsity(ideal) == pytest.approx((np.log(2), np.log(10)))


def test_clusters_are_matched_one_to_one_and_shuffled_labels_score_chance():
    labels = np.arange(3000) % 10
    codes = np.eye(10)[(3 * labels + 1) % 10] + 0.1 * RANDOM.randn(3000, 10)
    assert measures.cluster_accuracy(codes, labels, 10) == 1
    shuffled = RANDOM.permutation(labels)
    assert measures.cluster_accuracy(codes, shuffled, 10) == pytest.approx(0.1, abs=0.04)
    assert measures.matched_accuracy(np.arange(4), np.array([0, 0, 1, 1])) == 0.5
    # The probe is judged on examples that it was not fitted to.
    assert measures.linear_probe(codes, labels)(codes, labels) == 1
    assert measures.linear_probe(codes, labels)(codes, shuffled) == pytest.approx(0.1, abs=0.04)


def test_points_are_misassigned_only_under_the_best_matching():
    truth, present = np.array([[0, 0, 1, 1, 2, 2]]), np.arange(6)[None] < 5
    for names in itertools.permutations(range(3)):
        guess = np.array(names)[np.array([[0, 1, 1, 1, 2, 0]])]
        assert measures.misassigned(guess, truth, present, 3).tolist() == [1]


def test_labels_change_the_measures_and_never_the_weights():
    images, labels = (x[:108] for x in odd_images())  # as many as other tests train on
    true, shuffled = (
        zoo.train(
            "capsules", preset="tiny", steps=3, data=dict.fromkeys(["train", "val"], (images, y))
        )
        for y in (labels, RANDOM.permutation(labels))
    )
    jax.tree.map(np.testing.assert_array_equal, true.params, shuffled.params)
    assert (
        true.metrics["val/pixel_cluster_accuracy"] != shuffled.metrics["val/pixel_cluster_accuracy"]
    )
    assert "test/probe_accuracy" not in true.evaluate(stripes(9, images.shape[1:], seed=1))


def test_a_constellation_run_assigns_the_points_that_it_is_given():
    sizes = {"set_layers": 1, "set_width": 12, "optimizer": "adamw", "batch_size": 500}
    run = zoo.train("capsules", preset="constellations", steps=2, **sizes)
    sets = zoo.load_data("constellations")["test"]
    owners = run.predict(sets["points"])
    assert ((owners == -1) == ~sets["present"]).all()
    wrong = measures.misassigned(owners, sets["owner"], sets["present"], 3)
    assert run.metrics["test/error"] == pytest.approx(wrong.sum() / sets["present"].sum())
