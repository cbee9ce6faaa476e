"""Writes the manual's tables of results from the JSON that `zoo reproduce` prints.

zoo reproduce dae --preset fast --json > dae.json
python -m benchmarks.results dae.json
"""

import json
import re
import sys
from pathlib import Path

from zoo import models
from zoo.reproduction import Row, table, unmeasured

DOCS = Path(__file__).parent.parent / "docs"
MEASURED = DOCS / "results.json"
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


def with_tables(page: str, rows: list[Row]) -> str:
    def fill(match: re.Match[str]) -> str:
        chosen = [row for row in rows if row["model"] == match[2]]
        if match[2] == "headline":
            chosen = [row for row in rows if row["preset"] == "fast" and row["better"]]
        return f"{match[1]}\n{table(chosen)}\n\n{match[3]}"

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
