"""The one training loop. It decides when to step, log, evaluate, save and stop.

It drives one run, or several that differ only in their seeds. Every host makes the same decisions.
"""

import contextlib
import importlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import jax
import numpy as np

from zoo import cluster
from zoo.console import in_notebook, say
from zoo.errors import Diverged, Interrupted
from zoo.recipe import Clock, Tree
from zoo.runs.checkpoints import Position
from zoo.training import speed, storage
from zoo.training.feed import Feed
from zoo.training.member import Member
from zoo.training.programs import Programs
from zoo.training.progress import Display
from zoo.training.signals import StopRequest

if TYPE_CHECKING:
    from zoo.training.board import Board

SAVE_SECONDS = 600  # the most work that a kill can cost, unless --save-every is given
DISPATCH_SECONDS = 0.5  # with two in flight, a signal waits about a second


class Wishes(NamedTuple):
    """What depends on a host's own signals and clock. The highest of any host's counts."""

    signal: int = 0
    overdue: bool = False  # to be saved
    microseconds: int = 2**30  # for one step


class Poll:
    """Agrees on `Wishes`. Among many hosts the answer comes a dispatch late, and so stalls none."""

    def __init__(self) -> None:
        self._pending: Any = Wishes()

    def __call__(self, own: Wishes) -> Wishes:
        if cluster.size() == 1:
            return own
        agreed = Wishes(*np.asarray(self._pending).tolist())
        self._pending = cluster.highest(np.array(own))
        return agreed

    def settle(self) -> None:
        """At a save or an evaluation: a wish to save that is still on its way is spent."""
        self._pending = Wishes(*np.asarray(self._pending).tolist())._replace(overdue=False)


