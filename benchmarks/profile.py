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


def step_row(case: Case, peak: float) -> list[str]:
    bare = Bare(case, "cpu")
    seconds = min(bare.seconds_per_step(case.stretch) for _ in range(3)), bare.programs.flops / peak
    spent = shares(bare.programs.wait().as_text(), lambda: bare.seconds_per_step(case.stretch))
    return [f"`{case.model}`", *(milliseconds([x]) for x in seconds), *spent]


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
    argparse.ArgumentParser("python -m benchmarks.profile", description=__doc__).parse_args()
    console.mute(True)
    cases, peak, floor = SIZES["quick"], peak_flops(), "Products at that rate, ms"
    print(f"A large matrix product runs at {peak / 1e9:.0f} GFLOP/s.\n")
    print(markdown(["A step of", "ms", floor, *KINDS], [step_row(case, peak) for case in cases]))
    rows = [row for case in cases if case.model in EMBEDDING for row in embed_rows(case)]
    print("", markdown(["`embed` of", "ms", "Its program, ms", *KINDS], rows), sep="\n")


if __name__ == "__main__":
    processes.run(main)
