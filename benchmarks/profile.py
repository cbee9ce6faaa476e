"""Where the CPU's time goes, in a training step and in `embed`.

Run it on one core, as under `taskset -c 0`: on several, the operations overlap.
"""

import argparse
import collections
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import zoo
from benchmarks import processes
from benchmarks.bare import Bare
from benchmarks.clock import seconds_per_call
from benchmarks.inference import COUNTS
from benchmarks.processes import markdown, milliseconds
from benchmarks.twins import SIZES, Case
from zoo import console

EMBEDDING = "dae", "gsn", "capsules"  # the models whose `embed` can be slower than PyTorch's
# An operation, fused or not, counts as the first of these kinds that it has an instruction of.
KINDS = {
    "Products": {"dot", "convolution"},
    "Gathers and scatters": {"gather", "scatter"},
    "Reductions": {"reduce", "reduce-window"},
    "Elementwise, copies": set[str](),
}
# The models that have no twin in PyTorch, and the phases of their `quick` presets that are timed.
OTHERS = {"mlp": [0], "binary_connect": [0], "fixed_point": [0], "experts": [0], "rbm": [0]}
OTHERS |= {"dbn": [1], "dbm": [2], "conv_dbn": [0, 1], "autoencoder": [0], "draw": [0]}
OTHERS |= {"lapgan": [0, 1], "nnlm": [0], "rnn": [0], "bert": [0], "seq2seq": [0], "ntm": [0]}
OTHERS |= {"memory_network": [0], "captioner": [0], "acoustic": [0, 1]}
SIDE = 2048  # of the matrices whose product shows what the machine can do


def kinds_in(program: str) -> dict[str, str]:
    """Of each operation in a compiled program. Loops are left out, since their parts count."""
    opcodes, calls, found = collections.defaultdict(set), {}, {}
    for computation in program.split("\n\n"):
        [name, *_] = re.findall(r"%(\S+) \(", computation) or [""]
        for line in computation.splitlines():
            if match := re.match(r"\s+(?:ROOT )?%(\S+) = .*? ([a-z-]+)\(", line):
                opcodes[name].add(match[2])
                calls[match[1]] = match[2], re.findall(r"calls=%([\w.-]+)", line)
    for name, (opcode, called) in calls.items():
        own = {opcode}.union(*(opcodes[computation] for computation in called))
        if opcode not in ("while", "conditional"):
            found[name] = next(kind for kind, marks in KINDS.items() if own & marks or not marks)
    return found


def shares(program: str, work: Callable[[], object]) -> list[str]:
    """Of the time that `work` spends in the operations of `program`."""
    kinds, spent = kinds_in(program), collections.Counter[str]()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            work()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    for line in (line for plane in trace.planes for line in plane.lines):
        for event in (event for event in line.events if event.name in kinds):
            spent[kinds[event.name]] += event.duration_ns
    return [f"{spent[kind] / spent.total():.0%}" for kind in KINDS]


def peak_flops() -> float:
    x, square = jnp.ones((SIDE, SIDE)), jax.jit(lambda x: x @ x)
    square(x).block_until_ready()
    return 2 * SIDE**3 / seconds_per_call(lambda: square(x).block_until_ready(), 2)


def step_row(case: Case, peak: float, phase: int = 0) -> list[str]:
    bare = Bare(case, "cpu", phase)
    phases = bare.plan.recipe.phases
    name = f"`{case.model}`" + f", {phases[phase].name}" * (len(phases) > 1)
    seconds = min(bare.seconds_per_step(case.stretch) for _ in range(3)), bare.programs.flops / peak
    spent = shares(bare.programs.wait().as_text(), lambda: bare.seconds_per_step(case.stretch))
    return [name, *(milliseconds([x]) for x in seconds), *spent]


def experts_row(count: int) -> list[str]:
    """Of the `fast` preset. A step takes as long on the offline digits."""
    bare = Bare(Case("experts", "fast", 20, {"experts": count, "data": "mnist_5k"}), "cpu")
    seconds = min(bare.seconds_per_step(20) for _ in range(5))
    return [str(count), milliseconds([seconds]), f"{bare.programs.flops / 1e9:.2f}"]


def embed_rows(case: Case) -> Iterator[list[str]]:
    """The whole call, and its compiled program alone on batches that are already on the device."""
    with tempfile.TemporaryDirectory() as folder:
        run = case.train("cpu", Path(folder))
    for count in COUNTS:
        images = np.resize(zoo.load_data("mnist_5k")["train"]["image"], (count, *run.spec.shape))
        size = min(count, run.most_inputs)
        given, calls = (run.params, {"image": jnp.array(images[:size])}), -(-count // size)
        program = run.placement.jit(run.ability("embed")).lower(*given).compile()
        whole, alone = partial(run.embed, images), partial(_repeat, program, given, calls)
        whole()
        seconds = seconds_per_call(whole, 1), seconds_per_call(alone, 1)
        spent = shares(program.as_text(), partial(_repeat, program, given, 20))
        yield [f"`{case.model}`, {count:,}", *(milliseconds([x]) for x in seconds), *spent]


def _repeat(program: Callable[..., jax.Array], given: Sequence[Any], calls: int) -> None:
    for _ in range(calls):
        program(*given).block_until_ready()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.profile", description=__doc__)
    parser.add_argument("--others", action="store_true", help="the models that have no twin")
    others = parser.parse_args().others
    console.mute(True)
    cases, peak, floor = SIZES["quick"], peak_flops(), "Products at that rate, ms"
    print(f"A large matrix product runs at {peak / 1e9:.0f} GFLOP/s.\n")
    headings = ["A step of", "ms", floor, *KINDS]
    if others:
        steps = [(Case(model, "quick", 30), i) for model, phases in OTHERS.items() for i in phases]
        print(markdown(headings, [step_row(case, peak, i) for case, i in steps]), end="\n\n")
        print(markdown(["Experts", "ms", "GFLOP"], [experts_row(n) for n in (1, 4, 16, 64)]))
        return
    print(markdown(headings, [step_row(case, peak) for case in cases]))
    rows = [row for case in cases if case.model in EMBEDDING for row in embed_rows(case)]
    print("", markdown(["`embed` of", "ms", "Its program, ms", *KINDS], rows), sep="\n")


if __name__ == "__main__":
    processes.run(main)
