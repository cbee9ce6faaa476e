"""`metrics.jsonl` and TensorBoard. A line holds the mean of the steps since the line before."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from zoo.runs.checkpoints import Position
from zoo.runs.evaluation import named
from zoo.runs.folder import Row, RunFolder

FLUSH_SECONDS = 5  # of the TensorBoard file, whose flush waits for the disk


class Log:
    def __init__(self, folder: RunFolder, position: Position) -> None:
        """Forgets whatever was logged after `position`, because those steps will run again."""
        from tensorboardX.record_writer import RecordWriter

        self.unlogged = dict(position.unlogged)
        kept = [row for row in folder.read_metrics() if row["step"] <= position.step]
        folder.write(folder.metrics, "".join(map(_line, kept)).encode())
        self._file = folder.metrics.open("a")

        # Not a SummaryWriter: on a full disk its thread dies, and the next scalar waits forever.
        folder.tensorboard.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}"
        self._board, self._flushed = RecordWriter(os.fspath(folder.tensorboard / name)), time.time()
        self._event(file_version="brain.Event:2")
        self._event(step=position.step + 1, session_log={"status": "START"})  # hides later steps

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
        scalars = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
        self._event(step=step, summary={"value": scalars})
        return metrics

    def close(self) -> None:
        with self._file:
            self._board.close()

    def _event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        now = time.time()
        self._board.write(Event(wall_time=now, **fields).SerializeToString())
        if now - self._flushed > FLUSH_SECONDS:
            self._board.flush()
            self._flushed = now


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"
