import jax
import numpy as np

from zoo.layers.augment import augment, flipping_in_turn, over_views
from zoo.recipe import Clock, Phase


def test_every_shift_and_both_mirrorings_occur_about_equally():
    images = np.zeros((3600, 7, 7, 1), np.uint8)
    images[:, 3, 1] = 255
    moved = np.asarray(augment(jax.random.key(0), images, shift=1, flip=True))
    assert moved.dtype == np.uint8
    assert (moved.sum((1, 2, 3)) == 255).all()
    counts = (moved[..., 0] > 0).sum(0)
    reachable = np.zeros((7, 7), bool)
    reachable[2:5, [0, 1, 2, 4, 5, 6]] = True
    assert (counts[~reachable] == 0).all()
    assert (abs(counts[reachable] - 200) < 60).all()


def test_reflection_brings_no_black_into_view():
    images = np.full((50, 5, 5, 1), 9, np.uint8)
    assert (augment(jax.random.key(0), images, shift=2, reflect=True) == 9).all()


def test_two_epochs_show_both_sides_of_every_image():
    images = np.random.RandomState(0).randint(256, size=(10, 4, 4, 3)).astype(np.uint8)
    seen = Phase("", None, lambda _, batch, *__: batch["image"], None, None)
    stream, step = np.concatenate([images, images[::-1]]), flipping_in_turn(seen, 10).step
    batches = [{"image": batch} for batch in np.split(stream, 5)]  # one straddles the epochs
    shown = np.concatenate([step(None, x, None, Clock(i, 5)) for i, x in enumerate(batches)])
    np.testing.assert_array_equal(shown[:10], shown[:9:-1, :, ::-1])
    assert 0 < (shown[:10] == images).all((1, 2, 3)).sum() < 10


def test_views_are_weighted_as_published():
    image = np.zeros((1, 5, 5, 1), np.float32)
    image[0, 2, 1] = 8
    expected = np.zeros((5, 5))
    expected[2, [1, 3]], expected[3, 2], expected[1, [0, 4]] = 2, 2, 1
    expected[3, [0, 4]] = 1  # the reflection that a move to the right brings into view
    np.testing.assert_array_equal(over_views(lambda x: x, image, 6)[0, ..., 0], expected)
    assert over_views(lambda x: x, image, 2)[0, 2, :, 0].tolist() == [0, 4, 0, 4, 0]
