"""`figures/` and `report.html`: one page that needs no other file and runs no script."""

import base64
import itertools
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from zoo.options import flag
from zoo.recipe import Card, Claim, Confusion, Figure, Passage
from zoo.runs import plots
from zoo.runs.evaluation import by_class, format_metric
from zoo.runs.folder import RunFolder
from zoo.runs.record import Record

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2937; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 }
h2 { margin-top: 2rem; font-size: 1.15rem; border-bottom: 1px solid #e5e7eb }
p { margin: .25rem 0; color: #4b5563; overflow-wrap: anywhere }
img { max-width: 100% }
pre { background: #f3f4f6; padding: 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
td { padding: .1rem 1.5rem .1rem 0; vertical-align: top; overflow-wrap: break-word }
td + td { font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
"""


def write(
    folder: RunFolder,
    record: Record,
    card: Card,
    result: Mapping[str, Any],
    figures: Mapping[str, Figure],
) -> None:
    folder.figures.mkdir(exist_ok=True)

    def picture(name: str, png: bytes) -> str:
        (folder.figures / f"{name}.png").write_bytes(png)
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        return f'<img alt="{escape(name)}" src="{source}">'

    def show(name: str, figure: Figure) -> str:
        if isinstance(figure, Passage):
            (folder.figures / f"{name}.txt").write_bytes(figure.text.encode())
            return f"<pre>{escape(figure.text)}</pre>"
        caption = "" if isinstance(figure, Confusion) else f"<p>{escape(figure.caption)}</p>"
        return caption + picture(name, plots.draw(figure))

    boundaries = list(itertools.accumulate(span.steps for span in record.phases))[:-1]
    overall, title, classes = by_class(result["metrics"])
    metrics = [(name, format_metric(value)) for name, value in overall.items()]
    published = [
        (f"{claim.metric}, published", f"{claim.published} ({claim.source})")
        for claim in card.claims
        if claim.published is not None and _is_of(record, card, claim)
    ]
    settings = {"preset": record.preset, "data": record.data or "arrays", "steps": record.steps}
    settings |= {"batch_size": record.batch_size, "seed": record.seed}
    settings |= ({"init_from": record.init_from} if record.init_from else {}) | record.config
    sections = {
        f"Result at step {result['step']:,}": _table(metrics + published),
        **({title: _table(classes)} if classes else {}),
        "Curves": picture("curves", plots.curves(folder.read_metrics(), boundaries)),
        **{name.capitalize(): show(name, figure) for name, figure in figures.items()},
        **({"Command": f"<pre>{escape(record.command)}</pre>"} if record.command else {}),
        "Settings": _table((flag(name), value) for name, value in settings.items()),
        "Versions": _table([*record.versions.items(), *(("hardware", h) for h in record.hardware)]),
    }
    body = "\n".join(f"<h2>{escape(title)}</h2>\n{html}" for title, html in sections.items())
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(record.model)} · flax-zoo</title>
<style>{STYLE}</style>
<h1>{escape(record.model)}</h1>
<p>{escape(card.summary)}</p>
<p>{escape(card.paper)}</p>
{body}
</html>
"""
    folder.write(folder.report, page.encode(errors="replace"))


def _is_of(record: Record, card: Card, claim: Claim) -> bool:
    """Whether the run has the claim's preset and data, and the flags that set it apart."""
    preset = card.presets[claim.preset]
    varied = {name for c in card.claims if c.preset == claim.preset for name in c.options}
    flags = vars(preset.config) | dict(claim.options)
    same = all(record.config[name] == flags[name] for name in varied & set(record.config))
    return same and (record.preset, record.data) == (claim.preset, preset.data)


def _table(rows: Iterable[Iterable[object]]) -> str:
    lines = ("".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
