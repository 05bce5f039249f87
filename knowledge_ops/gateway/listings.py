"""The routes that list notes and versions, by cursor or by offset."""

import base64
import re
from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints
from starlette.background import BackgroundTask
from starlette.datastructures import QueryParams
from starlette.responses import Response

from knowledge_ops.gateway import scans
from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.database import StatementTimeoutError
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.pages import MAX_PAGE_SIZE, READ_NOTES, NotePage, build_page_response, select_notes
from knowledge_ops.gateway.schemas import MAX_INTEGER

DEFAULT_PAGE_SIZE = 50
MAX_SEARCH_LENGTH = 500
REQUESTS_PER_SEARCH = 20
"""What a search counts as against the rate limits, as row security keeps it from using an index."""
BOOLEANS = {"true": True, "1": True, "false": False, "0": False, "": False}
HYPHEN_RUN = re.compile(r"-(?:\s*-)+")
"""A Markdown rule or a dash. PostgreSQL would parse each hyphen as a negation."""

SELECT_MATCHES = "SELECT * FROM knowledge_ops.select_matches($1, $2, $3, $4, $5, $6, $7, $8, $9)"
SELECT_VERSIONS = "SELECT * FROM knowledge_ops.select_versions($1, $2, $3, $4, $5, $6, $7)"
READ_VERSIONS = "SELECT * FROM knowledge_ops.read_versions($1, $2, $3, $4, $5)"

Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]


class Cursor(BaseModel, extra="forbid"):
    """The sort key of a page's last item. It is not signed, as it only selects among the caller's notes."""

    total: int
    """The first page's total."""

    @classmethod
    def decode(cls, query: QueryParams) -> Self | None:
        if not query.get("cursor"):
            return None
        if "offset" in query:
            raise ApiError("bad_request", "Send either `cursor` or `offset`, and not both.")
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(query["cursor"] + "=="))
        except ValueError:
            raise ApiError("bad_request", "`cursor` must be a `next_cursor` of this same listing.") from None

    def encode(self) -> str:
        return base64.urlsafe_b64encode(self.model_dump_json(exclude_none=True).encode()).decode().rstrip("=")


class NoteCursor(Cursor):
    before: tuple[Text, Text] | None = None
    after: tuple[Text, Text] | None = None
    """With `until`, set only in a listing that began as an offset scan."""
    until: tuple[Text, Text] | None = None


class SearchCursor(Cursor):
    before: tuple[Text, Text]
    rank: float = Field(ge=0, le=1e30)


class VersionCursor(Cursor):
    version: int = Field(ge=0, le=MAX_INTEGER)


async def list_notes(context: RequestContext) -> Response:
    """The project's notes and guarded items, newest first, or with `search` the best match first."""
    query = context.query
    limit, offset = _parse_paging(query)
    with_archived = BOOLEANS.get(query.get("includeArchived", "").lower())
    if with_archived is None:
        raise ApiError("bad_request", "`includeArchived` must be true or false.")
    if search := query.get("search", "").strip():
        return await _search_notes(context, search, limit, offset, with_archived=with_archived)
    cursor = NoteCursor.decode(query)
    is_cli_scan = with_archived and limit == MAX_PAGE_SIZE and "offset" in query and offset % limit == 0
    if (
        is_cli_scan
        and context.scope["method"] == "GET"
        and (step := await scans.advance_scan(context, offset))
    ):
        return await _build_scan_response(context, step)
    context.account.is_expensive = offset > 0  # PostgreSQL reads every row that it skips.
    before, after, until = (cursor.before, cursor.after, cursor.until) if cursor else (None, None, None)
    page = await select_notes(
        context,
        limit=limit,
        offset=offset,
        with_archived=with_archived,
        before=before,
        after=after,
        until=until,
    )
    total = cursor.total if cursor else page.total or 0
    next_cursor = None
    if _may_have_more(len(page.ids), limit, offset, total, cursor):
        before, after = page.get_last_older() or before, page.get_last_newer() or after
        next_cursor = NoteCursor(total=total, before=before, after=after, until=until)
    return await _build_note_response(context, page, total, next_cursor)


async def list_versions(context: RequestContext) -> Response:
    """A note's earlier versions, newest first."""
    query = context.query
    limit, offset = _parse_paging(query)
    cursor = VersionCursor.decode(query)
    note_id, current_version, total, versions = await context.fetch_row(
        SELECT_VERSIONS, limit, offset, cursor and cursor.version, context.path["id"]
    )
    if note_id is None:
        raise ApiError("not_found")
    total = cursor.total if cursor else total
    has_more = _may_have_more(len(versions), limit, offset, total, cursor)
    members = {
        "item_id": note_id,
        "current_version": current_version,
        "total": total,
        "next_cursor": VersionCursor(total=total, version=versions[-1]).encode() if has_more else None,
    }
    return await build_page_response(context, members, READ_VERSIONS, [versions], note_id)


async def _search_notes(
    context: RequestContext, search: str, limit: int, offset: int, *, with_archived: bool
) -> Response:
    if len(search) > MAX_SEARCH_LENGTH or "\0" in search:
        raise ApiError("bad_request", f"A search has {MAX_SEARCH_LENGTH} characters at most, and no NUL.")
    cursor = SearchCursor.decode(context.query)
    before, before_rank = (cursor.before, cursor.rank) if cursor else (None, None)
    context.account.is_expensive = True
    context.charge_requests(REQUESTS_PER_SEARCH - 1)
    try:
        total, ids, revisions, created_ats, last_rank = await context.fetch_row(
            SELECT_MATCHES, limit, offset, with_archived, before, before_rank, HYPHEN_RUN.sub(" ", search)
        )
    except StatementTimeoutError:
        raise ApiError("search_timeout") from None
    page = NotePage(total, ids, revisions, created_ats)
    has_more = _may_have_more(len(ids), limit, offset, total, cursor)
    next_cursor = (
        SearchCursor(total=total, before=page.get_position(-1), rank=last_rank) if has_more else None
    )
    return await _build_note_response(context, page, total, next_cursor)


async def _build_scan_response(context: RequestContext, step: scans.ScanStep) -> Response:
    scan = step.scan
    next_cursor = None
    if scan and scan.cursor:
        next_cursor = NoteCursor(
            total=step.total, before=scan.cursor.before, after=scan.cursor.after, until=scan.until
        )
    response = await _build_note_response(context, step.page, step.total, next_cursor)
    if scan and not scan.cursor:
        response.background = BackgroundTask(scans.remove_scan, context, scan.id)
    return response


async def _build_note_response(
    context: RequestContext, page: NotePage, total: int, next_cursor: Cursor | None
) -> Response:
    members: dict[str, object] = {"total": total, "next_cursor": next_cursor and next_cursor.encode()}
    return await build_page_response(context, members, READ_NOTES, [page.ids, page.revisions])


def _may_have_more(item_count: int, limit: int, offset: int, total: int, cursor: Cursor | None) -> bool:
    return item_count == limit and (cursor is not None or offset + item_count < total)


def _parse_paging(query: QueryParams) -> tuple[int, int]:
    """Return `limit` and `offset`. A value that is out of range is clamped, as the package's server does."""

    def parse_integer(name: str, default: int, minimum: int, maximum: int) -> int:
        try:
            return max(minimum, min(maximum, int(query.get(name, default))))
        except ValueError:
            raise ApiError("bad_request", f"`{name}` must be a whole number.") from None

    limit = parse_integer("limit", DEFAULT_PAGE_SIZE, 1, MAX_PAGE_SIZE)
    return limit, parse_integer("offset", 0, 0, MAX_INTEGER - MAX_PAGE_SIZE)
