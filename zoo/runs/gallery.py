"""Drawn figures: how they are made, kept in `figures/`, and shown in a page or a notebook."""

import base64
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import msgspec

from zoo import recipe
from zoo.options import expand
from zoo.runs.folder import Row, RunFolder, children
from zoo.runs.record import Span

CAPTIONS = "captions.json"


@dataclass(frozen=True)
class Picture:
    """A figure as a PNG or as a text. A notebook shows it."""

    content: bytes | str = field(repr=False)
    caption: str = ""

    @classmethod
    def of(cls, figure: recipe.Figure) -> "Picture":
        from zoo.runs import mosaics, plots  # Matplotlib is slow to import

        match figure:
            case recipe.Passage():
                return cls(figure.text)
            case recipe.Confusion():
                return cls(plots.confusion(figure))
            case recipe.Grid():
                png = mosaics.grid(figure)
            case recipe.Film():
                png = mosaics.film(figure)
            case recipe.Attention():
                png = mosaics.attention(figure)
            case recipe.Heatmap():
                png = plots.heatmap(figure)
            case recipe.Lines():
                png = plots.lines(figure)
            case recipe.Scatter():
                png = plots.scatter(figure)
            case _:
                raise TypeError(f"A {type(figure).__name__} is none of the figures in zoo.recipe.")
        return cls(png, figure.caption)

    @property
    def suffix(self) -> str:
        return ".txt" if isinstance(self.content, str) else ".png"

    def __bytes__(self) -> bytes:
        return self.content.encode() if isinstance(self.content, str) else self.content

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new file. It raises FileExistsError rather than replace one."""
        with expand(path).open("xb") as file:
            file.write(bytes(self))

    def _repr_html_(self) -> str:
        caption = f"<p>{escape(self.caption)}</p>" if self.caption else ""
        if isinstance(self.content, str):
            return f"{caption}<pre>{escape(self.content)}</pre>"
        source = f"data:image/png;base64,{base64.b64encode(self.content).decode()}"
        alt = escape(self.caption or "A figure")
        return f'{caption}<img style="max-width: 100%" alt="{alt}" src="{source}">'


def curves(history: Sequence[Row], phases: Sequence[Span]) -> Picture:
    from zoo.runs import plots

    return Picture(plots.curves(history, phases))


def write(folder: RunFolder, pictures: Mapping[str, Picture]) -> None:
    """Also removes the figures of a shorter run that this one no longer draws."""
    folder.figures.mkdir(exist_ok=True)
    pictures = {re.sub(r"[^\w -]", "_", name): picture for name, picture in pictures.items()}
    for name, picture in read(folder, listed_only=True).items():
        if name not in pictures:
            (folder.figures / f"{name}{picture.suffix}").unlink()
    for name, picture in pictures.items():
        folder.write(folder.figures / f"{name}{picture.suffix}", bytes(picture))
    captions = {name: picture.caption for name, picture in pictures.items()}
    folder.write(folder.figures / CAPTIONS, msgspec.json.encode(captions))


def read(folder: RunFolder, listed_only: bool = False) -> dict[str, Picture]:
    """In the order of their captions, and then any others that lie there."""
    captions: dict[str, str] = {}
    with contextlib.suppress(FileNotFoundError, msgspec.MsgspecError, UnicodeDecodeError):
        listing = (folder.figures / CAPTIONS).read_bytes()
        captions = msgspec.json.decode(listing, type=dict[str, str])
    paths = {p.stem: p for p in children(folder.figures) if p.suffix in (".png", ".txt")}
    if folder.is_local:  # a link in a stranger's run could show any of the reader's files
        paths = {name: p for name, p in paths.items() if os.path.realpath(p) == os.fspath(p)}
    pictures = {}
    for name in captions if listed_only else captions | paths:
        if path := paths.get(name):
            content = path.read_bytes()
            text = content.decode(errors="replace") if path.suffix == ".txt" else None
            pictures[name] = Picture(content if text is None else text, captions.get(name, ""))
    return pictures
