"""The commands besides `train`. Each function's signature and docstring are its flags and help."""

import json as jsonlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

import tyro

import zoo
from zoo.console import printable, say
from zoo.errors import Refusal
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
        for key, preset in card.presets.items():
            print(f"    --preset {key:<7}{preset.summary}")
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
    count: int = 1,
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
        count: How many samples.
        length: Tokens to add. None: 400.
        temperature: Lower is safer, and 0 always takes the likeliest token. None: 1.
        top_k: Choose among this many of the likeliest tokens.
        top_p: Choose among the likeliest tokens that together hold this much probability.
        seed: Another seed gives other samples.
        to: Write to this new file instead of the terminal.
    """
    if to and expand(to).exists():
        raise Refusal(f"{to} already exists. Remove it, or give --to another name.")
    flags = {"prompt": prompt or None, "length": length, "temperature": temperature}
    flags |= {"top_k": top_k, "top_p": top_p}
    samples = _load(run).sample(count, seed, **{k: v for k, v in flags.items() if v is not None})
    text = f"\n{'-' * 40}\n".join(samples)
    if to is None:
        print(printable(text))
        return
    try:
        expand(to).write_text(text + "\n", "utf-8")
    except OSError as error:
        raise Refusal(f"Cannot write the samples: {error}.") from None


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


COMMANDS: dict[str, Callable[..., None]] = {"list": list_models, "eval": evaluate, "sample": sample}


def dispatch(name: str, arguments: list[str]) -> None:
    once = (tyro.conf.FlagCreatePairsOff,)
    tyro.cli(COMMANDS[name], args=arguments, prog=f"zoo {name}", config=once)
