"""The commands besides `train`. Each function's signature and docstring are its flags and help."""

import itertools
import json as jsonlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tyro

import zoo
from zoo.console import printable, say
from zoo.errors import Failure, Refusal
from zoo.options import expand


def list_models(json: bool = False) -> None:
    """Show the models and their presets.

    Args:
        json: Print one JSON list.
    """
    from zoo import models

    cards = {name: models.find(name)[1].card for name in models.list_models()}
    if json:
        entries = [
            {
                "name": name,
                "summary": card.summary,
                "paper": card.paper,
                "data": card.data,
                "presets": {key: preset.summary for key, preset in card.presets.items()},
                "claims": [asdict(claim) for claim in card.claims],
            }
            for name, card in cards.items()
        ]
        print(jsonlib.dumps(entries, indent=2))
        return
    for name, card in cards.items():
        print(f"{name}: {card.summary}\n  {card.paper}\n  Takes {' or '.join(card.data)}.")
        width = max(map(len, card.presets)) + 2
        for key, preset in card.presets.items():
            print(f"    --preset {key:<{width}}{preset.summary}")
        print()
    print("Next: zoo train --model NAME")


def evaluate(run: str, /, data: str | None = None, json: bool = False) -> None:
    """Measure a run's best weights.

    Args:
        run: The run folder.
        data: Other data to test on. None: the run's own validation and test data.
        json: Print one JSON object.
    """
    loaded = _load(run)
    model, metrics = loaded.record.model, loaded.evaluate(data)
    if json:
        print(jsonlib.dumps({"model": model, "step": loaded.step, "metrics": metrics}))
    else:
        print_metrics(f"{model} at step {loaded.step:,}:", metrics)


def sample(
    run: str,
    /,
    prompt: str = "",
    count: int | None = None,
    length: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    to: Path | None = None,
) -> None:
    """Generate from a run's best weights.

    Args:
        run: The run folder.
        prompt: The text to continue.
        count: How many samples. None: one text, or 100 images.
        length: Tokens to add. None: 400.
        temperature: Lower is safer, and 0 always takes the likeliest token. None: 1.
        top_k: Choose among this many of the likeliest tokens.
        top_p: Choose among the likeliest tokens that together hold this much probability.
        seed: Another seed gives other samples.
        to: A new file: for images .png or .npy. None: the terminal, or samples.png for images.
    """
    if to and expand(to).exists():
        raise Refusal(f"{to} already exists. Remove it, or give --to another name.")
    flags = {"prompt": prompt or None, "length": length, "temperature": temperature}
    flags |= {"top_k": top_k, "top_p": top_p}
    loaded = _load(run)
    images = loaded.spec.kind == "images"
    if images and to and to.suffix.lower() not in (".png", ".npy"):
        raise Refusal(f"These samples are images, so --to must end in .png or .npy, unlike {to}.")
    count = (100 if images else 1) if count is None else count
    samples = loaded.sample(count, seed, **{k: v for k, v in flags.items() if v is not None})
    try:
        (_write_images if images else _write_texts)(samples, to)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refusal(f"Cannot write the samples: {error}.") from None


def _write_texts(samples: Sequence[str], to: Path | None) -> None:
    text = f"\n{'-' * 40}\n".join(samples)
    if to is None:
        print(printable(text))
    else:
        expand(to).write_text(text + "\n", "utf-8")


def _write_images(samples: Any, to: Path | None) -> None:
    import numpy as np
    from PIL import Image

    from zoo.runs.plots import tile

    numbered = (Path(f"samples-{n}.png" if n > 1 else "samples.png") for n in itertools.count(1))
    to = to or next(path for path in numbered if not os.path.lexists(path))
    with expand(to).open("xb") as file:
        if to.suffix.lower() == ".npy":
            np.save(file, samples)
        else:
            Image.fromarray(tile(samples, math.ceil(math.sqrt(len(samples))))).save(file, "png")
    print(printable(str(to)))


def reproduce(
    models: tuple[str, ...] = (),
    /,
    preset: str | None = None,
    out: str = "runs/reproduce",
    json: bool = False,
) -> None:
    """Train the runs behind the published results, and print published against measured.

    Args:
        models: Which models. None given: all.
        preset: Only this preset. fast takes minutes on a GPU; paper can take days on a CPU.
        out: The folder for the runs. The same command resumes them.
        json: Print one JSON list.
    """
    from zoo import reproduction

    rows = reproduction.reproduce(*models, preset=preset, out=out)
    print(jsonlib.dumps(rows, indent=2) if json else reproduction.table(rows))
    if failed := sum(row["error"] is not None for row in rows):
        raise Failure(f"{failed} of {len(rows)} figures could not be measured. See above for why.")


def _load(path: str) -> "zoo.Run":
    run = zoo.load(path)
    say(f"Model {run.record.model}, step {run.step:,}, on {run.placement}.")
    return run


def print_metrics(title: str, metrics: Mapping[str, float]) -> None:
    from zoo.runs.evaluation import format_metric

    print(title)
    width = max(map(len, metrics), default=0)
    for name, value in metrics.items():
        print(f"  {name:<{width}}  {format_metric(value):>10}")


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_models,
    "eval": evaluate,
    "sample": sample,
    "reproduce": reproduce,
}


def dispatch(name: str, arguments: list[str]) -> None:
    once = (tyro.conf.FlagCreatePairsOff,)
    tyro.cli(COMMANDS[name], args=arguments, prog=f"zoo {name}", config=once)
