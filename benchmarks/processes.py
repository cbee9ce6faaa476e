"""What the benchmarks share: running either side as a process, and printing a table."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from zoo.errors import Failure, Refusal

ROOT = Path(__file__).parent.parent


def timed(command: list[str], folder: Path, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise Refusal(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return seconds, done.stdout


def ours(
    command: list[str], scratch: Path, device: str = "cpu", is_cold: bool = True
) -> tuple[float, str]:
    """A command of ours, with a compilation cache of its own, which is emptied if `is_cold`."""
    if is_cold and (scratch / "compiled").exists():
        shutil.rmtree(scratch / "compiled")
    only = {"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
    return timed(command, scratch, JAX_COMPILATION_CACHE_DIR=str(scratch / "compiled"), **only)


def add_peer_python(parser: argparse.ArgumentParser, needs: str) -> None:
    def located(name: str) -> str:
        if not (python := shutil.which(name)):
            parser.error(f"there is no program {name}")
        return str(Path(python).absolute())  # not resolved: a venv's Python is a link out of it

    parser.add_argument("--peer-python", type=located, default=sys.executable, help=needs)


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def milliseconds(laps: Iterable[float]) -> str:
    return ", ".join(f"{float(f'{1e3 * seconds:.3g}'):g}" for seconds in laps)


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (Refusal, Failure, OSError) as error:
        sys.exit(f"Error: {error}")
