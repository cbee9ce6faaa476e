"""Small files in place of the downloads of words and sounds."""

import functools
import gzip
import io
import tarfile
import zipfile

import soundfile

from zoo.data import generated, offline

NAMES = "brown", "multi30k", "babi", "fsdd"
STORIES = "".join(f"1 Mary went to room {i}.\n2 Where is Mary?\t{i}\n" for i in range(20))


@functools.cache
def pairs():
    return generated.dates().parts["val"][:40]


@functools.cache
def sounds():
    def wav(recording):
        soundfile.write(file := io.BytesIO(), recording.samples / 256, recording.rate, format="WAV")
        return file.getvalue()

    return list(map(wav, generated.tunes().parts["val"][:24]))


def _tar(members):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


@functools.cache
def download(name, file):
    if name == "multi30k":
        return gzip.compress("\n".join(pair[".en" in file] for pair in pairs()).encode())
    if name == "babi":
        files = (f"{size}/one_fact_{k}.txt" for size in ("en", "en-10k") for k in ("train", "test"))
        return _tar({f"tasks/{file}": STORIES.encode() for file in files})
    if name == "fsdd":
        takes = (f"{i % 2}_{('ann', 'george')[i % 3 == 0]}_{i}.wav" for i in range(24))
        recordings = {f"fsdd/recordings/{k}": x for k, x in zip(takes, sounds(), strict=True)}
        return _tar(recordings | {"fsdd/README.md": b""})
    words = offline.python_docs().text.split()
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as brown:
        for i in range(10):
            brown.writestr(f"brown/c{'ak'[i % 2]}0{i}", "/nn ".join(words[400 * i :][:400]))
    return archive.getvalue()
