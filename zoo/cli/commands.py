"""The commands besides `train`. Each function's signature and docstring are its flags and help."""

import json as jsonlib
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

import zoo
from zoo.cli import output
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


@dataclass(frozen=True)
class Reading:
    """Where the new files differ from those of training."""

    encoding: str | None = None
    """Of text and CSV files."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a table that leaves it open, as 1,234 does."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 has its day or its month first, in a table that leaves it open."""
    field: str | None = None
    """Which field of JSON Lines, or which column, holds the text."""

    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Scoring(Reading):
    """Where the new files differ from those of training."""

    label: str | None = None
    """The column of a table that holds each row's class."""
    source: str | None = None
    """Of pairs of sentences: the language to read, by its files' ending or its column."""
    target: str | None = None
    """And the language to write."""


READING, SCORING = Reading(), Scoring()
OwnModel = Annotated[
    str | None, tyro.conf.arg(help="If the run is of your own model: its .py file or import path.")
]


def evaluate(
    run: str,
    /,
    data: str | None = None,
    adversarial: float | None = None,
    probe: int | None = None,
    analogies: Path | None = None,
    json: bool = False,
    reading: Scoring = SCORING,
    model: OwnModel = None,
) -> None:
    """Measure a run's best weights.

    Args:
        run: The run folder.
        data: Other data to test on. None: the run's own validation and test data.
        adversarial: Also attack an image classifier, moving each pixel by up to this, of 1.
        probe: Also fit a linear probe to the codes of this many labelled training examples, and
            four shallow learners to the examples themselves.
        analogies: Also solve the analogies in this file, four words to a line, with word vectors.
        json: Print one JSON object.
    """
    loaded = _load(run, model)
    metrics = loaded.evaluate(
        data, adversarial=adversarial, probe=probe, analogies=analogies, **reading.given()
    )
    if json:
        print(jsonlib.dumps({"model": loaded.name, "step": loaded.step, "metrics": metrics}))
    else:
        output.print_metrics(f"{loaded.name} at step {loaded.step:,}:", metrics)


def predict(
    run: str,
    inputs: tuple[str, ...],
    /,
    json: bool = False,
    to: Path | None = None,
    reading: Reading = READING,
    model: OwnModel = None,
) -> None:
    """Label, translate or caption new inputs, in the order given.

    Args:
        run: The run folder.
        inputs: Files, folders or archives. For a model of text, also the texts themselves.
        json: Print one JSON object on a line for each input.
        to: Write a new .csv file instead of printing.
    """
    output.check_new(to, ".csv")
    loaded = _load(run, model)
    answers = loaded.answers(_inputs(inputs), **reading.given())
    if to:
        output.write_csv(answers, to, by_class=bool(getattr(loaded.spec, "classes", ())))
    else:
        for answer in answers:
            print(jsonlib.dumps(answer) if json else output.line_for(answer))


def embed(
    run: str,
    inputs: tuple[str, ...],
    /,
    to: Path,
    reading: Reading = READING,
    model: OwnModel = None,
) -> None:
    """Write the code of each input, in the order given. A folder's files go by their names.

    Args:
        run: The run folder.
        inputs: Files, folders or archives. For a model of text, also the texts themselves.
        to: A new .npy file.
    """
    import numpy as np

    output.check_new(to, ".npy")
    codes = _load(run, model).embed(_inputs(inputs), **reading.given())
    with output.created(to) as file:
        np.save(file, codes)
    print(printable(f"{to}: {' x '.join(map(str, codes.shape))}"))


def nearest(
    run: str, words: tuple[str, ...], /, count: int = 10, json: bool = False, model: OwnModel = None
) -> None:
    """Show the nearest words to a word, or to a sum such as "king - man + woman".

    Args:
        run: The run folder.
        words: Words or sums, each of which gets its own line.
        count: How many neighbours.
        json: Print one JSON object on a line for each, with the cosines.
    """
    if not words:
        raise Refusal("Name a word, after the run folder.")
    loaded = _load(run, model)
    for word in words:
        found = loaded.nearest(word, count)
        line = jsonlib.dumps({"input": word, "nearest": found})
        print(line if json else printable(f"{word}: {', '.join(found)}"))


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
    model: OwnModel = None,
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
    output.check_new(to)
    flags = {"prompt": prompt or None, "length": length, "temperature": temperature}
    flags |= {"top_k": top_k, "top_p": top_p}
    loaded = _load(run, model)
    images = loaded.spec.kind == "images"
    if images and to and to.suffix.lower() not in (".png", ".npy"):
        raise Refusal(f"These samples are images, so --to must end in .png or .npy, unlike {to}.")
    count = (100 if images else 1) if count is None else count
    samples = loaded.sample(count, seed, **{k: v for k, v in flags.items() if v is not None})
    (output.write_images if images else output.write_texts)(samples, to)


