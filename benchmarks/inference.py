"""Times `predict`, `embed` and generation from Python, on 1 and 1,024 inputs, beside PyTorch."""

import argparse
import functools
import itertools
import json
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from benchmarks import processes, twins
from benchmarks.clock import seconds_per_call
from benchmarks.processes import markdown, milliseconds
from benchmarks.twins import Case
from zoo import console
from zoo.errors import Failure
from zoo.recipe import Batch

COUNTS, SECONDS = (1, 1024), 0.4  # inputs in a call; of calls in a lap
PROMPT = 8  # characters. Generation fills the rest of the context.


def inputs_for(run: zoo.Run, batch: Batch, ability: str, count: int) -> Any:
    rows = batch["image" if run.spec.kind == "images" else "tokens"]
    rows = np.resize(rows, (count, *rows.shape[1:]))
    if run.spec.kind != "text":
        return rows
    texts = [run.spec.tokenizer.decode(row) for row in rows.tolist()]
    return [texts[0][:PROMPT]] * count if ability == "sample" else texts


def our_call(run: zoo.Run, ability: str, inputs: Any, **options: Any) -> Callable[[], Any]:
    if ability == "sample":
        return functools.partial(run.sample, len(inputs), prompt=inputs[0], **options)
    return functools.partial(getattr(run, ability), inputs)


def check_parity(ours: Any, theirs: np.ndarray, is_half: bool) -> None:
    """In bfloat16 a near tie may turn a greedy text, so there only its first token must agree."""
    if theirs.dtype.kind == "U":
        compared = PROMPT + 1 if is_half else None
        agree = ours[0][:compared] == theirs[0][:compared]
    else:
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        agree = ours.shape == theirs.shape and error < (0.1 if is_half else 1e-3)
    if not agree:
        raise Failure(f"The two sides do other work. They answer {ours[0]!r} and {theirs[0]!r}.")


def measure(
    case: Case, python: str, laps: int, device: str = "cpu", counts: Sequence[int] = COUNTS
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        run, results = case.train(device, scratch := Path(folder)), []
        abilities = [name for name in ("predict", "embed") if getattr(run.recipe, name)]
        abilities += ["sample"] * (run.spec.kind == "text")
        is_half = np.dtype(run.placement.compute.dtype).name == "bfloat16"
        with twins.twin_of(run, case, python, scratch) as (ask, batch):
            for ability, count in itertools.product(abilities, counts):
                np.save(scratch / "inputs", inputs := inputs_for(run, batch, ability, count))
                greedy, drawn = {}, {}
                if ability == "sample":
                    greedy = {"length": run.config.context - PROMPT, "temperature": 0.0}
                    drawn = greedy | {"temperature": 1.0}
                theirs = functools.partial(ask, "infer", ability, "inputs.npy")
                theirs(0, greedy)
                answer = our_call(run, ability, inputs, **greedy)()
                check_parity(answer, np.load(scratch / "answer.npy"), is_half)
                (ours := our_call(run, ability, inputs, **drawn))()
                both = [
                    (seconds_per_call(ours, SECONDS), theirs(SECONDS, drawn)) for _ in range(laps)
                ]
                seconds = {"ours": [a for a, _ in both], "eager": [b for _, b in both]}
                about = {"model": case.model, "ability": ability, "count": count}
                results.append(about | {"seconds": seconds})
    return results


def table(results: Sequence[dict[str, Any]]) -> str:
    """Of the medians."""
    rows: dict[tuple[str, str], list[str]] = {}
    for result in results:
        ours, theirs = map(statistics.median, result["seconds"].values())
        cells = rows.setdefault((f"`{result['model']}`", f"`{result['ability']}`"), [])
        cells += [milliseconds([ours]), milliseconds([theirs]), f"{theirs / ours:.2f}x"]
    counts = dict.fromkeys(result["count"] for result in results)
    heads = [x for count in counts for x in (f"{count:,}: our ms", "PyTorch ms", "Ratio")]
    return markdown(["Model", "Call", *heads], ([*names, *cells] for names, cells in rows.items()))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.inference", description=__doc__)
    (flags, cases), results = twins.parse(parser), []
    console.mute(True)
    for case in cases:
        results += (own := measure(case, flags.peer_python, flags.laps))
        console.shout(json.dumps(own))
    print(table(results))


if __name__ == "__main__":
    processes.run(main)
