"""Short recordings, each of one word or command."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from zoo.console import say
from zoo.data import audio, files
from zoo.data.classes import ClassOptions, ClassSpec, check_labels, describe
from zoo.data.examples import Examples
from zoo.data.lexicon import lengths
from zoo.data.splits import PARTS, Data, Ragged, Rows, most_held_out, rounded_up, widths_for
from zoo.data.stored_images import MAX_BYTES
from zoo.errors import Refusal, some
from zoo.recipe import Batch

SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf")
LAYOUT = "Lay recordings out as FOLDER/WORD/FILE.wav, or as FOLDER/train/WORD/FILE.wav."
MOST_SECONDS, HIGHEST_RATE = 10, 16_000
_FSDD = re.compile(r"(\d)_[a-z]+_(\d+)")  # digit, speaker, take


@dataclass(frozen=True)
class SpeechOptions(ClassOptions):
    """A `Config` inherits these flags if its model takes recordings."""

    sample_rate: Annotated[int, Meta(ge=4000, le=192_000)] | None = None
    """Resample to this. None: the files' lowest, but 16,000 at most. Arrays have this rate."""
    bands: Annotated[int, Meta(ge=4, le=128)] = 40
    """Mel bands in each frame."""
    test_speaker: str | None = None
    """Test on the recordings with this word in their path, and train on all the others."""


class Recording(NamedTuple):
    samples: np.ndarray  # one channel
    rate: int | None  # None for an array
    label: str = ""
    name: str = ""  # its path in the folder


@dataclass(frozen=True, kw_only=True)
class SpeechSpec(ClassSpec):
    """Batches hold `frames` [batch, width, bands], as `audio.log_mel`, `length` and `label`."""

    rate: int
    mean: tuple[float, ...]  # of each band, in training
    std: tuple[float, ...]
    widths: tuple[int, ...]  # at which it trains
    width: int
    kind: str = "speech"
    unit: ClassVar[str] = "recordings"
    reads: ClassVar[tuple[str, ...]] = ("frames", "length")

    def standardize(self, frames: Any) -> Any:
        return (frames - np.float32(self.mean)) / np.float32(self.std)

    def how_to_label(self) -> str:
        return LAYOUT

    def example(self, options: SpeechOptions) -> Batch:
        frames = _arrays([np.zeros((self.width, len(self.mean)), np.uint8)], self.width)
        return {**frames, "label": np.zeros(1, np.int32)}

    def inputs(self, given: Any, options: SpeechOptions) -> Rows:
        """A list of `Recording`s, or of waveforms at --sample-rate or else at the run's `rate`."""
        if not (recordings := _from_memory(given)):
            raise Refusal("Give files, or a list of waveforms of one channel.")
        frames = _frames(recordings, self.rate, options)
        return Rows(_arrays(frames, rounded_up(lengths(frames).max())))

    def __str__(self) -> str:
        return f"recordings at {self.rate:,} Hz{self.about_classes()}"