def export(
    run: str,
    /,
    to: Path,
    format: Literal["safetensors", "stablehlo", "packed", "word2vec"] = "safetensors",
    function: Literal["predict", "embed", "reconstruct"] | None = None,
    model: OwnModel = None,
) -> None:
    """Write a run's best weights for programs that do not have the zoo.

    Args:
        run: The run folder.
        to: A new file. For safetensors, a name without that ending is a folder, which transformers
            loads if the run is a GPT-2.
        format: safetensors: the weights. stablehlo: a whole function, for any batch size.
            packed: binary weights at one bit each. word2vec: word vectors, as text or as a .bin.
        function: What the StableHLO computes. None: predict if the run can, or else embed.
    """
    for path in _load(run, model).export(to, format, function):
        print(printable(str(path)))


def compare(runs: tuple[str, ...], /, to: Path | None = None, json: bool = False) -> None:
    """Print a table of runs with the settings in which they differ, and overlay their curves.

    Args:
        runs: The run folders, or folders of them. Runs that differ only in their seeds are grouped.
        to: A new .png file for the curves. None: compare.png, or with --json no picture.
        json: Print one JSON list.
    """
    from zoo.runs import comparison

    output.check_new(to, ".png")
    rows = comparison.compare(*runs)
    if to or not json:
        with output.created(to := to or output.unused("compare", ".png")) as file:
            file.write(comparison.curves([row["run"] for row in rows]))
        say(f"Curves: {to}")
    if json:
        print(jsonlib.dumps(rows, indent=2))
    else:
        output.print_comparison(rows)


def reproduce(
    models: tuple[str, ...] = (),
    /,
    preset: str | None = None,
    out: str = "runs/reproduce",
    seeds: int | None = None,
    json: bool = False,
) -> None:
    """Train the runs behind the published results, and print published against measured.

    Args:
        models: Which models. None given: all.
        preset: Only this preset. fast takes minutes on a GPU; paper can take days on a CPU.
        out: The folder for the runs. The same command resumes them.
        seeds: Runs for each figure, which give it an error bar. None: 3, or on a CPU 1.
        json: Print one JSON list.
    """
    from zoo import reproduction

    rows = reproduction.reproduce(*models, preset=preset, out=out, seeds=seeds)
    print(jsonlib.dumps(rows, indent=2) if json else reproduction.table(rows))
    if failed := sum(row["error"] is not None for row in rows):
        raise Failure(f"{failed} of {len(rows)} figures could not be measured. See above for why.")


def prepare(
    sources: tuple[str, ...],
    /,
    to: str,
    tokenizer: str = "bpe",
    vocab_size: int = 32_768,
    field: str | None = None,
    encoding: str = "utf-8",
) -> None:
    """Tokenise a corpus of any size once, into a folder that --data takes.

    Args:
        sources: Files, folders or globs, of plain text or JSON Lines, compressed or not.
        to: A new folder.
        tokenizer: bpe (byte pairs learned from a sample), hf:NAME, or a tokenizer.json.
        vocab_size: The most tokens that bpe may learn.
        field: Which field of JSON Lines holds the text. None: text, or the only one.
        encoding: Of the files.
    """
    flags = {"tokenizer": tokenizer, "vocab_size": vocab_size, "field": field, "encoding": encoding}
    manifest = zoo.prepare(*sources, to=to, **flags)
    print(printable(f"{to}: {manifest.tokens:,} tokens in {manifest.documents:,} documents"))
    print(printable(f"Next: zoo train --model transformer --preset gpt2 --data {shlex.quote(to)}"))


def _load(path: str, model: str | None) -> "zoo.Trained":
    run = zoo.load(path, model)
    say(f"Model {run.name}{f', step {run.step:,},' if run.step else ''} on {run.placement}.")
    return run


def _inputs(given: Sequence[str]) -> list[str | Path]:
    """To a model of text, an argument that names no file is itself the text."""
    if not given:
        raise Refusal("Name the files or folders to run the model on, after the run folder.")
    return [Path(word) if word and os.path.lexists(expand(word)) else word for word in given]


COMMANDS: dict[str, Callable[..., None]] = {
    "prepare": prepare,
    "list": list_models,
    "eval": evaluate,
    "predict": predict,
    "embed": embed,
    "nearest": nearest,
    "sample": sample,
    "export": export,
    "compare": compare,
    "reproduce": reproduce,
}


def dispatch(name: str, arguments: list[str]) -> None:
    flat = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
    tyro.cli(COMMANDS[name], args=arguments, prog=f"zoo {name}", config=flat)
