"""Two measurements of scale that need no accelerator. Each prints a table.

python -m benchmarks.scaling pod      # compiles GPT-2's sizes for 64 virtual devices
python -m benchmarks.scaling memory   # streams a corpus of 100 MB and one of 1 GB (Linux)
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import zoo
from zoo.data.offline import python_docs
from zoo.errors import Failure
from zoo.training.estimate import estimate
from zoo.training.plan import make_plan

DEVICES, VOCABULARY = 64, 50_257
COLLECTIVE = re.compile(
    r"= (.*) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)\("
)
BYTES = {"f32": 4, "bf16": 2, "s32": 4, "u32": 4, "pred": 1}


def collectives(program: str) -> Iterator[tuple[str, list[int], int, int]]:
    """Each result of a collective in compiled HLO: its kind, shape, bytes and times in a step."""
    loops = re.findall(r'body=%?([\w.-]+).*"known_trip_count":\{"n":"(\d+)"', program)
    for computation in program.split("\n\n"):
        name = re.match(r"\s*(?:ENTRY )?%?([\w.-]*)", computation)
        times = int(dict(loops).get(name[1] if name else "", 1))
        for results, kind in COLLECTIVE.findall(computation):
            for dtype, axes in re.findall(r"(\w+)\[([\d,]*)\]", results):
                shape = [int(size) for size in axes.split(",") if size]
                yield kind, shape, BYTES[dtype] * math.prod(shape), times


def check_gathers(program: str, config: Any, weights: Any) -> float:
    """Only single weight matrices may be gathered. Returns how often each weight is, on average."""
    matrices = [sorted(leaf.shape) for leaf in jax.tree.leaves(weights) if leaf.ndim == 2]
    gathered = 0
    for kind, shape, _, times in collectives(program):
        axes = sorted(size for size in shape if size > 1)
        if kind == "all-gather" and math.prod(shape) > DEVICES * config.context:  # not token ids
            if axes not in matrices:
                raise Failure(f"The step gathers {shape}, which is not one weight matrix.")
            gathered += times * math.prod(shape)
    return gathered / sum(map(math.prod, matrices))


def pod(scratch: Path) -> None:
    jax.config.update("jax_num_cpu_devices", DEVICES)
    print(
        "| Preset | Parameters | Whole state | State on a device | Share | Working memory "
        "| Gathered | Gathers of a weight | Reduced | Exchanged |\n" + "| --- " * 10 + "|"
    )
    ids = {f"t{i}": i for i in range(VOCABULARY)}  # only their number matters
    words = {"type": "WordLevel", "vocab": ids, "unk_token": "t0"}
    definition = {"model": words, "pre_tokenizer": {"type": "Whitespace"}}
    (scratch / "tokenizer.json").write_text(json.dumps(definition))
    (scratch / "a.txt").write_text("t1 t2 " * 10_000)
    for preset in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl"):
        flags = {"data": scratch / "a.txt", "tokenizer": str(scratch / "tokenizer.json")}
        flags |= {"batch_size": DEVICES, "fsdp": DEVICES, "stream": True, "remat": True}
        plan = make_plan("transformer", preset, flags)
        sizes, step = estimate(plan)
        state = step.args_info[0][0]
        whole = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(state))
        traffic: Counter[str] = Counter()
        for kind, _, size, times in collectives(program := step.as_text()):
            traffic[kind] += size * times
        weights = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), state["weights"])
        gathers, own = check_gathers(program, plan.config, weights), sizes["bytes"]["state"]
        reduced = traffic["all-reduce"] + traffic["reduce-scatter"]
        exchanged = traffic["all-to-all"] + traffic["collective-permute"]
        cells = [
            f"`{preset}`",
            f"{sizes['parameters']:,}",
            mib(whole),
            mib(own),
            f"1/{whole / own:.1f}",
        ]
        cells += [mib(sizes["bytes"]["working"]), mib(traffic["all-gather"]), f"{gathers:.2f}"]
        print(f"| {' | '.join([*cells, mib(reduced), mib(exchanged)])} |", flush=True)


def mib(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def watched(*arguments: object) -> tuple[float, int]:
    """The seconds of a command, and its peak memory without the pages that map files."""
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [sys.executable, "-m", "zoo", *map(str, arguments)], stdout=sys.stderr
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))))
            time.sleep(0.01)
    if process.returncode:
        raise Failure(f"zoo {arguments[0]} failed.")
    return time.perf_counter() - began, 1024 * peak


def memory(scratch: Path) -> None:
    print("| Corpus | Tokens | `zoo prepare` | Its peak | Training's peak |\n" + "| --- " * 5 + "|")
    paragraphs, random = python_docs().text.split("\n\n"), np.random.RandomState(0)
    (scratch / "sample.txt").write_text(python_docs().text, "utf-8")
    zoo.prepare(scratch / "sample.txt", to=scratch / "sample", vocab_size=1024)
    flags = ["--model", "transformer", "--preset", "tiny", "--batch-size", "256", "--steps", "300"]
    flags += ["--stream"]
    # This fills the compilation cache. The compiler's own peak would hide what the data costs.
    watched("train", *flags, "--data", scratch / "sample", "--out", scratch / "warm")
    for megabytes in (100, 1000):
        text, tokens = scratch / "corpus.jsonl", scratch / f"tokens-{megabytes}"
        with text.open("w") as file:
            while file.tell() < megabytes * 10**6:
                document = "\n\n".join(
                    paragraphs[i] for i in random.randint(len(paragraphs), size=20)
                )
                file.write(json.dumps({"text": document}) + "\n")
        seconds, peak = watched("prepare", text, "--to", tokens, "--tokenizer", scratch / "sample")
        _, training = watched(
            "train", *flags, "--data", tokens, "--out", scratch / f"run-{megabytes}"
        )
        count = json.loads((tokens / "manifest.json").read_text())["tokens"]
        print(
            f"| {megabytes:,} MB | {count:,} | {seconds:.0f} s | {mib(peak)} | {mib(training)} |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:] not in (["pod"], ["memory"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        {"pod": pod, "memory": memory}[sys.argv[1]](Path(folder))
