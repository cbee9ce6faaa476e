"""Times each race whose peer is given, as whole processes on the CPU, and prints the ratios."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import processes
from benchmarks.processes import ROOT, add_peer_python, run, timed
from benchmarks.races import RACES, Race
from zoo.console import say
from zoo.data.downloads import fetch
from zoo.runs.record import versions


@dataclass(frozen=True)
class Lap:
    seconds: float
    score: float
    parts: dict[str, float] | None = None  # our own account of the seconds


def our_lap(race: Race, data: Path, seed: int, scratch: Path) -> Lap:
    command = [sys.executable, str(ROOT / "train.py"), "--model", race.model, "--preset", "fast"]
    command += ["--data", str(data), "--seed", str(seed), "--out", "run"]
    seconds, _ = processes.ours(command, scratch)
    result = json.loads((scratch / "run/result.json").read_text())
    return Lap(seconds, result["metrics"][race.objective.metric], result["seconds"])


def peer_lap(race: Race, data: Path, checkout: Path, python: str, scratch: Path) -> Lap:
    seconds, printed = timed([python, *race.arguments], race.stage(checkout, data, scratch, python))
    return Lap(seconds, race.score(printed))


def row(race: Race, ours: list[Lap], theirs: list[Lap]) -> str:
    def seconds(laps: list[Lap]) -> float:
        return statistics.median(lap.seconds for lap in laps)

    def describe(laps: list[Lap]) -> str:
        times = ", ".join(f"{lap.seconds:.1f}" for lap in laps)
        return f"{times} | {', '.join(f'{lap.score:.4f}' for lap in laps)}"

    merit = race.objective.merit
    reached = all(merit(lap.score) >= merit(race.quality) for lap in ours)
    ratio = f"{seconds(theirs) / seconds(ours):.1f}x" if reached else f"missed {race.quality}"
    cells = [f"{race.model}, {race.objective.metric}", describe(ours), race.peer, describe(theirs)]
    return f"| {' | '.join(cells)} | {ratio} | {race.target:g}x |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    for race in RACES:
        flag = f"--{race.peer.partition('/')[2].lower()}"
        parser.add_argument(
            flag, dest=race.peer, type=Path, metavar="DIR", help=f"a checkout of {race.peer}"
        )
    add_peer_python(parser, "one that has PyTorch")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[10, 11, 12], help="one lap for each"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every lap here")
    flags = parser.parse_args()
    races = [race for race in RACES if getattr(flags, race.peer)]
    if not races:
        parser.error("name at least one peer's checkout")
    python = flags.peer_python

    rows, laps = [], {}
    for race in races:
        data, ours, theirs = fetch(race.data).absolute(), [], []
        for seed in flags.seeds:  # in turns, so that both sides meet the same weather
            with tempfile.TemporaryDirectory() as scratch:
                ours.append(our_lap(race, data, seed, Path(scratch)))
                theirs.append(
                    peer_lap(race, data, getattr(flags, race.peer), python, Path(scratch))
                )
            say(f"{race.model}, seed {seed}: {ours[-1].seconds:.1f} s, {theirs[-1].seconds:.1f} s")
        rows.append(row(race, ours, theirs))
        laps[race.model] = {"ours": list(map(asdict, ours)), "peer": list(map(asdict, theirs))}

    torch = timed([python, "-c", "import torch; print(torch.__version__)"], Path.cwd())[1].strip()
    machine = {"cores": os.cpu_count(), "machine": platform.machine(), **versions(), "torch": torch}
    print("| Race | Our seconds | Our score | Peer | Its seconds | Its score | Ratio | Target |")
    print("| --- " * 8 + "|", *rows, sep="\n")
    print("\n" + ", ".join(f"{name} {value}" for name, value in machine.items()))
    if flags.json:
        flags.json.write_text(json.dumps({"machine": machine, "races": laps}, indent=2) + "\n")


if __name__ == "__main__":
    run(main)
