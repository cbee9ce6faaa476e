"""Checkpoints: Orbax writes them atomically and in the background; we add digests and fallback.

`state/<step>/` has three items. `state` is all that training needs, `weights` is all that
inference needs, and `note` is JSON: the loop's own position, and a digest of every array.
"""

import contextlib
import glob
import itertools
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import jax
import msgspec
import numpy as np
import orbax.checkpoint as ocp

from zoo import cluster
from zoo.console import say
from zoo.errors import Failure, Refusal, is_out_of_memory, some
from zoo.recipe import Tree
from zoo.runs import digests
from zoo.runs.digests import Manifest
from zoo.runs.folder import RunFolder, children

Item = Literal["state", "weights"]


@dataclass(frozen=True)
class Position:
    """What the loop needs besides the state to go on as if it had never stopped."""

    step: int = 0  # steps done
    phase: int = 0  # whose state this is
    merit: float | None = None  # higher is better; None if this step does not compete
    unlogged: dict[str, tuple[float, int]] = field(default_factory=dict)  # metric: sum, count
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Note:
    position: Position
    arrays: dict[Item, Manifest]
    kept: tuple[int, ...]  # the steps that remain once this one is complete


class Damaged(Exception):
    pass


class Checkpoints:
    """Reads a run's checkpoints. It changes nothing on disk, so a run may be training meanwhile."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.notes: dict[int, Note] = {}
        self.damaged: list[int] = []
        for step in folder.saved_steps():
            if self.notes and step not in self.notes[max(self.notes)].kept:
                continue  # a kill cut its deletion short, or came before it
            try:
                self.notes[step] = self._read_note(step)
            except Damaged as damage:
                self._reject(step, damage)

    def newest_first(self) -> list[int]:
        return sorted(self.notes, reverse=True)

    def best_first(self) -> list[int]:
        return _best_first([note.position for note in self.notes.values()])

    def weights(self, steps: Sequence[int], target: Callable[[int], Tree]) -> tuple[Position, Tree]:
        return self.restore(steps, lambda phase: {"weights": target(phase)})

    def restore(
        self, steps: Sequence[int], targets: Callable[[int], Mapping[Item, Tree]]
    ) -> tuple[Position, Tree]:
        """The last of the items that `targets(phase)` has shapes and shardings for.

        It comes from the first of `steps` at which all of those items are sound.
        """
        for step in steps:
            note = self.notes[step]
            try:
                for item, shapes in targets(note.position.phase).items():
                    leaves = None  # freed before the next is read
                    leaves = jax.tree.leaves(self._read(step, item, _boxed(shapes)))
            except Damaged as damage:
                self._reject(step, damage)
            else:
                if self.damaged:
                    say(f"Using the checkpoint of step {step:,}.")
                return note.position, jax.tree.unflatten(jax.tree.structure(shapes), leaves or [])
        if self.damaged:
            raise Refusal(
                f"No checkpoint in {self.folder.name} is sound. Restore the folder from a copy, "
                "or train again with --overwrite."
            )
        raise Refusal(f"{self.folder.name} has no checkpoint yet. Run its training command again.")

    def _reject(self, step: int, damage: Damaged) -> None:
        say(f"The checkpoint {self.folder.state / str(step)} is damaged: {damage}.")
        self.notes.pop(step, None)
        self.damaged.append(step)

    def _read_note(self, step: int) -> Note:
        try:
            sealed = json.loads((self.folder.state / str(step) / "note" / "metadata").read_bytes())
            if digests.seal(sealed["note"]) != sealed or sealed["note"]["position"]["step"] != step:
                raise ValueError
            return msgspec.convert(sealed["note"], Note)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            raise Damaged("its note is missing or altered") from None

    def _read(self, step: int, item: Item, target: Tree) -> Tree:
        stored = self.notes[step].arrays[item]
        path = self.folder.state / str(step) / item
        # Checked here, because Orbax would cast a wrong type silently.
        if misfits := digests.misfits(stored, target):
            raise Refusal(
                f"The checkpoint {path} does not fit the model. Was the model's source or the "
                f"run's config.json edited?\n{some(misfits)}"
            )
        how, problem = ocp.checkpoint_utils.construct_restore_args(target), None
        try:
            # The handler itself waits for no other host, and so one may fail alone.
            with contextlib.closing(ocp.PyTreeCheckpointHandler()) as reader:
                tree = reader.restore(path, args=ocp.args.PyTreeRestore(target, restore_args=how))
        except Exception as error:  # Orbax reports a truncated file as a bare Exception
            if is_out_of_memory(error):
                raise
            problem = _first_line(error)
            if _may_pass(error):  # and the other hosts then end too
                raise Failure(
                    f"Could not read {path}: {problem}\nIt may well be sound. Fix the cause and "
                    "try again, or move that step's folder away to use an earlier one."
                ) from None
        problems = cluster.gather(problem) if digests.is_global(target) else [problem]
        if problem := next(filter(None, problems), None):
            raise Damaged(f"its {item} cannot be read ({problem})")
        if altered := digests.altered(stored, tree):
            raise Damaged(f"the digest of {item}/{altered[0]} is wrong")
        return tree


class _Manager(ocp.CheckpointManager):
    """Where one host's save fails, Orbax has every host wait 20 minutes before it says so."""

    failure: BaseException | None = None

    def wait_or_fail(self) -> None:
        while cluster.size() > 1 and self.is_saving_in_progress():
            if self.failure:
                raise self.failure
            time.sleep(0.005)
        self.wait_until_finished()

    def _wait_for_checkpointers(self) -> None:  # the one place that sees the error in time
        try:
            super()._wait_for_checkpointers()
        except BaseException as error:
            self.failure = error
            raise


