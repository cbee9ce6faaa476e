"""The files of a run folder. docs/runs.md describes their format."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath

from zoo.data import remote
from zoo.errors import Refusal, some
from zoo.options import expand
from zoo.runs import record
from zoo.runs.record import Record

Row = dict[str, Any]

DRIVES = {"MyDrive", "My Drive", "Shareddrives", "Shared drives"}  # where Google Drive is mounted


def measured(row: Row) -> dict[str, float]:
    """What a line of metrics.jsonl says of the model. Its speeds vary from one time to the next."""
    return {k: value for k, value in row.items() if k != "step" and not k.startswith("speed/")}


def children(folder: epath.Path) -> list[epath.Path]:
    """In a bucket, a folder does not exist until it holds a file."""
    return sorted(folder.iterdir()) if folder.is_dir() else []


class RunFolder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.name = os.fspath(location)  # as the user wrote it, for messages
        self.is_local = not remote.matches(location)
        # Orbax accepts only absolute paths.
        self.path = remote.path(expand(location).resolve() if self.is_local else location)
        self.is_on_drive = self.is_local and not DRIVES.isdisjoint(self.path.parts)
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"
        self.state = self.path / "state"
        self.figures = self.path / "figures"
        self.tensorboard = self.path / "tensorboard"

    def outputs(self) -> list[epath.Path]:
        """What training has written besides `config`. The result comes first, to go first."""
        own = [self.result, self.report, self.figures, self.tensorboard, self.metrics, self.state]
        return [path for path in own if path.exists()]

    def saved_steps(self) -> list[int]:
        """The steps that have a checkpoint, sound or not. The newest comes first."""
        names = [path.name for path in children(self.state)]
        steps = sorted((int(name) for name in names if name.isdecimal()), reverse=True)
        if self.is_local:  # where Orbax gives a step its name only once it is whole
            return steps
        return [step for step in steps if (self.state / str(step) / "commit_success.txt").exists()]

    def runs_inside(self) -> list[str]:
        return [child.name for child in children(self.path) if (child / "config.json").exists()]

    def read_record(self) -> Record:
        if not self.path.exists():
            raise Refusal(f"There is no folder {self.name}.")
        if not (self.path.is_dir() and self.config.exists()):
            inside = self.runs_inside()
            hint = f" Name one of the runs in it: {some(inside)}." if inside else ""
            raise Refusal(f"{self.name} is not a run folder: it has no config.json.{hint}")
        return record.decode(self.config.read_bytes(), self.config)

    def read_result(self) -> dict[str, Any] | None:
        """None unless the run has finished. A damaged result is as good as none: it is derived."""
        try:
            result = json.loads(self.result.read_bytes())
            return {key: result[key] for key in ("model", "step", "metrics", "seconds")} | result
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def read_metrics(self) -> list[Row]:
        """Every whole line. A kill can leave half of one."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return [row for row in rows if isinstance(row, dict) and "step" in row]

    def write(self, path: epath.Path, content: bytes) -> None:
        """Replaces `path` whole or not at all."""
        if not self.is_local:  # an object store does that for every write
            path.write_bytes(content)
            return
        partial = path.parent / f".{path.name}.partial"
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        partial.replace(path)

    def clear(self) -> None:
        for path in self.outputs():
            path.rmtree() if path.is_dir() else path.unlink()

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Proves that the folder can be locked and written, and holds the lock."""
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                if self.is_local:  # the system frees the lock when its process dies
                    stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                self.write(trial := self.path / ".trial", b"trial")
                trial.unlink()
            except filelock.Timeout:
                raise Refusal(
                    f"Another process is training in {self.name}. Stop it, or use another --out."
                ) from None
            except (OSError, NotImplementedError) as error:
                raise Refusal(f"Cannot write to {self.name}: {error}. Use another --out.") from None
            yield
