"""Where a training step's time goes on the CPU, and the least that its matrix products could take.

Run it on one core, as under `taskset -c 0`: on several, the operations overlap.
"""

import argparse
import collections
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks import processes, twins
from benchmarks.bare import Bare
from benchmarks.clock import seconds_per_call
from benchmarks.twins import Case
from zoo import console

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
    return [f"`{case.model}`, a step", *(processes.milliseconds([x]) for x in seconds), *spent]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.profile", description=__doc__)
    _, cases = twins.parse(parser)
    console.mute(True)
    peak = peak_flops()
    print(f"A large matrix product runs at {peak / 1e9:.0f} GFLOP/s.\n")
    rows = [step_row(case, peak) for case in cases]
    print(processes.markdown(["Work", "ms", "Its products at that rate, ms", *KINDS], rows))


if __name__ == "__main__":
    processes.run(main)
