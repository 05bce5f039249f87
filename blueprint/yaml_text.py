"""YAML read as it was typed: every scalar is text, so `no`, `010` and `1e3` keep their spelling."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from blueprint.errors import InputError

MAX_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000
MAX_DEPTH = 32
CHARACTERS_PER_VALUE = 64
"""Long text counts as several values, or aliases of it could fill the memory."""
EMPTY = ("", "~", "null", "Null", "NULL")
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()

KeyPath = tuple[str | int, ...]


@dataclass
class Document:
    """A file's value, and the line of each key for error messages."""

    path: Path
    value: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    repeated_keys: list[tuple[KeyPath, int]] = field(default_factory=list)

    def line_of(self, path: KeyPath) -> int:
        """The line of the key, or of the nearest parent that the file spells out."""
        while path:
            if path in self.lines:
                return self.lines[path]
            path = path[:-1]
        return 1


class _Reader:
    """Builds values from the parser's events, and stops at the limits on size and depth."""

    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self.document = document
        self.events = events
        self.anchors: dict[str, tuple[Any, int]] = {}
        """Each anchor's value, and how many values it counts as."""
        self.value_count = 0

    def read_document(self) -> None:
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self.read(event, ())
            if value == "":  # such as what follows a closing `---`
                continue
            if self.document.value is not None:
                raise self.error(event, "a second YAML document starts here: remove the `---` line")
            self.document.value = value

    def read(self, event: Any, path: KeyPath) -> Any:
        """The value that starts with this event."""
        count_before = self.value_count
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value
            self.value_count += 1 + len(value) // CHARACTERS_PER_VALUE
        elif isinstance(event, yaml.AliasEvent):
            value = self.alias(event)
        elif len(path) >= MAX_DEPTH:
            raise self.error(event, f"nested more than {MAX_DEPTH} deep: check the brackets and indentation")
        else:
            self.value_count += 1
            value = self.mapping(path) if isinstance(event, yaml.MappingStartEvent) else self.sequence(path)
        if self.value_count > MAX_VALUES:
            raise self.error(
                event, f"over {MAX_VALUES:,} values with aliases expanded: split the environment"
            )
        if event.anchor:
            self.anchors[event.anchor] = (value, self.value_count - count_before)
        return value

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(event, f"*{event.anchor} has no anchor above it: add one, or quote the text")
        value, count = self.anchors[event.anchor]
        self.value_count += count
        return value

    def sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        for event in self.events:
            if isinstance(event, yaml.SequenceEndEvent):
                break
            item_path = (*path, len(items))
            self.document.lines[item_path] = _line(event)
            items.append(self.read(event, item_path))
        return items

    def mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_event in self.events:
            if isinstance(key_event, yaml.MappingEndEvent):
                break
            key = self.read(key_event, (*path, "?"))
            if not isinstance(key, str):
                raise self.error(key_event, "a key must be plain text: check for a stray bracket")
            key_path = (*path, key)
            value_event = next(self.events)
            value = self.read(value_event, key_path)
            if key == "<<":
                merged = self.merge(key_event, value) | merged
            elif key in own:
                self.document.repeated_keys.append((key_path, _line(key_event)))
            else:
                self.document.lines[key_path] = _line(key_event)
                is_unquoted = isinstance(value_event, yaml.ScalarEvent) and not value_event.style
                own[key] = None if is_unquoted and value in EMPTY else value
        return merged | own

    def merge(self, event: Any, value: Any) -> dict[str, Any]:
        """The keys that `<<` brings in. The first mapping that has a key wins."""
        sources = value if isinstance(value, list) else [value]
        merged: dict[str, Any] = {}
        for source in sources:
            if not isinstance(source, dict):
                raise self.error(event, "`<<` merges mappings only: point it at one")
            merged = source | merged
        return merged

    def error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.document.path}:{_line(event)}: {message}")


def read(path: Path) -> Document:
    """Parse a file, or raise an error with the line and the fix."""
    return _parse(path, _contents(path))


def read_only(path: Path, keys: Iterable[str]) -> Document:
    """Parse just the lines of these top-level keys, whatever is wrong with the others."""
    # A slip before the key, such as a tab, keeps its line: `app` must never fall back to its default.
    wanted = re.compile(rf"(?!  |\s*#)\W*({'|'.join(keys)})\b".encode())
    lines = _contents(path).splitlines()
    return _parse(path, b"\n".join(line if wanted.match(line) else b"" for line in lines))


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB: split the environment")
    return data


def _parse(path: Path, data: bytes) -> Document:
    document = Document(path)
    try:
        _Reader(document, yaml.parse(data, Loader=yaml.CBaseLoader)).read_document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = _syntax_fix(data, line)
        raise InputError(f"{path}:{line}: not valid YAML, {error.problem}: {fix}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise InputError(f"{path}:{line}: not UTF-8 text ({error.reason}): save the file as UTF-8") from None
    return document


def _line(event: Any) -> int:
    line: int = event.start_mark.line + 1
    return line


def _syntax_fix(data: bytes, error_line: int) -> str:
    # Text pasted from a web page can hold no-break spaces, which look like plain ones.
    lines = data.splitlines()[:error_line]
    suspects = [number for number, line in enumerate(lines, 1) if NO_BREAK_SPACE in line]
    if suspects:
        return f"replace the no-break space on line {suspects[-1]} with a plain one"
    return "check brackets, quotes and indentation (spaces, not tabs)"
