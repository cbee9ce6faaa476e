"""`config.json`: what a run is. With it a run loads without its data or its command line."""

import dataclasses
import hashlib
import platform
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import msgspec

from zoo import data, options
from zoo.errors import Refusal
from zoo.options import Count, Size, Whole
from zoo.recipe import Model, Objective

FORMAT, VERSION = "flax-zoo run", 1
PACKAGES = ("flax-zoo", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")


@dataclass(frozen=True)
class Span:
    name: str
    steps: Count


@dataclass(frozen=True, kw_only=True)
class Record:
    format: str = FORMAT
    format_version: int = VERSION
    model: str
    model_digest: str
    preset: str
    command: str | None  # repeats the run; None if it took arrays, or a model as an object
    config: dict[str, Any]
    seed: Whole
    batch_size: Size
    phases: tuple[Span, ...]
    extended_from: tuple[int, ...] = ()  # each earlier total of steps
    data: str | None  # a name or an absolute path; None for arrays
    data_digest: str
    val_data: str | None = None
    val_digest: str | None = None
    init_from: str | None = None  # where the first weights came from
    init_digest: str | None = None  # of those that were taken
    objective: Objective | None = None  # by which runs are ranked
    settings: dict[str, Any]  # placement, logging and saving: no part of the identity
    versions: dict[str, str] = field(default_factory=lambda: versions())
    hardware: tuple[str, ...] = ()  # each kind that it has trained on
    spec: dict[str, Any]

    @property
    def steps(self) -> int:
        return sum(span.steps for span in self.phases)

    @property
    def micro_batch(self) -> int:
        """The examples that go through the model at once."""
        return self.batch_size // self.config.get("accumulate", 1)

    def typed(self, model: Model) -> tuple[Any, Any]:
        """The config and the spec. A field that is newer than the run takes its default."""
        try:
            _, spec_type = data.KINDS[self.spec["kind"]]
            return options.parse(model.Config, self.config), options.parse(spec_type, self.spec)
        except (KeyError, Refusal) as error:
            raise Refusal(f"The run's config.json does not fit {self.model}: {error}") from None

    def identity(self, model: Model) -> dict[str, Any]:
        """Everything that decides the weights, by the name under which a difference is shown."""
        config, spec = self.typed(model)
        return {
            **{options.flag(name): value for name, value in _compared(config).items()},
            "--seed": self.seed,
            "--batch-size": self.batch_size,
            "--steps": self.steps,
            "the phases": [span.name for span in self.phases],
            "the data's digest": self.data_digest[:16],
            "the digest of --val-data": self.val_digest and self.val_digest[:16],
            "the data's spec": _short_digest(_compared(spec)),
            "the starting weights": self.init_digest[:16] if self.init_digest else "random",
        }

    def fingerprint(self, model: Model) -> str:
        """For the default folder's name. It skips fields at their defaults, as new fields are."""
        config, _ = self.typed(model)
        defaults = {field.name: field.default for field in dataclasses.fields(config)}
        changed = {k: value for k, value in _compared(config).items() if value != defaults[k]}
        run = [self.seed, self.batch_size, self.steps, self.data_digest]
        run += [digest for digest in (self.init_digest, self.val_digest) if digest]
        return _short_digest([self.model, self.model_digest, changed, run])[:8]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def decode(content: bytes, where: object) -> Record:
    way_out = "Restore it from a copy, or train in another folder."
    try:
        fields = msgspec.json.decode(content, type=dict)
        if fields.get("format") != FORMAT:
            raise Refusal(f"{where} was not written by flax-zoo. Use another folder.")
        if (version := fields.get("format_version")) != VERSION:
            raise Refusal(f"{where} has format version {version}. Upgrade flax-zoo to read it.")
        return msgspec.convert(fields, Record)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise Refusal(f"{where} is damaged, or not flax-zoo's: {error}. {way_out}") from None


def versions() -> dict[str, str]:
    def version(package: str) -> str:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:  # as for a checkout that was not installed
            return "unknown"

    return {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}


def _compared(instance: Any) -> dict[str, Any]:
    """A field with `compare=False` changes no result, and so is no part of a run's identity."""
    return {f.name: getattr(instance, f.name) for f in dataclasses.fields(instance) if f.compare}


def _short_digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
