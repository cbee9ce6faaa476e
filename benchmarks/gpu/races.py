"""Time to a quality and tokens per second on a GPU, against public code that runs unchanged."""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from benchmarks import processes
from benchmarks.gpu.peers import Lines, read_airbench, read_nanogpt, stage_airbench, watching
from benchmarks.processes import ROOT
from benchmarks.races import stage_nanogpt
from benchmarks.steps import seconds_per_step
from zoo import data as datasets
from zoo import options
from zoo.errors import Refusal

Row = dict[str, Any]

SEEDS, CIFAR_ACCURACY, SHAKESPEARE_LOSS, GPT2_VOCABULARY = range(5), 0.94, 1.4697, 50_257
TEXT = "tiny_shakespeare/input.txt"
# The `paper` model with the newer block and Muon. No one has tuned these on a GPU yet.
SHAKESPEARE = {"block": "modern", "optimizer": "muon", "weight_decay": 0.1, "steps": 1250}
SHAKESPEARE |= {"adam_rate": 0.003, "schedule": "linear", "warmup_steps": 0, "eval_every": 250}


@dataclass(frozen=True)
class Setting:
    data: Path
    nanogpt: Path | None
    airbench: Path | None
    python: str  # the peers'
    rehearsal: bool  # on the CPU, at a size that shows only that everything runs

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "gpu"

    def small(self, **flags: Any) -> dict[str, Any]:
        return flags if self.rehearsal else {}


def row(work: str, ours: float, peer: str, theirs: float | None, why: str = "") -> Row:
    """Of seconds. `why` is a reason to give no ratio, such as a quality that was missed."""
    ratio = theirs / ours if theirs and not why else None
    return {"work": work, "ours": ours, "peer": peer, "theirs": theirs, "ratio": ratio, "note": why}


def cifar(setting: Setting, scratch: Path) -> list[Row]:
    """Both sides' training time includes testing on six views, and leaves out compiling."""
    source = setting.data / "cifar10"
    if not (is_real := source.exists() and not setting.rehearsal):
        source = _random_images(scratch, (40, 20) if setting.rehearsal else (50_000, 10_000))
    small = setting.small(steps=2, batch_size=8, width=0.125)
    flags = {"data": str(source), "device": setting.device, **small}
    whole, _ = _whole_process("convnet", "speedrun", flags, scratch)
    parts: Any = datasets.read(source, ("images",), datasets.ImageOptions())
    parts, times, scores = parts.parts, [], []
    for seed in SEEDS[:1] if setting.rehearsal else SEEDS:
        run = zoo.train("convnet", preset="speedrun", seed=seed, out=scratch / str(seed), **flags)
        run.predict(parts["test"].pixels)
        began = time.perf_counter()
        run.predict(parts["test"].pixels)
        times.append(time.perf_counter() - began + run.result["seconds"]["train"])
        scores.append(run.metrics["test/accuracy"])

    theirs: list[tuple[float, float, float]] = []
    if setting.airbench and not setting.rehearsal:  # it runs on nothing but CUDA
        stage_airbench(parts, setting.python, scratch)
        script = str(setting.airbench / "airbench94_muon.py")
        with watching([setting.python, "-u", script], scratch) as lines:
            theirs = read_airbench(lines, len(SEEDS))
    accuracy = statistics.fmean(scores) if is_real else None
    fault = "" if accuracy and accuracy >= CIFAR_ACCURACY else f"missed {CIFAR_ACCURACY}"
    fault = fault if is_real else "random pixels: accuracy not measured"
    ended, their_times, their_scores = zip(*theirs, strict=True) if theirs else ((), (), ())
    warm, first = (statistics.fmean(their_times), ended[0]) if theirs else (None, None)
    quality = {"accuracy": {"ours": scores, "theirs": their_scores}} if is_real else {}
    return [
        row("CIFAR-10, training", statistics.fmean(times), "airbench", warm, fault) | quality,
        row("CIFAR-10, whole process", whole, "airbench", first, fault),
    ]


