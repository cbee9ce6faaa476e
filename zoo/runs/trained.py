"""Trained weights, and what can be done with them, wherever they came from."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from msgspec import Meta

from zoo import data as datasets
from zoo import devices, options
from zoo.console import say
from zoo.data import inputs as readers
from zoo.data.splits import Rows, Split
from zoo.errors import Refusal
from zoo.options import Share, Size, Whole
from zoo.recipe import Batch, Model, Phase, Recipe, Tree
from zoo.runs import adversarial as attacks
from zoo.runs import evaluation, few_labels
from zoo.runs.vectors import Vectors

SAMPLE_SIZE = 512  # examples in the sample that `Phase.init` is given
MOST_TOKENS = 2**14  # on one device at a time
ENOUGH = 512  # inputs on one device at a time: more are no faster
READING = (
    "encoding",
    "decimal",
    "date_order",
    "field",
    "label",
    "source",
    "target",
)  # may differ from training's


@dataclass(frozen=True)
class _Draw:
    count: Size
    seed: Whole


@dataclass(frozen=True)
class _Trials:
    adversarial: Share | None
    probe: Annotated[int, Meta(ge=2, le=few_labels.MOST_LABELS)] | None


class Trained:
    """`inputs` are a path, a list of paths, or the examples themselves: see docs/using.md.

    `reading` are the options of the files, such as `encoding`, where they differ from training's.
    """

    params: Tree  # for a Linen model, what its module's `apply` takes
    step = 0

    def __init__(
        self,
        name: str,
        model: Model,
        config: Any,
        spec: Any,
        placement: devices.Placement,
        batch_size: int,
    ) -> None:
        self.name, self.model, self.config, self.spec = name, model, config, spec
        self.placement, self._batch_size = placement, batch_size
        # With no gradient, four batches take less memory than one did in training.
        self.most_inputs = max(batch_size, min(4 * batch_size, ENOUGH * placement.mesh.size))
        if isinstance(
            config, datasets.TextOptions | datasets.PassageOptions
        ):  # a pod's batch would not fit a laptop
            most = placement.mesh.size * max(1, MOST_TOKENS // config.context)
            self._batch_size = min(batch_size, most)
            self.most_inputs = min(self.most_inputs, most)
        self.recipe = model.build(config, spec, placement.compute)
        self._phase: Phase = self.recipe.phases[-1]
        self._programs: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<zoo.Trained {self.name} of {self.spec}>"

    def predict(self, inputs: Any, **reading: Any) -> np.ndarray:
        """One row per input. A classifier's rows are probabilities of `spec.classes`."""
        return self._apply("predict", inputs, reading)

    def answers(self, inputs: Any, **reading: Any) -> Iterator[dict[str, Any]]:
        """What `zoo predict --json` prints: where each input came from, its "label", and more."""
        self.ability("predict")
        answer = self.recipe.answer or (lambda _, row: {"output": row.tolist()})
        return (
            {**origin, **answer(self.params, row), **reasons}
            for origins, rows in readers.read(inputs, self.spec, self._reading(reading))
            for origin, row, reasons in zip(
                origins, self._map("predict", rows), self._reasons(rows), strict=True
            )
        )

    def attend(self, inputs: Any, **reading: Any) -> np.ndarray:
        """Where the model looks in each input. Its page of the manual names the axes."""
        return self._apply("attend", inputs, reading)

    def nearest(self, query: str, count: int = 10) -> dict[str, float]:
        """The words nearest to a word, or to "king - man + woman", each with its cosine."""
        return self.vectors.nearest(query, options.parse(_Draw, {"count": count, "seed": 0}).count)

    @functools.cached_property
    def vectors(self) -> Vectors:
        if self.recipe.vectors is None or not self.spec.counts:
            raise Refusal("This run has no word vectors. nnlm has them, with --tokenizer word.")
        return Vectors(self.spec.vocabulary, np.asarray(self.recipe.vectors(self.params)))

    def embed(self, inputs: Any, **reading: Any) -> np.ndarray:
        """Each input's code."""
        return self._apply("embed", inputs, reading)

    def reconstruct(self, images: Any) -> np.ndarray:
        """The model's version of each image, from 0 to 1. A denoising model removes the noise."""
        return self._apply("reconstruct", images, {})

    def decode(self, codes: Any) -> np.ndarray:
        """The image of each code, from 0 to 1. `codes` are shaped as `embed` returns them."""
        self.ability("decode")
        example = example_batch(self.spec, self.config)
        shape = jax.eval_shape(self.ability("embed"), self.params, example).shape[1:]
        needed = f"Codes must be finite numbers of shape (count, {', '.join(map(str, shape))})"
        try:
            codes = np.asarray(codes, np.float32)
        except (TypeError, ValueError) as error:
            raise Refusal(f"{needed}: {error}.") from None
        if codes.shape[1:] != shape or not codes.size or not np.isfinite(codes).all():
            raise Refusal(f"{needed}, as `embed` returns them. These have shape {codes.shape}.")
        return self._map("decode", Rows({"code": codes}))

    def sample(self, count: int = 1, seed: int = 0, **flags: Any) -> Any:
        """`count` samples. `flags` are the model's own, such as `prompt` and `temperature`."""
        draw = options.parse(_Draw, {"count": count, "seed": seed})
        return self.ability("sample")(self.params, jax.random.key(draw.seed), draw.count, **flags)

    def evaluate(
        self,
        data: Any = None,
        *,
        adversarial: float | None = None,
        probe: int | None = None,
        analogies: str | os.PathLike[str] | None = None,
        **reading: Any,
    ) -> dict[str, float]:
        """Metrics on a run's own held-out data, or on other `data` as a test set.

        `adversarial` adds a classifier's accuracy when each pixel may move by that much, of 1.
        `probe` adds those of five learners with that many labels: see docs/using.md.
        `analogies` adds the share of a file's analogies that the word vectors solve.
        """
        if analogies is not None:
            solved = self.vectors.analogies(analogies, self._reading(reading).encoding)
            return self.evaluate(data, adversarial=adversarial, probe=probe, **reading) | solved
        asked = options.parse(_Trials, {"adversarial": adversarial, "probe": probe})
        if asked.adversarial and not self._classifies_images:
            raise Refusal(f"--adversarial is for classifiers of images. This {self.name} is none.")
        if asked.probe:
            self.ability("embed")
            if self.spec.kind == "passages":
                raise Refusal("--probe is not for texts. To learn from few, train with --labels.")
        content, splits = self._find(data, reading)
        metrics = self._probe(content, splits, reading, asked.probe) if asked.probe else {}
        if asked.probe and splits is None and not asked.adversarial:
            return metrics  # other data has classes of its own, which the model need not know
        splits = splits or {"test": self._as_test(content, self._reading(reading))}
        if asked.adversarial:
            held_out = {name: split for name, split in splits.items() if name != "train"}
            given = self.ability("predict"), self.params, held_out, asked.adversarial
            metrics |= attacks.measure(*given, self.placement, self._batch_size)
        return self._score(splits) | metrics

    def export(
        self, to: str | os.PathLike[str], format: str = "safetensors", function: str | None = None
    ) -> list[Path]:
        """Writes the weights, or `predict` or `embed` as StableHLO. Returns the new paths."""
        from zoo.runs import export

        return export.write(self, to, format, function)

    def ability(self, name: str) -> Any:
        """The recipe's pure function of this name."""
        if (ability := getattr(self.recipe, name)) is None:
            others = [k for k in ("predict", "embed", "sample") if getattr(self.recipe, k)]
            can = f" This run can {' and '.join(others)}." if others else ""
            raise Refusal(f"The model {self.name} cannot {name}.{can}")
        self.require_complete()
        return ability

    def require_complete(self) -> None:
        """Refuses weights from a stage of training at which they are of no use yet."""

    @functools.cached_property
    def _data_options(self) -> Any:
        return datasets.options_for(self.spec.kind, self.config)

    def _reading(self, changes: dict[str, Any]) -> Any:
        """The data options of training, with `changes` to how files are read."""
        settings = self._data_options
        options.check_names(changes, READING)
        if self.spec.kind == "tables":  # the spec knows training's, and which files they suit
            changes = {"decimal": None, "date_order": None} | changes
        return options.override(settings, changes) if changes else settings

    def _find(self, data: Any, reading: dict[str, Any]) -> tuple[Any, dict[str, Split] | None]:
        """What `data` holds and, if the weights were trained on just that, its splits."""
        if data is None:
            raise Refusal("Published weights have no data of their own. Name some with --data.")
        return datasets.read(data, (self.spec.kind,), self._reading(reading), self.spec), None

    def _probe(
        self, content: Any, own: dict[str, Split] | None, reading: dict[str, Any], count: int
    ) -> dict[str, float]:
        splits = own or few_labels.divided(content, self._reading(reading), self.spec)
        embed = functools.partial(self._map, "embed")
        metrics = few_labels.measure(self.spec, splits, embed, count)
        # After pre-training, the codes are still those of the stack that saw no label.
        if own and self.recipe.predict and len(self.recipe.phases) == 1:
            say("This model learned from all the labels, so its codes have an unfair start.")
        return metrics

    def _as_test(self, content: datasets.Content, settings: Any) -> Split:
        spec, recipe = self.spec, self.recipe
        needs_labels = recipe.predict or (recipe.score and recipe.scores_labels)
        if getattr(spec, "classes", ()) and not needs_labels:
            spec = dataclasses.replace(spec, classes=())  # nothing would look at the labels
        return content.as_test(settings, spec)

    @property
    def _classifies_images(self) -> bool:
        if self.spec.kind != "images" or self.recipe.predict is None:
            return False
        example = example_batch(self.spec, self.config)
        rows = jax.eval_shape(self.ability("predict"), self.params, example)
        return rows.shape[1:] == (len(self.spec.classes),)

    def _score(self, splits: dict[str, Split]) -> dict[str, float]:
        if "evaluate" not in self._programs:
            program = evaluation.OverBatches(self._phase.evaluate, self.placement)
            self._programs["evaluate"] = program

        def measure(name: str) -> evaluation.Evaluation:
            program, split = self._programs["evaluate"], splits[name]
            return program.evaluate(self.params, split, split.in_order(), self._batch_size)

        evaluations = {name: measure(name) for name in splits if name != "train"}
        on_training = (lambda: measure("train")) if "train" in splits else None
        recipe = self.recipe if self._is_complete else Recipe([self._phase])
        return evaluation.result_metrics(recipe, self.params, evaluations, on_training)

    @property
    def _is_complete(self) -> bool:
        return True

    def _reasons(self, rows: Rows) -> Iterator[Mapping[str, Any]]:
        if (explain := self.recipe.explain) is None:
            return itertools.repeat({}, len(rows))
        examples = ({name: x[i] for name, x in rows.arrays.items()} for i in range(len(rows)))
        return map(explain, examples, self._map("attend", rows))

    def _apply(self, name: str, inputs: Any, reading: dict[str, Any]) -> np.ndarray:
        self.ability(name)  # first: a model without it may have no reader of inputs either
        chunks = readers.read(inputs, self.spec, self._reading(reading))
        parts = [self._map(name, rows) for _, rows in chunks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _map(self, name: str, rows: Rows) -> np.ndarray:
        if name not in self._programs:
            ability = self.ability(name)

            def on_batch(weights: Tree, batch: Batch) -> jax.Array:
                return ability(weights, batch["code"] if name == "decode" else batch)

            shardings = None, self.placement.by_example()
            self._programs[name] = self.placement.jit(on_batch, in_shardings=shardings)
        # A few inputs are not padded to a whole batch. Powers of two keep the shapes few.
        program, devices = self._programs[name], self.placement.mesh.size
        size = min(self.most_inputs, devices * 2 ** ((len(rows) - 1) // devices).bit_length())

        def run(batch: Batch, _: int) -> jax.Array:
            return program(self.params, batch)

        return evaluation.in_batches(run, self.placement, rows, rows.in_order(), size)


def example_batch(spec: Any, config: Any, size: int = 1) -> Batch:
    """Of the right shapes and types, and nothing more."""
    example = spec.example(datasets.options_for(spec.kind, config))
    return jax.tree.map(lambda x: np.repeat(x, size, axis=0), example)


def state_shapes(recipe: Recipe, phase: int, spec: Any, config: Any) -> Tree:
    """The shapes of a phase's state, found without computing anything."""
    state, key = None, jax.eval_shape(jax.random.key, 0)
    sample = example_batch(spec, config, SAMPLE_SIZE)
    for earlier in recipe.phases[: phase + 1]:
        state = jax.eval_shape(earlier.init, state, key, sample)
    return state


def weight_shapes(recipe: Recipe, phase: int, spec: Any, config: Any) -> Tree:
    return jax.eval_shape(recipe.phases[phase].weights, state_shapes(recipe, phase, spec, config))


def by_name(tree: Tree) -> dict[str, Any]:
    """Each array under a name such as params/head/kernel."""
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "value": x for path, x in leaves
    }
