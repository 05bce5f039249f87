"""One page of a listing: a snapshot of its ids and revisions, and the response that reads them in parts."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.transport import PartedResponse

MAX_PAGE_SIZE = 200
SELECT_NOTES = "SELECT * FROM knowledge_ops.select_notes($1, $2, $3, $4, $5, $6, $7, $8, $9)"
READ_NOTES = "SELECT * FROM knowledge_ops.read_notes($1, $2, $3, $4, $5)"

Position = tuple[str, str]
"""A note's `created_at` and id, by which listings are sorted."""


@dataclass(frozen=True)
class NotePage:
    total: int | None
    """Counted for the first page only, so that a download is linear in the number of notes."""
    ids: list[str]
    revisions: list[int]
    created_ats: list[str]
    older_count: int = 0
    """How many of the notes are in descending order. Any others follow them in ascending order."""

    def get_position(self, index: int) -> Position:
        return self.created_ats[index], self.ids[index]

    def get_last_older(self) -> Position | None:
        return self.get_position(self.older_count - 1) if self.older_count else None

    def get_last_newer(self) -> Position | None:
        return self.get_position(-1) if self.older_count < len(self.ids) else None


async def select_notes(
    context: RequestContext,
    *,
    limit: int = MAX_PAGE_SIZE,
    offset: int = 0,
    with_archived: bool = True,
    before: Position | None = None,
    after: Position | None = None,
    until: Position | None = None,
) -> NotePage:
    """Call `select_notes` in listings.sql, which describes the positions."""
    return NotePage(
        *await context.fetch_row(SELECT_NOTES, limit, offset, with_archived, before, after, until)
    )


async def build_page_response(
    context: RequestContext,
    members: dict[str, object],
    statement: str,
    columns: Sequence[list[Any]],
    *arguments: object,
) -> Response:
    """Return a JSON object with `members` and `items`.

    `columns` are parallel lists that identify the items. `statement` takes them and `arguments`, and
    returns the JSON of the first items and their count. No connection is held while the client reads a part.
    """
    opening = to_json(members)[:-1] + b',"items":['
    item_count = len(columns[0])
    items, read_count = await context.fetch_row(statement, *columns, *arguments) if item_count else (b"", 0)
    if read_count == item_count:
        return Response(b"".join((opening, items, b"]}")), media_type="application/json")

    async def read_parts(items: bytes, read_count: int) -> AsyncIterator[bytes]:
        context.account.is_expensive = True
        yield opening
        yield items
        while read_count < item_count:
            context.restart_queue_timeout()
            remaining = (column[read_count:] for column in columns)
            items, part_count = await context.fetch_row(statement, *remaining, *arguments)
            read_count += part_count
            yield b","
            yield items
        yield b"]}"

    return PartedResponse(read_parts(items, read_count))
