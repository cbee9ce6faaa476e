"""`metrics.jsonl` and TensorBoard. A line holds the mean of the steps since the line before."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.runs.checkpoints import Position
from zoo.runs.evaluation import named
from zoo.runs.folder import Row, RunFolder

FLUSH_SECONDS = 5  # of the TensorBoard file, whose flush waits for the disk
UPLOAD_SECONDS = 60  # to a bucket, which cannot append to a file and so gets all of it again


class Log:
    def __init__(self, folder: RunFolder | None, position: Position) -> None:
        """Without a `folder` it writes nothing, as on every host but one."""
        self.unlogged = dict(position.unlogged)
        self._files = _Files(folder, position.step) if folder else None

    def add(self, metrics: Mapping[str, float]) -> None:
        """Counts one training step."""
        for name, value in metrics.items():
            total, count = self.unlogged.get(name, (0.0, 0))
            self.unlogged[name] = total + value, count + 1

    def write(self, step: int, others: Mapping[str, float]) -> Row:
        means = {name: total / count for name, (total, count) in sorted(self.unlogged.items())}
        metrics = named("train", means) | dict(others)
        self.unlogged = {}
        if self._files:
            self._files.write(step, metrics)
        return metrics

    def sync(self) -> None:
        if self._files:
            self._files.upload()

    def close(self) -> None:
        if self._files:
            self._files.close()


class _Files:
    def __init__(self, folder: RunFolder, step: int) -> None:
        """Forgets whatever was logged after `step`, because those steps will run again."""
        from tensorboardX.record_writer import RecordWriter

        kept = "".join(_line(row) for row in folder.read_metrics() if row["step"] <= step).encode()
        folder.write(folder.metrics, kept)
        folder.tensorboard.mkdir(exist_ok=True)
        self._folder, self._flushed = folder, time.time()
        self._paths = folder.metrics, folder.tensorboard / f"events.out.tfevents.{time.time():.6f}"
        self._spool = None if folder.is_local else tempfile.TemporaryDirectory(prefix="zoo-")
        self._local = [
            Path(self._spool.name, p.name) if self._spool else Path(p) for p in self._paths
        ]
        if self._spool:
            self._local[0].write_bytes(kept)
        self._lines = self._local[0].open("a")
        # Not a SummaryWriter: on a full disk its thread dies, and the next scalar waits forever.
        self._board = RecordWriter(str(self._local[1]))
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log={"status": "START"})  # hides later steps

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        self._lines.write(_line({"step": step, **metrics}))
        self._lines.flush()
        scalars = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
        self._event(step=step, summary={"value": scalars})
        if time.time() - self._flushed > (UPLOAD_SECONDS if self._spool else FLUSH_SECONDS):
            self.upload() if self._spool else self._board.flush()
            self._flushed = time.time()

    def upload(self) -> None:
        if self._spool:
            self._board.flush()
            for path, local in zip(self._paths, self._local, strict=True):
                self._folder.write(path, local.read_bytes())

    def close(self) -> None:
        with self._lines:
            self.upload()
            self._board.close()
        if self._spool:
            self._spool.cleanup()

    def _event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"
