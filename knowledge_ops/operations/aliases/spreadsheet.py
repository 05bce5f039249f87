"""From a spreadsheet's CSV to the `aliases` block."""

import codecs
import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from blueprint.aliases import MAX_CHAIN, Aliases, follow
from blueprint.errors import InputError

MAX_BYTES = 16 * 2**20
MAX_HEADER_LINE = 20
MAX_SHOWN = 100
SEPARATORS = ",;\t|"
KINDS = {"secret": "secrets", "secrets": "secrets", "bucket": "buckets", "buckets": "buckets"}
HEADINGS = {
    "legacy": ("legacy", "old", "from", "source", "alias"),
    "canonical": ("canonical", "new", "to", "target"),
    "kind": ("kind", "type"),
}
FORM = "A row must name the columns `legacy` and `canonical`, and may name `kind` (secret or bucket)."


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        """Empty if there is no such column, or the row ends before it."""
        if column is None or column >= len(self.cells):
            return ""
        return self.cells[column]


@dataclass(frozen=True)
class _Columns:
    legacy: int
    canonical: int
    kind: int | None
    count: int


class _BadRow(Exception):
    """What is wrong with one row, and the fix."""


def read(path: Path) -> Aliases:
    """The aliases in a CSV file, or one error that lists every bad row."""
    rows = _rows(path)
    columns = _columns(path, rows[0].cells if rows else [])
    if len(rows) < 2:
        raise InputError(f"{path} has no rows under its heading.")

    links: dict[str, dict[str, str]] = {"secrets": {}, "buckets": {}}
    problems = []
    for row in rows[1:]:
        try:
            kind, legacy, canonical = _alias(row, columns)
        except _BadRow as problem:
            problems.append(f"{path}:{row.line}: {problem}")
            continue
        first = links[kind].setdefault(legacy, canonical)
        if first != canonical:
            problems.append(f"{path}:{row.line}: {legacy} already points at {first}: remove one of the rows")
    for links_of_kind in links.values():
        for name in links_of_kind:
            if not follow(links_of_kind, name):
                problems.append(
                    f"{path}: the chain from {name} runs in a circle, or is over {MAX_CHAIN} long"
                )
    if problems:
        raise InputError("\n".join(problems[:MAX_SHOWN]))
    return Aliases.model_validate(links)


def as_yaml(aliases: Aliases) -> str:
    """The block, ready to paste into the environment file."""
    lines = ["aliases:"]
    for kind, links in aliases:
        if links:
            lines.append(f"  {kind}:")
        for legacy, canonical in links.items():
            lines.append(f"    {_yaml_scalar(legacy)}: {_yaml_scalar(canonical)}")
    return "\n".join(lines)


def _yaml_scalar(name: str) -> str:
    if re.fullmatch(r"\w[\w./+=-]*", name, re.ASCII) and name.lower() != "null":
        return name
    return json.dumps(name, ensure_ascii=False)


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB: split it.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    wrong_encoding = InputError(f"{path} is not in the UTF-8 encoding: save it as CSV UTF-8.")
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise wrong_encoding from None
    if "\0" in text:  # UTF-16 without a byte order mark decodes as UTF-8, with NULs.
        raise wrong_encoding
    return text


def _rows(path: Path) -> list[_Row]:
    """The header and the rows under it, without the blank ones."""
    lines = _text(path).splitlines(keepends=True)
    if not lines:
        return []
    skipped = _lines_above_header(lines)
    separator = max(SEPARATORS, key=lines[skipped].count)
    table = io.StringIO("".join(lines[skipped:]), newline="")
    reader = csv.reader(table, delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                rows.append(_Row(skipped + reader.line_num, cells))
    except csv.Error as error:
        line = skipped + reader.line_num
        raise InputError(f"{path}:{line}: not valid CSV ({error}): check the quotes.") from None
    return rows


def _lines_above_header(lines: list[str]) -> int:
    """A title may stand above the header, and so may Excel's line that names the separator."""
    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        words = {_heading_word(cell) for cell in re.split(f"[{SEPARATORS}]", line)}
        if words.intersection(HEADINGS["legacy"]) and words.intersection(HEADINGS["canonical"]):
            return index
    return 0


def _heading_word(heading: str) -> str:
    """`old`, for `"Old name"`."""
    return re.sub(r"[ _-]?name$", "", heading.strip().strip('"').lower())


def _columns(path: Path, headings: list[str]) -> _Columns:
    words = [_heading_word(heading) for heading in headings]

    def positions(column: str) -> list[int]:
        return [index for index, word in enumerate(words) if word in HEADINGS[column]]

    legacy = positions("legacy")
    canonical = positions("canonical")
    kind = positions("kind")
    if len(legacy) != 1 or len(canonical) != 1 or len(kind) > 1:
        raise InputError(f"{path}: the header is {', '.join(headings)[:200]!r}. {FORM}")
    return _Columns(legacy[0], canonical[0], kind[0] if kind else None, count=len(headings))


def _alias(row: _Row, columns: _Columns) -> tuple[str, str, str]:
    """The row's kind, legacy name and canonical name, spelt as in the environment file."""
    if any(row.cells[columns.count :]):
        raise _BadRow("there are more cells than headings: quote a name that holds the separator")
    legacy = row.cell(columns.legacy)
    canonical = row.cell(columns.canonical)
    if not legacy or not canonical:
        raise _BadRow("give both a legacy and a canonical name")
    stated_kind = row.cell(columns.kind)
    kind = KINDS.get(stated_kind.lower()) if stated_kind else _guess_kind(legacy, canonical)
    if kind is None:
        raise _BadRow(
            f"is {legacy!r} a secret or a bucket? "
            "Say `secret` or `bucket` in a `kind` column, or start a bucket with s3://"
        )
    try:
        checked = Aliases.model_validate({kind: {legacy: canonical}})
    except ValidationError as error:
        raise _BadRow(str(error.errors()[0]["ctx"]["error"])) from None
    [(legacy, canonical)] = getattr(checked, kind).items()
    return kind, legacy, canonical


def _guess_kind(legacy: str, canonical: str) -> str | None:
    if legacy.startswith("s3://"):
        return "buckets"
    # A bucket points at org/project or the workspace, so a longer target is a secret.
    if canonical.strip("/").count("/") > 1:
        return "secrets"
    return None