@dataclass(frozen=True)
class Speech(Examples[Recording]):
    kind: ClassVar[str] = "speech"

    @classmethod
    def from_python(cls, parts: Mapping[str, tuple[Any, Any]]) -> "Speech | None":
        found = {}
        for name, (waves, labels) in parts.items():
            if not (recordings := _from_memory(waves)):
                return None
            names = map(str, check_labels(labels, len(recordings), name))
            found[name] = [x._replace(label=k) for x, k in zip(recordings, names, strict=True)]
        return cls(found)

    def content(self, example: Recording) -> Any:
        return example[:3]

    def stratum(self, example: Recording) -> str:
        return example.label

    def prepare(
        self, options: SpeechOptions, spec: SpeechSpec | None = None, like: SpeechSpec | None = None
    ) -> Data:
        parts, earlier = self._by_speaker(options.test_speaker).divided(options), spec or like
        rates = {recording.rate for recording in parts["train"]}
        if not (rate := earlier.rate if earlier else options.sample_rate):
            if None in rates:
                raise Refusal("An array has no sample rate of its own. Give it with --sample-rate.")
            rate = min(HIGHEST_RATE, *filter(None, rates))
        frames = {name: _frames(part, rate, options) for name, part in parts.items()}
        if spec is None:
            every = np.concatenate(frames["train"][:: len(frames["train"]) // 4096 + 1])
            mean, std = every.mean(0).round(1).tolist(), every.std(0).round(1).clip(1).tolist()
            spec = SpeechSpec(
                rate=rate,
                mean=like.mean if like else tuple(mean),
                std=like.std if like else tuple(std),
                widths=widths_for(lengths(frames["train"])),
                width=max(int(lengths(part).max()) for part in frames.values()),
                **describe(*_labels(parts["train"]), options),
            )
        return Data(spec, {name: _split(parts[name], frames[name], spec) for name in parts})

    def as_test(self, options: SpeechOptions, spec: SpeechSpec) -> Rows:
        part = most_held_out(self.parts)
        return _split(part, _frames(part, spec.rate, options), spec)

    def _by_speaker(self, speaker: str | None) -> "Speech":
        if speaker is None:
            return self
        mark = re.compile(rf"(?i)(?<![^\W_]){re.escape(speaker)}(?![^\W_])")
        parts: dict[str, list[Recording]] = {}
        for name, part in self.parts.items():
            for recording in part:
                place = "test" if mark.search(recording.name) else name.replace("test", "train")
                parts.setdefault(place, []).append(recording)
        if not {"train", "test"} <= parts.keys():
            names = some([recording.name for recording in most_held_out(self.parts)])
            which = "Every" if "test" in parts else "No"
            raise Refusal(f"{which} recording has {speaker!r} in its path. The paths are: {names}.")
        return replace(self, parts=parts)


def _from_memory(given: Any) -> list[Recording]:
    """None of them, unless all are waveforms."""
    is_list = isinstance(given, list | tuple | np.ndarray) and getattr(given, "ndim", 1) > 0
    found = (
        [x if isinstance(x, Recording) else Recording(x, None) for x in given] if is_list else []
    )
    if not all(getattr(x, "ndim", 0) == 1 and x.dtype.kind in "iuf" for x, *_ in found):
        return []
    return [x._replace(samples=np.asarray(x.samples, np.float32)) for x in found]


def _frames(recordings: Sequence[Recording], rate: int, options: SpeechOptions) -> list[np.ndarray]:
    frames = []
    for i, (samples, own, _, name) in enumerate(recordings):
        own, name = own or options.sample_rate or rate, name or f"Waveform {i}"
        _check(name, len(samples), own)
        if not np.isfinite(samples).all():
            raise Refusal(f"{name} has samples that are not finite numbers.")
        frames.append(audio.log_mel(audio.resampled(samples, own, rate), rate, options.bands))
    return frames


def _check(name: object, samples: int, rate: int) -> None:
    if not 0 < samples <= MOST_SECONDS * rate:
        raise Refusal(
            f"{name} lasts {samples / rate:.3g} seconds. A recording is one word or command, of up "
            f"to {MOST_SECONDS}."
        )


def _arrays(frames: Sequence[np.ndarray], width: int) -> dict[str, np.ndarray]:
    length = lengths(frames)
    table = np.zeros((len(frames), max(width, length.max()), frames[0].shape[1]), np.uint8)
    table[np.arange(table.shape[1]) < length[:, None]] = np.concatenate(frames)
    return {"frames": table, "length": length}


def _labels(part: Sequence[Recording]) -> tuple[np.ndarray, tuple[str, ...]]:
    classes, labels = np.unique([recording.label for recording in part], return_inverse=True)
    return labels, tuple(filter(None, classes.tolist()))


def _split(part: Sequence[Recording], frames: Sequence[np.ndarray], spec: SpeechSpec) -> Ragged:
    return Ragged(
        {**_arrays(frames, spec.width), "label": spec.relabel(*_labels(part))}, spec.widths
    )


def is_audio(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def load(path: str | Path) -> Recording:
    """Channels are mixed into one."""
    import soundfile

    try:
        with Path(path).open("rb") as file, soundfile.SoundFile(file) as sound:
            _check(path, sound.frames, sound.samplerate)
            return Recording(sound.read(dtype="float32", always_2d=True).mean(1), sound.samplerate)
    except soundfile.LibsndfileError as error:
        raise Refusal(f"Cannot read {path} as sound: {error.error_string}") from None


def read(path: Path, options: SpeechOptions, _: object = None) -> Speech:
    """A folder for each word, perhaps inside train/, val/ and test/; or the Free Spoken Digits."""
    if not path.is_dir():
        raise Refusal(f"{path} is not a folder. {LAYOUT}")
    found = [Path(name).relative_to(path) for name in files.find(path, is_audio, "recordings")]
    digits = [_FSDD.fullmatch(file.stem) for file in found]
    if all(digits) and len({file.parent for file in found}) == 1:  # its first five takes test
        places = [("test" if int(x[2]) < 5 else "train", x[1]) for x in digits if x]
    elif all(len(file.parts) > 2 and file.parts[0].lower() in PARTS for file in found):
        places = [(PARTS[file.parts[0].lower()], file.parts[1]) for file in found]
    elif mixed := [
        file for file in found if len(file.parts) > 2 and file.parts[0].lower() in PARTS
    ]:
        raise Refusal(f"{path} has recordings in splits, as {mixed[0]}, and others too. {LAYOUT}")
    else:
        places = [("train", file.parts[0] if len(file.parts) > 1 else "") for file in found]
    labelled = [(file, place) for file, place in zip(found, places, strict=True) if place[1]]
    if not labelled:
        raise Refusal(f"The recordings in {path} have no labels. {LAYOUT}")
    if loose := [file for file, place in zip(found, places, strict=True) if not place[1]]:
        say(f"Skipping recordings of {path} that lie in no word's folder: {some(loose)}.")
    parts, size = dict[str, list[Recording]](), 0
    for file, (part, label) in labelled:
        recording = load(path / file)._replace(label=files.spelled(label), name=str(file))
        parts.setdefault(part, []).append(recording)
        if (size := size + recording.samples.nbytes) > MAX_BYTES:
            raise Refusal(
                f"{path} has over {MAX_BYTES // 2**30} GiB of samples, which is the limit."
            )
    return Speech(parts)
