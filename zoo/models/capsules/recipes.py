"""Training, measuring and drawing the two autoencoders."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zoo.data import ImageSpec
from zoo.layers.augment import augment
from zoo.layers.backprop import BackpropOptions, backprop_phase
from zoo.models.capsules import measures
from zoo.models.capsules.networks import (
    Constellation,
    ConstellationCapsules,
    Penalties,
    Scene,
    StackedCapsules,
    constellation_loss,
    image_loss,
)
from zoo.recipe import (
    Batch,
    Compute,
    Figure,
    Grid,
    Heatmap,
    Mean,
    Metrics,
    Outputs,
    Recipe,
    Scatter,
    Scorer,
    Tree,
    spread,
)

MOST_CLASSES = 40  # in the figure of activations
PROBE_VALUES = 2**27  # the probes fit evenly spaced training images, with at most this many pixels


def for_images(
    net: StackedCapsules,
    options: BackpropOptions,
    penalties: Penalties,
    clusters: int,
    spec: ImageSpec,
    compute: Compute,
) -> Recipe:
    """No label reaches the loss or the choice of weights. They serve only to measure."""
    height, width, _ = spec.shape
    margin = (net.canvas[0] - height) // 2

    def centred(images: Array) -> Array:
        return jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))

    def see(variables: Tree, canvases: Array, key: Array | None = None) -> Scene:
        return net.apply(variables, spec.intensities(canvases), key)  # type: ignore[return-value]

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, jnp.zeros((1, *net.canvas)))

    def loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        place_key, noise_key = jax.random.split(key)
        scene = see(variables, augment(place_key, centred(batch["image"]), margin), noise_key)
        total, metrics = image_loss(scene, penalties, clusters)
        return total, (metrics, {})

    def evaluate(variables: Tree, batch: Batch, key: Array) -> dict[str, Any]:
        canvases = augment(key, centred(batch["image"]), margin)  # held-out images move too
        scene = see(variables, canvases)
        errors = scene.pixels.mean().reshape(canvases.shape) - spec.intensities(canvases)
        return {
            "image_likelihood": Mean(scene.image_likelihood),
            "part_likelihood": Mean(scene.part_likelihood),
            "squared_error": Mean(jnp.square(errors).sum((1, 2, 3))),
            "presence": scene.objects.presence,
            "posterior": scene.posterior.sum(-1),
            "canvas": canvases,
            "label": batch["label"],
        }

    def codes(outputs: Outputs, rows: Any = slice(None)) -> dict[str, np.ndarray]:
        """By the prefix of their metrics. Raw pixels are the baseline."""
        canvases = outputs["canvas"][rows]
        pixels = spec.intensities(canvases).reshape(len(canvases), -1)
        presence, posterior = outputs["presence"][rows], outputs["posterior"][rows]
        return {"": presence, "posterior_": posterior, "pixel_": pixels}

    def score(_: Tree, outputs: Outputs) -> dict[str, float]:
        return {
            f"{prefix}cluster_accuracy": measures.cluster_accuracy(x, outputs["label"], clusters)
            for prefix, x in codes(outputs).items()
        }

    def probe(training: Outputs) -> Scorer:
        labels, stride = training["label"], -(-training["canvas"].size // PROBE_VALUES)
        _, one_of_each = np.unique(labels, return_index=True)
        rows = np.union1d(np.arange(0, len(labels), stride), one_of_each)
        fitted = {
            prefix: measures.linear_probe(x, labels[rows])
            for prefix, x in codes(training, rows).items()
        }
        return lambda outputs: {
            f"{prefix}probe_accuracy": fitted[prefix](x, outputs["label"])
            for prefix, x in codes(outputs).items()
        }

    def reconstruct(variables: Tree, batch: Batch) -> Array:
        canvases = see(variables, centred(batch["image"])).pixels.mean().reshape(-1, *net.canvas)
        return canvases[:, margin : margin + height, margin : margin + width]

    def pictures(variables: Tree, canvases: Array) -> tuple[Array, Array, Array]:
        pixels = see(variables, canvases).pixels
        templates = net.apply(variables, method=lambda net: net.part_decoder.templates())
        return pixels.mean(), pixels.layers(), jnp.moveaxis(templates, 0, -1)  # type: ignore[arg-type]

    def figures(variables: Tree, outputs: Outputs, _: Array) -> dict[str, Figure]:
        canvases = spread(outputs["canvas"])
        whole, layers, templates = jax.device_get(compute.jit(pictures)(variables, canvases))
        drawn: dict[str, Figure] = {
            "templates": Grid(templates, 16, "Each part's template."),
            "parts": _by_part(spec.intensities(canvases), whole, layers),
        }
        if labelled:
            drawn["objects"] = _by_class(outputs, spec)
        return drawn

    labelled = len(spec.classes) > 1
    on_cpu = compute.platform == "cpu"
    return Recipe(
        phases=[backprop_phase(options, init=init, loss=loss, evaluate=evaluate, unroll=on_cpu)],
        score=score if labelled else None,
        probe=probe if labelled else None,
        embed=lambda w, batch: see(w, centred(batch["image"])).objects.presence,
        reconstruct=reconstruct,
        figures=figures,
    )


def _by_part(images: np.ndarray, whole: np.ndarray, layers: np.ndarray) -> Grid:
    from matplotlib import colormaps

    ink = layers.mean(-1)  # [images, parts, pixels]
    parts = ink.shape[1]
    hues = colormaps["hsv"](np.arange(parts) / parts)[:, :3]
    rows = {"given": images, "drawn": whole}
    rows["by part"] = hues[ink.argmax(1)] * ink.sum(1)[..., None]
    for part in np.argsort(-ink.sum((0, 2)))[:5]:
        rows[f"part {part + 1}"] = hues[part] * (ink[:, part] / ink[:, part].max())[..., None]

    def in_colour(row: np.ndarray) -> np.ndarray:
        row = row.reshape(*images.shape[:3], -1)
        return row if row.shape[-1] == 3 else row.mean(-1, keepdims=True).repeat(3, -1)

    caption = "Held-out images, each pixel in the colour of its main part, and five parts alone."
    return Grid.of({name: in_colour(row) for name, row in rows.items()}, caption)


def _by_class(outputs: Outputs, spec: ImageSpec) -> Heatmap:
    labels = np.unique(outputs["label"])[:MOST_CLASSES]
    means = np.stack([outputs["presence"][outputs["label"] == label].mean(0) for label in labels])
    order = np.argsort(means.argmax(0), kind="stable")
    return Heatmap(
        means[:, order],
        [spec.classes[label] for label in labels],
        [str(k + 1) for k in order],
        "The mean presence of each object capsule (column) in the held-out images of each class.",
    )


def for_points(
    net: ConstellationCapsules, options: BackpropOptions, penalties: Penalties
) -> Recipe:
    def see(variables: Tree, batch: Batch, key: Array | None = None) -> Constellation:
        return net.apply(variables, batch["points"], batch["present"], key)  # type: ignore[return-value]

    def init(_: None, key: Array, sample: Batch) -> Tree:
        return net.init(key, sample["points"][:1], sample["present"][:1])

    def loss(variables: Tree, batch: Batch, key: Array) -> tuple[Array, tuple[Metrics, Tree]]:
        total, metrics = constellation_loss(see(variables, batch, key), batch["present"], penalties)
        return total, (metrics, {})

    def evaluate(variables: Tree, batch: Batch, _: Array) -> dict[str, Any]:
        found, present = see(variables, batch), batch["present"]
        wrong = measures.misassigned(
            found.owner, batch["owner"], present, net.object_encoder.outputs
        )
        return {
            "part_likelihood": Mean(found.likelihood),
            "error": Mean(wrong, present.sum(-1)),
            "guess": found.owner,
            **batch,
        }

    def figures(_: Tree, outputs: Outputs, __: Array) -> dict[str, Figure]:
        caption = (
            "Held-out sets. A marker is the true shape, and a colour the object that claims it."
        )
        points, guess, owner = (outputs[name][:18] for name in ("points", "guess", "owner"))
        return {"constellations": Scatter(points, guess, owner, caption)}

    return Recipe(
        phases=[backprop_phase(options, init=init, loss=loss, evaluate=evaluate)],
        predict=lambda w, batch: jnp.where(batch["present"], see(w, batch).owner, -1),
        embed=lambda w, batch: see(w, batch).objects.presence,
        figures=figures,
    )