class Saver(Checkpoints):
    """Writes checkpoints, and keeps the latest `keep` and the best. Enter it after a restore."""

    def __init__(self, folder: RunFolder, keep: int) -> None:
        super().__init__(folder)
        self._keep = keep

    def __enter__(self) -> "Saver":
        cluster.by_leader(self._tidy)
        self.damaged = []
        # Orbax finds the parts of its packed format with an unescaped glob. Under a name such as
        # "[draft]" it would find none, and write checkpoints that cannot be read.
        location = os.fspath(self.folder.state)
        arrays = ocp.StandardCheckpointHandler(use_ocdbt=glob.escape(location) == location)
        handlers = {"state": arrays, "weights": arrays, "note": ocp.JsonCheckpointHandler()}
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self, lightweight_initialize=True, save_root_metadata=False
        )
        self._manager = _Manager(location, options=options, item_handlers=handlers)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A second Ctrl-C does not wait, and a host that fails would wait for the others in vain.
        if kind is None or (kind is not KeyboardInterrupt and cluster.size() == 1):
            self.wait()
            self._orbax(self._manager.close)

    def _tidy(self) -> None:
        for step in self.damaged:  # out of the way, but not deleted: that is the user's choice
            names = (self.folder.state / f"{step}.damaged-{n}" for n in itertools.count(1))
            (self.folder.state / str(step)).rename(next(n for n in names if not n.exists()))
        self.folder.state.mkdir(exist_ok=True)
        for path in children(self.folder.state):
            is_left_over = path.name.isdecimal() and int(path.name) not in self.notes
            if is_left_over or ".orbax-checkpoint-tmp" in path.name:
                path.rmtree()

    def wait(self) -> None:
        """Returns once every save is on disk."""
        self._orbax(self._manager.wait_or_fail)

    def is_best(self, merit: float | None) -> bool:
        merits = (note.position.merit for note in self.notes.values())
        return merit is not None and all(other is None or merit >= other for other in merits)

    def save(self, position: Position, state: Tree, weights: Tree) -> None:
        """Returns when the arrays are copied. Raises FloatingPointError if any is not finite."""
        state, weights = _boxed(state), _boxed(weights)
        arrays = digests.manifests({"state": state, "weights": weights})
        best = _best_first([position, *(note.position for note in self.notes.values())])[0]
        kept = sorted({best, *[position.step, *self.newest_first()][: self._keep]})
        note = Note(position, arrays, tuple(kept))
        self.wait()  # so that a failed save is reported before an older checkpoint is given up
        self.notes = {step: self.notes.get(step, note) for step in kept}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state),
            weights=ocp.args.StandardSave(weights),
            note=ocp.args.JsonSave(digests.seal(asdict(note))),
        )
        self._orbax(lambda: self._manager.save(position.step, args=items, force=True))

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax's `PreservationPolicy`. It deletes the others once the new one is complete."""
        return [checkpoint.step in self.notes for checkpoint in checkpoints]

    def _orbax(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            raise Failure(
                f"Could not save a checkpoint in {self.folder.name}: {_first_line(error)}\n"
                "Earlier checkpoints are intact. Fix the cause and run the same command again."
            ) from error


def _best_first(positions: Sequence[Position]) -> list[int]:
    """The competing steps by merit, then the others; the later one where they tie."""
    ranks = [(-np.inf if p.merit is None else p.merit, p.step) for p in positions]
    return [step for _, step in sorted(ranks, reverse=True)]


def _boxed(tree: Tree) -> Tree:
    """Orbax refuses a tree that is one bare array."""
    return {"value": tree} if hasattr(tree, "shape") else tree


def _may_pass(error: BaseException | None) -> bool:
    """Whether the disk, the network or a permission failed, and not the content of a file."""
    if error is None or isinstance(error, FileNotFoundError | NotADirectoryError):
        return False
    statuses = "UNAVAILABLE", "PERMISSION_DENIED", "UNAUTHENTICATED", "DEADLINE_EXCEEDED"
    of_the_store = any(mark in str(error) for mark in (*statuses, "Input/output error"))
    return isinstance(error, OSError) or of_the_store or _may_pass(error.__cause__)


def _first_line(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    line = str(error).partition("\n")[0] or type(error).__name__
    return line if len(line) < 160 else f"{line[:60]} ... {line[-90:]}"  # the cause comes last