def shakespeare(setting: Setting, scratch: Path) -> list[Row]:
    """Training time leaves out compiling. Ours includes its evaluations, and nanoGPT's does not."""
    text, copy = setting.data / TEXT, _stage_nanogpt(setting, scratch)
    small = setting.small(layers=1, heads=2, width=16, steps=2, batch_size=4)
    flags = {**SHAKESPEARE, "data": str(text), "device": setting.device, **small}
    whole, result = _whole_process("transformer", "paper", flags, scratch)
    arguments = ["config/train_shakespeare_char.py"]
    with _nanogpt(setting, copy, arguments, max_iters=40, eval_interval=20) as lines:
        losses, seconds = read_nanogpt(lines)
    best, (loss, ended) = min(losses.items(), key=lambda item: item[1])
    own = result["metrics"]["val/loss"]
    fault = "" if own <= SHAKESPEARE_LOSS else f"missed {SHAKESPEARE_LOSS}"
    training = row(
        "Shakespeare, training", result["seconds"]["train"], "nanoGPT", best * seconds, fault
    )
    return [
        training | {"loss": {"ours": own, "theirs": loss}},
        row("Shakespeare, whole process", whole, "nanoGPT", ended, fault),
    ]


def gpt2(setting: Setting, scratch: Path) -> list[Row]:
    """Random tokens, 16 sequences of 1,024 in a step."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    copy, count = _stage_nanogpt(setting, scratch), 20_000 if setting.rehearsal else 2**20
    tokens = np.random.RandomState(0).randint(GPT2_VOCABULARY, size=count).astype(np.uint16)
    words = Tokenizer(models.WordLevel({str(i): i for i in range(GPT2_VOCABULARY)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.save(str(scratch / "tokenizer.json"))
    np.savetxt(scratch / "words.txt", tokens, "%d")
    flags = {"data": scratch / "words.txt", "tokenizer": str(scratch / "tokenizer.json")}
    flags |= {"steps": 80, "log_every": 10, "eval_every": 80, "device": setting.device}
    flags |= setting.small(layers=1, heads=2, width=16, context=16, batch_size=2)
    _whole_process("transformer", "gpt2", flags, scratch)  # a process, which gives its memory back
    run = zoo.load(scratch / "run", device="cpu")

    (scratch / "tokens").mkdir()
    for split in ("train", "val"):
        tokens.tofile(scratch / "tokens" / f"{split}.bin")
    arguments = [f"--dataset={scratch / 'tokens'}", "--bias=True", "--batch_size=16"]
    arguments += ["--gradient_accumulation_steps=1", "--max_iters=80", "--log_interval=10"]
    with _nanogpt(setting, copy, [*arguments, "--eval_iters=1"]) as lines:
        _, theirs = read_nanogpt(lines)
    ours, size = seconds_per_step(run), run.record.batch_size * run.config.context
    rates = {"ours": size / ours, "theirs": size / theirs}
    use = statistics.median(line.get("speed/mfu", 0) for line in run.history[1:]) or None
    return [row("GPT-2 124M, a step", ours, "nanoGPT", theirs) | {"tokens/s": rates, "mfu": use}]


def _whole_process(model: str, preset: str, flags: Row, scratch: Path) -> tuple[float, Row]:
    command = [sys.executable, str(ROOT / "train.py"), "--model", model, "--preset", preset]
    seconds, _ = processes.ours(
        [*command, "--out", "run", *options.words(flags)], scratch, flags["device"]
    )
    return seconds, json.loads((scratch / "run/result.json").read_text())


def _random_images(scratch: Path, counts: Sequence[int]) -> Path:
    """In CIFAR-10's binary format."""
    (folder := scratch / "random").mkdir()
    for seed, (name, count) in enumerate(zip(("data_batch_1", "test_batch"), counts, strict=True)):
        records = np.random.RandomState(seed).randint(256, size=(count, 3073), dtype=np.uint8)
        records[:, 0] = np.arange(count) % 10
        records.tofile(folder / f"{name}.bin")
    return folder


def _stage_nanogpt(setting: Setting, scratch: Path) -> Path:
    if not setting.nanogpt:
        raise Refusal("This needs --nanogpt, a checkout of karpathy/nanoGPT.")
    return stage_nanogpt(setting.nanogpt, setting.data / TEXT, scratch, setting.python)


def _nanogpt(
    setting: Setting, copy: Path, arguments: list[str], **in_rehearsal: int
) -> contextlib.AbstractContextManager[Lines]:
    small = setting.small(device="cpu", compile=False, n_layer=1, n_head=2, n_embd=16)
    small |= setting.small(block_size=16, batch_size=2, eval_iters=2, **in_rehearsal)
    arguments = [*arguments, *(f"--{name}={value}" for name, value in small.items())]
    return watching([setting.python, "-u", "train.py", *arguments], copy)
