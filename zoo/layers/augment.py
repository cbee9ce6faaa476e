"""Random changes to images that keep their label. They run on the device, inside the step."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Shaped

Images = Shaped[Array, "batch height width channels"]


def augment(key: Array, images: Images, shift: int = 0, flip: bool = False) -> Images:
    """Moves each image by up to `shift` pixels each way, over black, and mirrors half of them."""
    shift_key, flip_key = jax.random.split(key)
    if shift:
        padded = jnp.pad(images, ((0, 0), (shift, shift), (shift, shift), (0, 0)))
        corners = (jax.random.uniform(shift_key, (len(images), 2)) * (2 * shift + 1)).astype(int)
        size = images.shape[1:]
        images = jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (*at, 0), size))(padded, corners)
    if flip:
        mirrored = jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1))
        images = jnp.where(mirrored, images[:, :, ::-1], images)
    return images
