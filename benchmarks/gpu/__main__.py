"""Measures the GPU rows of docs/benchmarks.md, offline, and stops when its minutes are up.

Every result goes to the JSON file at once. The same command again does the jobs that are left.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import inference, processes, steps
from benchmarks.gpu.jobs import JOBS
from benchmarks.gpu.races import Row, Setting
from zoo.console import say
from zoo.errors import Failure, Refusal


def carry_out(job: str, setting: Setting, seconds: float) -> Any:
    """In a process of its own, which leaves the GPU's memory to its peer and to the next job."""
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryDirectory() as folder:
        file, described = Path(folder, "result.json"), dataclasses.asdict(setting)
        command = [sys.executable, "-m", "benchmarks.gpu.jobs", job]
        command += [json.dumps(described, default=str), str(file)]
        environment["TMPDIR"] = folder  # so that a job which is cut short leaves nothing
        process = subprocess.Popen(command, cwd=processes.ROOT, env=environment, process_group=0)
        try:
            if process.wait(seconds):
                raise Failure(f"The job {job} failed. See above for why.")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return json.loads(file.read_text())


def tables(results: dict[str, Any]) -> str:
    def of(*kinds: str) -> list[Any]:
        return [results[job] for job in JOBS if job in results and job.split("/")[0] in kinds]

    def cells(row: Row) -> list[str]:
        times = [f"{row[side]:.4g}" if row[side] else "not run" for side in ("ours", "theirs")]
        ratio = f"{row['ratio']:.2f}x" if row["ratio"] else row["note"]
        return [row["work"], times[0], row["peer"], times[1], ratio]

    parts = [", ".join(f"{name} {value}" for name, value in results["machine"].items())]
    if of("step"):
        parts.append(steps.table(of("step")))
    if found := [
        row for rows in of("gpt2", "shakespeare", "cifar", "seeds", "loop") for row in rows
    ]:
        heads = ["Work", "Our seconds", "Against", "Its seconds", "Ratio"]
        parts.append(processes.markdown(heads, map(cells, found)))
    if of("inference"):
        parts.append(inference.table([row for rows in of("inference") for row in rows]))
    return "\n\n".join(parts)


def main() -> None:
    def path(name: str) -> Path:
        if not Path(name).is_dir():
            parser.error(f"there is no folder {name}")
        return Path(name).absolute()

    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add(
        "jobs", nargs="*", metavar="JOB", help="all that start so, as step or step/dae; default all"
    )
    add("--data", type=path, required=True, metavar="DIR", help="has cifar10 and tiny_shakespeare")
    add("--json", type=Path, required=True, metavar="FILE")
    add("--nanogpt", type=path, metavar="DIR", help="a checkout of karpathy/nanoGPT")
    add("--airbench", type=path, metavar="DIR", help="a checkout of KellerJordan/cifar10-airbench")
    processes.add_peer_python(parser, "one that has PyTorch, torchvision and requests")
    add("--minutes", type=float, default=9.5)
    add("--rehearse", action="store_true", help="run everything on the CPU, at a tiny size")
    flags = parser.parse_args()
    if strangers := [name for name in flags.jobs if not any(job.startswith(name) for job in JOBS)]:
        parser.error(f"there is no job {strangers[0]}. The jobs are {', '.join(JOBS)}")
    setting = Setting(flags.data, flags.nanogpt, flags.airbench, flags.peer_python, flags.rehearse)
    end = time.monotonic() + 60 * flags.minutes

    machine = carry_out("machine", setting, 600)
    results = json.loads(flags.json.read_text()) if flags.json.exists() else {"machine": machine}
    if results.get("machine") != machine:
        raise Refusal(f"{flags.json} is of another machine or other versions. Name a new file.")
    wanted = [job for job in JOBS if job.startswith(tuple(flags.jobs) or "")]
    cut_short = results.setdefault("cut short", [])  # last, so that a long job blocks no other
    for job in sorted((job for job in wanted if job not in results), key=cut_short.count):
        if time.monotonic() > end:
            break
        say(f"{job}, with {end - time.monotonic():.0f} s left")
        try:
            results[job] = carry_out(job, setting, end - time.monotonic())
        except Failure as failure:
            say(str(failure))
        except subprocess.TimeoutExpired:
            cut_short.append(job)
        flags.json.write_text(json.dumps(results, indent=2) + "\n")
    print(tables(results))
    if left := [job for job in wanted if job not in results]:
        raise Failure(f"Not measured: {', '.join(left)}. Run it again, or raise --minutes.")


if __name__ == "__main__":
    processes.run(main)
