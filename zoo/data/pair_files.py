"""Pairs of sentences from parallel files, such as train.de and train.en, or from a TSV or CSV."""

import re
from collections.abc import Sequence
from pathlib import Path

from zoo.console import say
from zoo.data import archives, files, sheets, text_files
from zoo.data.pairs import Pair, PairOptions, Pairs, PairSpec
from zoo.data.splits import PARTS
from zoo.errors import Refusal, some

LAYOUT = "Give two files with a sentence on each line, as train.de and train.en, or a TSV file."
NOTES = ("readme", "license", "licence")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')  # a cell, as a spreadsheet writes it
_HEADING = re.compile(r"(?i:source|target|src|tgt|trg|input|output)|[a-z]{2}")

Languages = tuple[str, str]
Earlier = PairSpec | Pairs | None  # whose direction to keep, if these languages are its own
Cells = list[tuple[int, list[str]]]  # each row, with its line


def read(path: Path, options: PairOptions, spec: Earlier) -> Pairs:
    if path.is_dir():
        found = [path / name for name in files.visible(p.name for p in path.iterdir())]
        found = [file for file in found if file.is_file() and _words(file)[0] not in NOTES]
        found = [file for file in found if text_files.is_text(_plain_name(file))]
    else:
        found = [path, *(() if _is_table(path, options) else _partners(path))]
    if tables := [file for file in found if _is_table(file, options) or len(found) == 1]:
        others = [file for file in found if file not in tables]
        if len(set(map(_language, others))) > 1:
            raise Refusal(f"{path} has both {tables[0].name} and parallel files. Name one file.")
        by_part = _by_part(tables)
        first = "train" if "train" in by_part else min(by_part)
        pairs, languages = _table(by_part.pop(first), options, spec)
        content = Pairs({first: pairs}, languages)  # the others are read in its direction
        rest = {part: _table(file, options, content)[0] for part, file in by_part.items()}
        return Pairs({first: pairs, **rest}, languages)

    sides = list(dict.fromkeys(map(_language, found)))
    languages = _direction(sides, options, spec, path, None if path.is_dir() else sides[0])
    sources, targets = (_by_part([f for f in found if _language(f) == k]) for k in languages)
    if alone := [(sources | targets)[part] for part in sources.keys() ^ targets.keys()]:
        raise Refusal(f"{min(alone)} has no partner in the other language. {LAYOUT}")
    return Pairs({k: _parallel(sources[k], targets[k], options) for k in sources}, languages)


def _plain_name(file: Path) -> str:
    return (file.stem if file.suffix.lower() in archives.COMPRESSORS else file.name).lower()


def _words(file: Path) -> list[str]:
    return re.split(r"[._-]", _plain_name(file).removesuffix(".txt"))


def _language(file: Path) -> str:
    return next((word for word in reversed(_words(file)) if word not in PARTS), "")


def _partners(file: Path) -> list[Path]:
    def rest(other: Path) -> list[str]:
        before, _, after = " ".join(_words(other)).rpartition(_language(other) or "?")
        return (before + after).split()

    others = (other for other in sorted(file.parent.iterdir()) if other != file and other.is_file())
    return [f for f in others if rest(f) == rest(file) and _words(f)[0] not in ("", *NOTES)]


def _by_part(found: Sequence[Path]) -> dict[str, Path]:
    parts: dict[str, Path] = {}
    for file in found:
        part = next((PARTS[word] for word in _words(file) if word in PARTS), "train")
        if parts.setdefault(part, file) != file:
            raise Refusal(f"Both {parts[part]} and {file} would be the {part} part. Keep one.")
    return parts


def _direction(
    sides: Sequence[str], options: PairOptions, spec: Earlier, where: Path, named: str | None = None
) -> Languages:
    known = {side.lower(): side for side in sides}
    asked = [name and name.lower() for name in (options.source, options.target)]
    if spec and not any(asked) and {name.lower() for name in spec.languages} <= known.keys():
        asked = [name.lower() for name in spec.languages]
    for pair in (("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output")):
        if not (any(asked) or named) and set(pair) <= known.keys():
            asked = list(pair)
    if not asked[0] and named != asked[1]:
        asked[0] = named
    if asked[0] and asked[0] == asked[1]:
        raise Refusal(f"--source and --target are both {asked[0]}. Name two languages.")
    free = [side for side in known if side not in asked]
    if len(known) < 2:
        raise Refusal(f"Found no two languages in {where}. {LAYOUT}")
    if not {*filter(None, asked)} <= known.keys() or (len(known) > 2 and not all(asked)):
        raise Refusal(f"{where} has {some(sides, 8)}. Choose two with --source and --target.")
    first, second = (known[name or free.pop(0)] for name in asked)
    if not any(asked):
        say(f"Translating {first} to {second}. --source {second} turns that round.")
    return first, second