class Loop:
    def __init__(self, members: Sequence[Member], feed: Feed, stop: StopRequest) -> None:
        """The `members` must stand at one step."""
        self._members, self._feed, self._stop = members, feed, stop
        self._plan = members[0].plan
        self._profiler = speed.Profiler(members[0].folder if self._plan.settings.profile else None)

    def run(self) -> Programs:
        """Trains to the end of the last phase, and returns its programs."""
        with contextlib.closing(self._profiler), contextlib.ExitStack() as stack:
            board = None
            if in_notebook():
                from zoo.training.board import Board

                board = Board(self._members[0].folder.read_metrics(), self._plan.record.phases)
                stack.callback(board.close)
            return self._run_phases(board)

    def _run_phases(self, board: "Board | None") -> Programs:
        members, spans, end = self._members, self._plan.record.phases, 0
        step = members[0].position.step
        for index, span in enumerate(spans):
            start, end = end, end + span.steps
            if step >= end and index < len(spans) - 1:
                continue
            self._switch("compile")
            plans, starting = [member.plan for member in members], step == start
            programs = Programs(plans, self._feed, index, members[0].state, starting)
            for lane, member in enumerate(members if starting else ()):
                member.state = programs.init(member.state, lane)
            weights = jax.eval_shape(self._plan.recipe.phases[index].weights, programs.shapes)
            size = sum(leaf.size for leaf in jax.tree.leaves(weights))
            say(f"Phase {span.name}: {size:,} weights, steps {start + 1:,} to {end:,}.")
            if members[0].folder.is_on_drive:
                say(storage.about_drive(programs.shapes, weights))
            importlib.import_module("zoo.runs.plots")  # for the report, while Python would be idle
            programs.wait()
            self._switch("train")
            with Display(span.name, step, self._plan.record.steps, board).showing() as display:
                self._train(programs, display, index, range(start, end), step)
            step = end
        return programs

    def _train(
        self, programs: Programs, display: Display, index: int, steps: range, step: int
    ) -> None:
        every, total = self._plan.cadence, self._plan.record.steps
        together = programs.join([member.state for member in self._members])
        for member in self._members:
            member.state = None
        meter, poll = speed.Meter(self._plan, self._feed, programs.flops, step), Poll()
        in_flight: deque[tuple[range, Mapping[str, Any]]] = deque()
        count, saved_at, sparing = 1, time.monotonic(), self._members[0].folder.is_on_drive

        while step < steps.stop:
            self._profiler.before_dispatch()
            next_eval = min(steps.stop, _next_multiple(step, every.evaluate))
            next_save = min(steps.stop, _next_multiple(step, every.save or steps.stop))
            count = min(count, next_eval - step, next_save - step)
            clock = Clock(step - steps.start, len(steps))
            together, metrics = programs.advance(together, step, count, clock)
            in_flight.append((range(step + 1, step + count + 1), metrics))
            step += count

            late = time.monotonic() - saved_at > SAVE_SECONDS
            pace = min(2**30, int(1e6 * display.seconds_per_step(step)) + 1)
            wishes = poll(Wishes(self._stop.signal or 0, late, pace))
            stopping, evaluating = bool(wishes.signal) and step < total, step == next_eval
            overdue = ((evaluating and not sparing) or wishes.overdue) and not every.save
            saving = stopping or step == next_save or overdue
            # The device stays one dispatch ahead of the host, except where the state is needed.
            while len(in_flight) > (0 if saving or evaluating else 1):
                jax.block_until_ready(in_flight[0][1])
                ready = (
                    span for span, rows in in_flight if all(x.is_ready() for x in rows.values())
                )
                meter.lap(max(span[-1] for span in ready))
                self._record(display, meter, *in_flight.popleft(), held_back=next_eval)
            if saving or evaluating:
                poll.settle()
                speeds = meter.read() if evaluating else None
                self._pause(programs, display, Position(step, index), together, speeds, saving)
                saved_at = time.monotonic() if saving else saved_at
                meter.restart()
            if stopping:
                self._interrupt(step, wishes.signal)
            fitting = int(DISPATCH_SECONDS * 1e6 / wishes.microseconds)
            most = self._feed.most if self._profiler.is_done else 1
            count = max(1, min(fitting, 2 * count, most))
        for lane, member in enumerate(self._members):
            member.state = programs.state_of(together, lane)

    def _record(
        self,
        display: Display,
        meter: speed.Meter,
        steps: range,
        metrics: Mapping[str, jax.Array],
        held_back: int,
    ) -> None:
        """Logs a dispatch. The line of step `held_back` awaits its evaluation."""
        rows = {name: np.asarray(values).tolist() for name, values in metrics.items()}
        for i, step in enumerate(steps):
            meter.count_step()
            logging = step % self._plan.cadence.log == 0 and step != held_back
            speeds, line = meter.read() if logging else {}, None
            for lane, member in self._sound():
                try:
                    member.count(step, {name: row[i][lane] for name, row in rows.items()})
                    written = member.log.write(step, speeds) if logging else None
                    line = line or written
                except Diverged as error:
                    self._drop(member, error)
            if line:
                display.update(step, line)

    def _pause(
        self,
        programs: Programs,
        display: Display,
        at: Position,
        together: Tree,
        speeds: Mapping[str, float] | None,
        saving: bool,
    ) -> None:
        """Evaluates each run if there are `speeds` to log with that. Saves it, or a new best."""
        for number, (lane, member) in enumerate(self._sound()):
            state, merit = programs.state_of(together, lane), None
            try:
                if speeds is not None:
                    line, merit = member.judge(programs, at.step, at.phase, state, speeds)
                    if number == 0:
                        display.update(at.step, line, evaluated=True)
                if saving or member.saver.is_best(merit):
                    member.save(programs, Position(at.step, at.phase, merit), state, bool(speeds))
            except Diverged as error:
                self._drop(member, error)

    def _sound(self) -> list[tuple[int, Member]]:
        return [(lane, member) for lane, member in enumerate(self._members) if not member.failure]

    def _drop(self, member: Member, error: Diverged) -> None:
        """Its lane goes on with its NaNs, which reach no other. The last one ends the loop."""
        member.failure = error
        if not self._sound():
            raise error

    def _switch(self, activity: str) -> None:
        for member in self._members:
            member.stopwatch.switch(activity)

    def _interrupt(self, step: int, signal: int) -> NoReturn:
        for member in self._members:
            member.saver.wait()
        command = self._plan.record.command
        if command and cluster.size() > 1:
            command += "  # on any number of hosts, with the flags that join them"
        raise Interrupted.at(f"Stopped and saved at step {step:,}.", command, signal)


def _next_multiple(step: int, every: int) -> int:
    return (step // every + 1) * every
