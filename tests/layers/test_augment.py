import jax
import numpy as np

from zoo.layers.augment import augment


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
