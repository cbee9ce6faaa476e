"""Writes the manual's tables of results from the JSON that `zoo reproduce` prints.

zoo reproduce dae --preset fast --json > dae.json
python -m benchmarks.results dae.json
"""

import json
import re
import sys
from pathlib import Path

from zoo import models
from zoo.reproduction import Row, cells, table, unmeasured

DOCS = Path(__file__).parent.parent / "docs"
MEASURED = DOCS / "results.json"
LEADING = ("convnet", "transformer", "dae", "gsn", "capsules", "fast_weights")
TABLE = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def identity(row: Row) -> str:
    return json.dumps(
        [row[key] for key in ("model", "preset", "options", "metric")], sort_keys=True
    )


def every_claim(measured: list[Row]) -> list[Row]:
    """Today's claims, each with its latest measurement if it has one."""
    known = {identity(row): row | {"run": None} for row in measured if row["measured"] is not None}
    cards = {name: models.find(name)[1].card for name in models.list_models()}
    claims = [unmeasured(name, claim) for name, card in cards.items() for claim in card.claims]
    return [known.get(identity(row), row) for row in claims]


def headline(rows: list[Row]) -> str:
    """Each model, with the main claim of its `fast` preset."""
    lines = [["`--model`", "What it is", "Measure", "Published", "Measured", "Time"], ["---"] * 6]
    for name in dict.fromkeys([*LEADING, *models.list_models()]):
        card = models.find(name)[1].card
        row = next(r for r in rows if (r["model"], r["preset"]) == (name, "fast") and r["better"])
        _, _, metric, published, measured, verdict, time, _ = cells(row)
        about = f"[`{name}`](docs/models/{name}.md)", card.summary
        measure = f"`{metric}` on `{card.presets['fast'].data}`"
        lines.append(
            [*about, measure, published, ", ".join(filter(None, [measured, verdict])), time]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def with_tables(page: str, rows: list[Row]) -> str:
    def fill(match: re.Match[str]) -> str:
        own = [row for row in rows if row["model"] == match[2]]
        return f"{match[1]}\n{table(own) if own else headline(rows)}\n\n{match[3]}"

    return TABLE.sub(fill, page)


def main(files: list[str]) -> None:
    rows = every_claim(
        [row for f in [str(MEASURED), *files] for row in json.loads(Path(f).read_bytes())]
    )
    MEASURED.write_text(json.dumps(rows, indent=1) + "\n", "utf-8")
    for page in (DOCS.parent / "README.md", *DOCS.rglob("*.md")):
        page.write_text(with_tables(page.read_text("utf-8"), rows), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
