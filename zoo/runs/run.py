"""A trained model, opened from its run folder."""

import functools
import os
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from zoo import data as datasets
from zoo import devices, models, options
from zoo.console import say
from zoo.data.splits import Rows
from zoo.errors import Refusal
from zoo.options import Size, Whole
from zoo.recipe import Batch, Model, Recipe, Tree
from zoo.runs import evaluation
from zoo.runs.checkpoints import Checkpoints, Position
from zoo.runs.folder import Row, RunFolder
from zoo.runs.record import Record

SAMPLE_SIZE = 512  # examples in the sample that `Phase.init` is given


@dataclass(frozen=True)
class _Draw:
    count: Size
    seed: Whole


class Run:
    """What `zoo.train` and `zoo.load` return. It uses the best weights, or else the latest."""

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        model: Model,
        placement: devices.Placement,
        restored: tuple[Position, Tree] | None = None,
    ) -> None:
        self.folder, self.record, self.placement = folder, record, placement
        self.config, self.spec = record.typed(model)
        self.recipe = model.build(self.config, self.spec, placement.compute)
        if restored is None:
            checkpoints = Checkpoints(folder)
            restored = checkpoints.restore("weights", checkpoints.best_first(), self._shapes)
        position, self.params = restored  # for a Linen model, what its module's `apply` takes
        self.step, self._phase = position.step, self.recipe.phases[position.phase]
        self.result = folder.read_result()  # None until the run has finished
        self._programs: dict[str, evaluation.BatchFunction] = {}

    def __repr__(self) -> str:
        return f"<zoo.Run {self.record.model}, step {self.step:,}, in {self.folder.name}>"

    @property
    def path(self) -> os.PathLike[str]:
        return self.folder.path

    @property
    def metrics(self) -> dict[str, float]:
        """The stored result or, for an unfinished run, what was logged at `step`."""
        if self.result and self.result["step"] == self.step:
            return self.result["metrics"]
        rows = (row for row in self.history if row["step"] == self.step)
        return {name: value for row in rows for name, value in row.items() if name != "step"}

    @property
    def history(self) -> list[Row]:
        """The lines of metrics.jsonl."""
        return self.folder.read_metrics()

    def evaluate(self, data: Any = None) -> dict[str, float]:
        """Metrics on the run's own held-out data, or on other `data` as a test set."""
        source = self.record.data if data is None else data
        if source is None:
            raise Refusal("This run was trained on arrays. Pass them again: run.evaluate(data).")
        settings = datasets.options_for(self.spec.kind, self.config)
        try:
            content = datasets.read(source, (self.spec.kind,), self.config, self.spec)
        except Refusal as refusal:
            hint = "\nThat is the run's training data. If it has moved, name it with --data."
            raise Refusal(f"{refusal}{hint * (data is None)}") from None
        if content.digest == self.record.data_digest:
            splits = dict(content.prepare(settings, self.spec).splits)
        elif self.record.data is None or datasets.locate(source) != self.record.data:
            say("This is not the run's own data, so it is taken to be new and scored as a test.")
            splits = {"test": content.as_test(settings, self.spec)}
        else:
            raise Refusal(
                f"The data {source} has changed since training, so the run's held-out part is "
                "unknown. With --data, name a copy of the original, or data that is all new."
            )

        def measure(name: str) -> evaluation.Evaluation:
            size = self.record.batch_size
            return evaluation.evaluate(self._evaluate, self.params, splits[name], size)

        evaluations = {name: measure(name) for name in splits if name != "train"}
        on_training = functools.partial(measure, "train") if "train" in splits else None
        recipe = self.recipe if self._is_trained else Recipe([self._phase])
        return evaluation.result_metrics(recipe, self.params, evaluations, on_training)

    def predict(self, inputs: Any) -> np.ndarray:
        """One row per input. A classifier's rows are probabilities of `spec.classes`."""
        return self._map("predict", self._inputs("predict", inputs))

    def embed(self, inputs: Any) -> np.ndarray:
        """Each input's code."""
        return self._map("embed", self._inputs("embed", inputs))

    def reconstruct(self, images: Any) -> np.ndarray:
        """The model's version of each image, from 0 to 1. A denoising model removes the noise."""
        return self._map("reconstruct", self._inputs("reconstruct", images))

    def decode(self, codes: Any) -> np.ndarray:
        """The image of each code, from 0 to 1. `codes` are shaped as `embed` returns them."""
        self._ability("decode")
        shape = jax.eval_shape(self._ability("embed"), self.params, self._example).shape[1:]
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
        return self._ability("sample")(self.params, jax.random.key(draw.seed), draw.count, **flags)

    @property
    def _is_trained(self) -> bool:
        return self._phase is self.recipe.phases[-1]

    def _ability(self, name: str) -> Any:
        if (ability := getattr(self.recipe, name)) is None:
            raise Refusal(f"The model {self.record.model} cannot {name}.")
        if not self._is_trained:
            raise Refusal(f"The run stopped in its phase {self._phase.name!r}. Resume it first.")
        return ability

    @functools.cached_property
    def _evaluate(self) -> evaluation.BatchFunction:
        return evaluation.over_batches(self._phase.evaluate, self.placement)

    def _inputs(self, ability: str, inputs: Any) -> Rows:
        self._ability(ability)  # first: a model without it may have no reader of inputs either
        return self.spec.inputs(inputs)

    def _map(self, name: str, rows: Rows) -> np.ndarray:
        if name not in self._programs:
            ability = self._ability(name)

            def on_batch(weights: Tree, batch: Batch, _: jax.Array) -> jax.Array:
                return ability(weights, batch.get("code", batch))

            self._programs[name] = evaluation.over_batches(on_batch, self.placement)
        return evaluation.map_split(self._programs[name], self.params, rows, self.record.batch_size)

    @property
    def _example(self) -> Batch:
        return self.spec.example(datasets.options_for(self.spec.kind, self.config))

    def _shapes(self, phase: int) -> Tree:
        sample = jax.tree.map(lambda x: np.repeat(x, SAMPLE_SIZE, axis=0), self._example)
        state = state_shapes(self.recipe, phase, sample)
        return self.placement.abstract(jax.eval_shape(self.recipe.phases[phase].weights, state))


def state_shapes(recipe: Recipe, phase: int, sample: Batch) -> Tree:
    """The shapes of a phase's state, found without computing anything."""
    state, key = None, jax.eval_shape(jax.random.key, 0)
    for earlier in recipe.phases[: phase + 1]:
        state = jax.eval_shape(earlier.init, state, key, sample)
    return state


def load(path: str | os.PathLike[str], model: str | Model | None = None) -> Run:
    """Opens a run folder. It runs no code from it: for your own model, pass `model` again."""
    folder = RunFolder(path)
    try:
        record = folder.read_record()
        if model is None and record.model not in models.list_models():
            raise Refusal(
                f"This run is of {record.model!r}, which is not a built-in model. "
                "If you trust its code, import it and pass it: zoo.load(path, model=...)."
            )
        _, found = models.find(model or record.model)
        placement = devices.place(
            record.batch_size, precision=record.settings.get("precision", "auto")
        )
        return Run(folder, record, found, placement)
    except OSError as error:
        raise Refusal(f"Cannot read the run: {error}.") from None
