"""A run as HTML that needs no other file and runs no script: report.html, or a notebook's view.

It is always made afresh from the run's data, since a stranger's report.html could hold anything.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import msgspec

from zoo import data, options
from zoo.recipe import Card, Claim
from zoo.runs.evaluation import by_class, format_metric
from zoo.runs.gallery import Picture
from zoo.runs.record import Record

# Every rule is under .zoo, to leave the rest of a notebook alone.
STYLE = """
.zoo { font: 16px/1.5 system-ui, sans-serif; color: #1f2937; background: #fff;
       max-width: 62rem; padding: .5rem 1rem 1rem; box-sizing: border-box }
.zoo h1 { margin: .5rem 0 0; font-size: 1.8rem; color: inherit }
.zoo summary { margin: 1.5rem 0 .5rem; font-size: 1.15rem; font-weight: bold; cursor: pointer;
               border-bottom: 1px solid #e5e7eb; display: list-item }
.zoo p { margin: .25rem 0; color: #4b5563; overflow-wrap: anywhere }
.zoo pre { background: #f3f4f6; color: inherit; margin: .5rem 0; padding: 1rem;
           font: .9em/1.5 monospace; white-space: pre-wrap; overflow-wrap: anywhere }
.zoo .wide { overflow-x: auto }
.zoo .wide.wide table { margin: 0; font-size: inherit; table-layout: auto; color: inherit;
                        border-collapse: collapse; font-variant-numeric: tabular-nums }
.zoo .wide.wide :is(tr, th, td) { background: none; border: 0; text-align: left }
.zoo .wide.wide :is(th, td) { padding: .1rem 1.5rem .1rem 0; vertical-align: top }
.zoo .settings { columns: 18rem; margin: 0; padding: 0; list-style: none; overflow-wrap: anywhere }
.zoo .settings span { color: #6b7280 }
@media (max-width: 30rem) {
  .zoo { font-size: 14px; padding: .5rem }
  .zoo .wide.wide :is(th, td) { padding-right: .6rem }
}
"""


def page(record: Record, body: str) -> bytes:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(record.model)} · flax-zoo</title>
<style>body {{ margin: 1rem auto; max-width: 62rem }}</style>
{body}
</html>
""".encode(errors="replace")


def body(
    record: Record,
    card: Card,
    step: int,
    metrics: Mapping[str, float],
    pictures: Mapping[str, Picture],
    *,
    finished: bool = True,
    brief: bool = False,
) -> str:
    """With `brief`, only the result and the model's own figures start unfolded."""
    overall, by_class_title, classes = by_class(metrics)
    settings = {"preset": record.preset, "data": record.data or "arrays", "steps": record.steps}
    settings |= {"batch_size": record.batch_size, "seed": record.seed}
    sources = {"val_data": record.val_data, "init_from": record.init_from}
    settings |= {name: source for name, source in sources.items() if source} | record.config
    drawn = {name.capitalize(): picture._repr_html_() for name, picture in pictures.items()}
    curves = drawn.pop("Curves", "")
    leading = [("Result", _result(record, card, step, overall, finished)), *drawn.items()]
    details = [
        ("Curves", curves),
        ("All metrics", _by_split(overall)),
        (by_class_title, _table(*classes) if classes else ""),
        ("Command", _command(record)),
        ("Settings", _listing((options.flag(name), value) for name, value in settings.items())),
        ("Versions", _listing([*record.versions.items(), *(("on", h) for h in record.hardware)])),
    ]
    sections = "\n".join(
        f"<details{' open' * unfolded}><summary>{escape(title)}</summary>\n{html}</details>"
        for group, unfolded in ((leading, True), (details, not (brief and finished)))
        for title, html in group
        if html
    )
    return f"""<style>{STYLE}</style>
<div class="zoo">
<h1>{escape(record.model)}</h1>
<p>{escape(card.summary)}</p>
<p>{escape(card.paper)}</p>
{sections}
</div>"""


def _result(
    record: Record, card: Card, step: int, metrics: Mapping[str, float], finished: bool
) -> str:
    """The metric that ranks the run, and those that the model's paper reports."""
    weights = f"The weights of step {step:,} of {record.steps:,}"
    lead = f"<p>{weights}{'' if finished else '. The run is unfinished'}.</p>"
    claims = {claim.metric: claim for claim in _closest_last(record, card)}
    published = {name: claim for name, claim in claims.items() if claim.published is not None}
    ranking = record.objective.metric if record.objective else next(iter(metrics), "")
    held_out = ranking.replace("val/", "test/") if "test/count" in metrics else ranking
    rows = [["", "This run", "Published"][: 3 if published else 2]]
    for name in dict.fromkeys([*published, *(k for k in (*claims, held_out) if k in metrics)]):
        ours = format_metric(metrics[name]) if name in metrics else "not measured"
        rows.append([name, ours, f"{published[name].published:g}" if name in published else ""])
    notes = (
        _standing(record, card, claim, metrics if finished else {}) for claim in published.values()
    )
    return lead + _table(*rows) + "".join(f"<p>{escape(note)}</p>" for note in notes)


def _closest_last(record: Record, card: Card) -> list[Claim]:
    """The claims, by how like their runs are to this one. None bears on a user's own data."""

    def likeness(claim: Claim) -> tuple[bool, int, bool]:
        flags, given = _flags(card, claim), _as_stored(record.settings | record.config)
        varied = {name for other in card.claims for name in other.options}
        shared = sum(given.get(name) == flags.get(name) for name in varied)
        return claim.published is not None, shared, claim.preset == record.preset

    on_its_data = [c for c in card.claims if card.presets[c.preset].data == record.data]
    on_a_trials = card.claims if record.data in data.OFFLINE else ()
    return sorted(on_its_data or on_a_trials, key=likeness, reverse=True)[::-1]  # ties: the first


def _flags(card: Card, claim: Claim) -> dict[str, object]:
    """Of the claim's run, as config.json has them: the model's own, and any shared ones."""
    config = card.presets[claim.preset].config
    own = {name: value for name, value in claim.options.items() if hasattr(config, name)}
    return _as_stored(dict(claim.options) | _as_stored(options.override(config, own)))


def _as_stored(flags: object) -> dict[str, object]:
    return msgspec.json.decode(msgspec.json.encode(flags))


def _standing(record: Record, card: Card, claim: Claim, metrics: Mapping[str, float]) -> str:
    """A verdict only for the very run that the claim is of."""
    preset, source = card.presets[claim.preset], f"Published: {claim.source}."
    flags = " ".join(["--preset", claim.preset, *options.words(claim.options)])
    if preset.data != record.data:
        return (
            f"{source} That is on {preset.data}, and this run is on {record.data}, so "
            f"the two do not compare. The run for that figure is {flags}."
        )
    given = _as_stored(record.settings | record.config)
    wanted = dict.fromkeys(["steps", "epochs", "batch_size", "init_from", "val_data"])
    differs = any(given.get(name) != x for name, x in (wanted | _flags(card, claim)).items())
    if differs or record.preset != claim.preset or record.extended_from:
        return f"{source} This run has other settings. The run for that figure is {flags}."
    reached = claim.is_reached_by(metrics[claim.metric]) if claim.metric in metrics else None
    return source + {True: " Reached.", False: " Not reached.", None: ""}[reached]


def _command(record: Record) -> str:
    if record.command is None:
        return "<p>No command repeats this run: it was given arrays, or a model as an object.</p>"
    earlier = ", then ".join(map(str, record.extended_from))
    before = f"<p>The run was extended. To repeat it, first give --steps {earlier}.</p>"
    return f"<pre>{escape(record.command)}</pre>{before if earlier else ''}"


def _by_split(metrics: Mapping[str, float]) -> str:
    cells = {tuple(name.partition("/")[::2]): format_metric(x) for name, x in metrics.items()}
    splits, names = (dict.fromkeys(key[i] for key in cells) for i in (0, 1))
    rows = ([name, *(cells.get((split, name), "") for split in splits)] for name in names)
    return _table(["", *splits], *rows) if cells else ""


def _table(header: Sequence[str], *rows: Sequence[str]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    lines = line("th", header) + "".join(line("td", row) for row in rows)
    return f'<div class="wide"><table>{lines}</table></div>'


def _listing(pairs: Iterable[tuple[str, object]]) -> str:
    items = (f"<li><span>{escape(name)}</span> {escape(options.spelled(x))}" for name, x in pairs)
    return f'<ul class="settings">{"".join(items)}</ul>'
