"""A trained model, opened from its run folder."""

import functools
import os
from pathlib import Path
from typing import Any

from zoo import data as datasets
from zoo import devices, models, options
from zoo.console import say
from zoo.data.splits import Split
from zoo.errors import Refusal
from zoo.recipe import Model, Tree
from zoo.runs import gallery, published, report
from zoo.runs.checkpoints import Checkpoints, Position
from zoo.runs.folder import Row, RunFolder, measured
from zoo.runs.record import Record
from zoo.runs.trained import Trained, weight_shapes


class Run(Trained):
    """What `zoo.train` and `zoo.load` return. It uses the best weights, or else the latest."""

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        model: Model,
        placement: devices.Placement,
        restored: tuple[Position, Tree] | None = None,
    ) -> None:
        super().__init__(record.model, model, *record.typed(model), placement, record.micro_batch)
        self.folder, self.record = folder, record
        if restored is None:
            checkpoints = Checkpoints(folder)
            restored = checkpoints.weights(checkpoints.best_first(), self._shapes)
        self._position, self.params = restored
        self.step, self._phase = self._position.step, self.recipe.phases[self._position.phase]
        self.result = folder.read_result()  # None until the run has finished

    def __repr__(self) -> str:
        return f"<zoo.Run {self.name}, step {self.step:,}, in {self.folder.name}>"

    def __fspath__(self) -> str:
        """So a run stands for its folder, as in `init_from=run` and `zoo.compare(run, other)`."""
        name = self.folder.name  # which a change of directory may have made wrong
        is_right = self.folder.is_local and options.expand(name).resolve() == Path(self.path)
        return name if is_right else os.fspath(self.path)

    def _repr_html_(self) -> str:
        pictures = self.figures or {"curves": gallery.curves(self.history, self.record.phases)}
        about = self.record, self.model.card, self.step, self.metrics, pictures
        return report.body(*about, finished=self.result is not None, brief=True)

    @functools.cached_property
    def params(self) -> Tree:
        """Read again if they were deleted, as those of a sweep's many runs are."""
        checkpoints = Checkpoints(self.folder)
        return checkpoints.weights([s for s in checkpoints.notes if s == self.step], self._shapes)[
            1
        ]

    @property
    def path(self) -> os.PathLike[str]:
        return self.folder.path

    @property
    def metrics(self) -> dict[str, float]:
        """The stored result or, for an unfinished run, what was logged at `step`."""
        if self.result and self.result["step"] == self.step:
            return self.result["metrics"]
        rows = (row for row in self.history if row["step"] == self.step)
        return {name: value for row in rows for name, value in measured(row).items()}

    @property
    def history(self) -> list[Row]:
        """The lines of metrics.jsonl."""
        return self.folder.read_metrics()

    @property
    def figures(self) -> dict[str, gallery.Picture]:
        """What `figures/` holds now, by name. A run has them once it has finished."""
        return gallery.read(self.folder) if self.result else {}

    def _find(self, data: Any, reading: dict[str, Any]) -> tuple[Any, dict[str, Split] | None]:
        source = self.record.data if data is None else data
        if source is None:
            raise Refusal("This run was trained on arrays. Pass them again: run.evaluate(data).")
        settings = self._reading(reading)
        try:
            content = datasets.read(source, (self.spec.kind,), settings, self.spec)
        except Refusal as refusal:
            hint = "\nThat is the run's training data. If it has moved, name it with --data."
            raise Refusal(f"{refusal}{hint * (data is None)}") from None
        if content.digest == self.record.data_digest:
            as_trained = options.override(
                datasets.options_for(self.spec.kind, self.config), reading
            )
            if source := self.record.val_data:
                content, digest = datasets.with_validation(
                    content, None, source, as_trained, self.spec
                )
                if digest != self.record.val_digest:
                    raise Refusal(f"{source} has changed since training. To score it, use --data.")
            return content, dict(content.prepare(as_trained, self.spec).splits)
        if self.record.data is not None and datasets.locate(source) == self.record.data:
            raise Refusal(
                f"The data {source} has changed since training, so the run's held-out part is "
                "unknown. With --data, name a copy of the original, or data that is all new."
            )
        say("This is not the run's own data, so it is taken to be new and scored as a test.")
        return content, None

    def require_complete(self) -> None:
        if not self._is_complete:
            raise Refusal(f"The run stopped in its phase {self._phase.name!r}. Resume it first.")

    @property
    def _is_complete(self) -> bool:
        calibrated = self.recipe.calibrate is None or self._position.merit is not None
        return self._phase is self.recipe.phases[-1] and calibrated

    def _shapes(self, phase: int) -> Tree:
        return self.placement.abstract(weight_shapes(self.recipe, phase, self.spec, self.config))


def load(
    path: str | os.PathLike[str],
    model: models.Named | None = None,
    *,
    device: devices.Platform = "auto",
) -> Any:
    """Opens a run folder as a `Run`, or published weights (hf:NAME, or a folder) as `Trained`.

    It runs no code from either: for your own model, pass `model` again.
    """
    try:
        if published.matches(path):
            return published.load(path, device)
        folder = RunFolder(path)
        record = folder.read_record()
        if model is None and record.model not in models.list_models():
            raise Refusal(
                f"This run is of {record.model!r}, which is not a built-in model. "
                "If you trust its code, name it again: --model FILE.py, or zoo.load(path, model)."
            )
        name, found = models.find(model or record.model)
        if name != record.model and {name, record.model} <= set(models.list_models()):
            raise Refusal(f"This run is of {record.model}, not of {name}. Leave out --model.")
        if name not in models.list_models() and models.source_digest(found) != record.model_digest:
            say(f"Warning: the code of {name} has changed since this run began.")
        precision = record.settings.get("precision", "auto")
        placement = devices.place(record.micro_batch, platform=device, precision=precision)
        return Run(folder, record, found, placement)
    except OSError as error:
        raise Refusal(f"Cannot read the run: {error}.") from None
