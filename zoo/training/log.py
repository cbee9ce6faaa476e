"""`metrics.jsonl` and TensorBoard. A line holds the mean of the steps since the line before."""

import json
import os
from collections.abc import Mapping

from zoo.runs.checkpoints import Position
from zoo.runs.evaluation import named
from zoo.runs.folder import Row, RunFolder


class Log:
    def __init__(self, folder: RunFolder, position: Position) -> None:
        """Forgets whatever was logged after `position`, because those steps will run again."""
        from tensorboardX import SummaryWriter

        self.unlogged = dict(position.unlogged)
        kept = [row for row in folder.read_metrics() if row["step"] <= position.step]
        folder.write(folder.metrics, "".join(map(_line, kept)).encode())
        self._file = folder.metrics.open("a")
        self._board = SummaryWriter(os.fspath(folder.tensorboard), purge_step=position.step + 1)

    def add(self, metrics: Mapping[str, float]) -> None:
        """Counts one training step."""
        for name, value in metrics.items():
            total, count = self.unlogged.get(name, (0.0, 0))
            self.unlogged[name] = total + value, count + 1

    def write(self, step: int, others: Mapping[str, float]) -> Row:
        means = {name: total / count for name, (total, count) in sorted(self.unlogged.items())}
        metrics = named("train", means) | dict(others)
        self.unlogged = {}
        self._file.write(_line({"step": step, **metrics}))
        self._file.flush()
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        return metrics

    def close(self) -> None:
        self._board.close()
        self._file.close()


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"
