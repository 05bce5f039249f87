"""The bodies of note writes. Metadata stays unparsed, which keeps its numbers exact and is much faster."""

import math
import re
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Raw, UnsetType

from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.schemas import MAX_INTEGER

MAX_ID_LENGTH = 256
MAX_NESTING_DEPTH = 200
MAX_CONTAINERS = 20_000
"""Objects and arrays in metadata. A 1 MiB body can have 340,000, which take PostgreSQL a second to edit."""
MAX_EXPONENT_SUM = 2**20
"""PostgreSQL stores `1e300` as 301 digits, so exponents add to a note's size."""
LARGE_EXPONENT = re.compile(rb"e[+-]?0*[1-9][0-9]")
LARGE_NUMBER = re.compile(
    rb"(?<![0-9.])(?=[0-9.]{200}|[0-9.]++e[+-]?0*+[1-9][0-9])"
    rb"(?P<digits>[0-9.]++)(e[+-]?(?P<exponent>[0-9]++))?"
)
"""A number with 200 digits or a two-digit exponent. Every other number is within a double's range."""
ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
DIGITS_TO_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)
EMPTY_VALUES: dict[str, object] = {"content": "", "url": None, "tags": [], "metadata": {}}
"""What null stands for, as in the package."""

NoteId = Annotated[str, Meta(max_length=MAX_ID_LENGTH, description="With an id it is an upsert.")]
Version = Annotated[int, Meta(ge=1, le=MAX_INTEGER, description="As If-Match.")]
Metadata = Annotated[Raw, Meta(extra_json_schema={"type": ["object", "null"]})]


class WriteBody(msgspec.Struct, kw_only=True):
    expected_version: Version | None = None


class NewNote(WriteBody, kw_only=True):
    """An upsert replaces every field, but changes `archived` only if that is given."""

    id: NoteId | None = None
    title: Annotated[str, Meta(min_length=1)]
    content: str | None = None
    url: str | None = None
    tags: list[str] | None = None
    metadata: Metadata = msgspec.field(default_factory=lambda: Raw(b"null"))
    archived: bool | UnsetType = UNSET


class NoteChanges(WriteBody, kw_only=True):
    """Only the fields that are given change."""

    title: str | UnsetType = UNSET
    content: str | UnsetType | None = UNSET
    url: str | UnsetType | None = UNSET
    tags: list[str] | UnsetType | None = UNSET
    metadata: Metadata = msgspec.field(default_factory=Raw)
    archived: bool | UnsetType = UNSET


class Write(NamedTuple):
    note_id: str | None
    expected_version: int | None
    fields_json: bytes


def parse_write(schema: type[WriteBody], body: bytes) -> Write:
    """Validate `body`, and return the fields to store."""
    try:
        members: dict[str, Any] = msgspec.structs.asdict(msgspec.json.decode(body, type=schema))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError("bad_request", f"The body is not valid: {error}.") from None
    except RecursionError:
        raise _build_nesting_error() from None
    note_id, expected_version = members.pop("id", None) or None, members.pop("expected_version")
    # Clients normalize `.` and `..` out of a URL's path, so they could never read such a note.
    if note_id and (note_id != note_id.strip() or "\0" in note_id or note_id in (".", "..")):
        raise ApiError(
            "bad_request", "An id cannot be . or .., begin or end with whitespace, or contain NUL."
        )
    if metadata := bytes(members.pop("metadata", b"")):
        members["metadata"] = None if metadata == b"null" else _validate_metadata(metadata)
    fields = {
        name: EMPTY_VALUES[name] if value is None else value
        for name, value in members.items()
        if value is not UNSET
    }
    fields_json = msgspec.json.encode(fields)
    if b"\\u0000" in fields_json and b"\\u0000" in _remove_escaped_delimiters(fields_json):
        raise ApiError("bad_request", "Text cannot hold the character NUL.")
    return Write(note_id, expected_version, fields_json)


def _validate_metadata(metadata: bytes) -> Raw:
    if not metadata.startswith(b"{"):
        raise ApiError("bad_request", "metadata must be an object or null.")
    outside_strings = b"".join(_remove_escaped_delimiters(metadata).split(b'"')[::2])
    _check_containers(outside_strings)
    _check_numbers(outside_strings.lower())
    return Raw(metadata)


def _check_containers(structure: bytes) -> None:
    brackets = structure.translate(None, ALL_BUT_BRACKETS)
    if len(brackets) > 2 * MAX_CONTAINERS:
        message = (
            f"metadata has over {MAX_CONTAINERS:,} objects and arrays. Send a large document as a string."
        )
        raise ApiError("too_large", message)
    if max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)) > MAX_NESTING_DEPTH:
        raise _build_nesting_error()


def _check_numbers(structure: bytes) -> None:
    """Reject a number that clients would read as infinity or zero, and too many large exponents."""
    has_long_number = b"0" * 200 in structure.translate(DIGITS_TO_ZERO)
    if not (has_long_number or LARGE_EXPONENT.search(structure)):
        return
    exponent_sum = 0.0
    for match in LARGE_NUMBER.finditer(structure):
        value, exponent = float(match[0]), float(match["exponent"] or 0)
        exponent_sum += exponent
        if math.isinf(value) or (value == 0 and match["digits"].strip(b"0.")):
            raise ApiError(
                "bad_request", "metadata has a number outside a double's range. Send it as a string."
            )
        if exponent_sum > MAX_EXPONENT_SUM:
            raise ApiError(
                "too_large", "The numbers in metadata exceed 1 MiB when written without exponents."
            )


def _remove_escaped_delimiters(json_text: bytes) -> bytes:
    """Remove escaped backslashes and quotes, so that each remaining one is JSON syntax."""
    return json_text.replace(b"\\\\", b"").replace(b'\\"', b"")


def _build_nesting_error() -> ApiError:
    return ApiError("bad_request", f"The body is nested more than {MAX_NESTING_DEPTH} levels deep.")