def _lines(file: Path, options: PairOptions) -> list[str]:
    with archives.unpacked(file) as (plain, _):
        if not (text := files.decode(plain, options.encoding).rstrip()):
            raise Refusal(f"{file} is empty.")
    return text.split("\n")


def _parallel(source: Path, target: Path, options: PairOptions) -> list[Pair]:
    sides = _lines(source, options), _lines(target, options)
    pairs = _paired(list(enumerate(zip(*sides, strict=False), 1)), source, target)
    if len(sides[0]) != len(sides[1]):
        raise Refusal(
            f"{source} has {len(sides[0]):,} lines and {target} has {len(sides[1]):,}, so line "
            f"{min(map(len, sides)) + 1:,} has no partner. One may be missing or split before it."
        )
    return pairs


def _paired(
    rows: Sequence[tuple[int, Sequence[str]]], source: object, target: object
) -> list[Pair]:
    pairs = []
    for line, cells in rows:
        if all(pair := Pair(*(" ".join(cell.split()) for cell in cells))):
            pairs.append(pair)
        elif any(pair):
            empty, full = (target, source) if pair.source else (source, target)
            raise Refusal(f"Line {line:,} is empty in {empty}, but not in {full}. Line them up.")
    if not pairs:
        raise Refusal(f"There are no sentences in {source}.")
    return pairs


def _is_table(file: Path, options: PairOptions) -> bool:
    """By its name or, if it is plain text, by a tab on most of its lines."""
    if (name := _plain_name(file)).endswith(sheets.SUFFIXES) or not name.endswith(".txt"):
        return name.endswith(sheets.SUFFIXES)
    return _has_tabs(_lines(file, options))


def _has_tabs(lines: Sequence[str]) -> bool:
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _table(file: Path, options: PairOptions, spec: Earlier) -> tuple[list[Pair], Languages]:
    names, rows = _columns(file, options, spec)
    languages = _direction(names, options, spec, file)
    chosen = [(line, [row[names.index(name)] for name in languages]) for line, row in rows]
    return _paired(chosen, f"column {languages[0]} of {file}", f"column {languages[1]}"), languages


def sources(file: Path, options: PairOptions, spec: PairSpec) -> list[tuple[int, str]]:
    """The sentences to translate, with their lines: a table's source column, or else each line."""
    lines = _lines(file, options)
    if not (_plain_name(file).endswith(".csv") or _has_tabs(lines)):
        return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    names, rows = _columns(file, options, spec)
    own = [name for name in names if name.lower() == spec.languages[0].lower()]
    [name, *_] = own or (_direction(names, options, spec, file) if names[1:] else names)
    return [(line, row[names.index(name)]) for line, row in rows]


def _columns(file: Path, options: PairOptions, spec: Earlier) -> tuple[list[str], Cells]:
    asked = [name for name in (options.source, options.target) if name]
    if _plain_name(file).endswith(".csv"):
        with archives.unpacked(file) as (plain, _):
            sheet = sheets.read_csv(plain, options.encoding, asked)
        cells = zip(*sheet.columns.values(), strict=True)
        return list(sheet.columns), list(zip(sheet.lines.tolist(), map(list, cells), strict=True))
    rows = _tabbed(file, options)
    line, first = rows[0]
    known = {
        name.lower() for name in asked or (spec.languages if spec else ()) if not name.isdecimal()
    }
    if all(map(_HEADING.fullmatch, first[:2])) or (known and known <= set(map(str.lower, first))):
        say(f"Taking line {line} of {file} as the names of its columns.")
        return first, rows[1:]
    # What follows two columns of sentences is a credit, as in Tatoeba's files.
    has_ids = any(all(row[i].isdecimal() for _, row in rows[1:]) for i in (0, 1))
    takes_all = has_ids or not {*asked} <= {"1", "2"}
    return [str(i + 1) for i in range(len(first) if takes_all else 2)], rows


def _tabbed(file: Path, options: PairOptions) -> Cells:
    """Quotation marks are text, unless a spreadsheet has put every one of them in its own."""
    rows = [(i, x.split("\t")) for i, x in enumerate(_lines(file, options), 1) if x.strip()]
    for line, row in rows:
        while len(row) > 2 and not row[-1].strip():
            row.pop()
        if len(row) < 2 or len(row) != len(rows[0][1]):
            raise Refusal(
                f"Line {line:,} of {file} has {len(row) - 1} tabs, where "
                f"{max(1, len(rows[0][1]) - 1)} should part a sentence from its translation. "
                + LAYOUT
                * (line == rows[0][0])
            )
    if all(_QUOTED.fullmatch(cell) for _, row in rows for cell in row if '"' in cell):
        for _, row in rows:
            row[:] = (cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in row)
    return [(line, [cell.strip() for cell in row]) for line, row in rows]
