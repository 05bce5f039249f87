"""Stable offset scans for the `knowledge` CLI, which sends no cursor.

For each scan in progress, PostgreSQL stores the cursor of its next offset. A request does not say which of
its key's scans it belongs to. So the invariant is: all scans that may request an offset have the same cursor
for it. A scan may request its next offset, or retry its previous one. A page that would break the invariant
waits until the other scan has advanced, and fails after a timeout.

Overlapping scans share the first one's order, with later notes appended, so only deletes cause such waits.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.pages import MAX_PAGE_SIZE, NotePage, Position, select_notes

LEASE_SECONDS = 45
"""How long a scan's cursors are reserved after a page. The CLI's request timeout is 30 s."""
RETENTION_SECONDS = 3600
"""How long a scan with an expired lease can continue, unless another scan has needed its offset."""
MAX_SCANS_PER_KEY = 100
CONFLICT_TIMEOUT_SECONDS = 4
MIN_POLL_SECONDS = 0.005
MAX_POLL_SECONDS = 0.1

READ_SCANS = "SELECT * FROM knowledge_ops.read_scans($1, $2, $3)"
SAVE_SCANS = "SELECT knowledge_ops.save_scans($1, $2, $3, $4, $5)"
HAS_RECREATED_NOTES = "SELECT knowledge_ops.has_recreated_notes($1, $2, $3, $4)"


@dataclass(frozen=True)
class ScanCursor:
    """A scan lists the notes up to `anchor`, newest first, and then those after it, oldest first."""

    anchor: Position
    before: Position | None
    """The last listed note up to `anchor`."""
    after: Position
    """The last listed note after `anchor`, or else `anchor`."""


@dataclass(frozen=True)
class Scan:
    id: str
    next_offset: int
    cursor: ScanCursor | None
    """For `next_offset`. None while the last page is being sent."""
    previous_cursor: ScanCursor | None
    """For the previous offset, in case of a retry. None for offset 0, where a retry starts a new scan."""
    until: Position
    """The newest note that the scan must list."""
    total: int
    expires_at: float
    is_blocked: bool = False
    """Its next page timed out. New scans then wait at offset 0, or each would time out and block the next."""

    def get_cursor(self, offset: int) -> ScanCursor | None:
        """Return the cursor that this scan has reserved for `offset`, if any."""
        if offset == self.next_offset:
            return self.cursor
        return self.previous_cursor if offset == self.next_offset - MAX_PAGE_SIZE else None


@dataclass(frozen=True)
class ScanStep:
    page: NotePage
    total: int
    scan: Scan | None = None
    """As saved after this page. If its `cursor` is None, call `remove_scan` once the response is sent."""


@dataclass(frozen=True)
class _State:
    revision: int
    scans: list[Scan]
    now: float

    def list_live(self) -> list[Scan]:
        return [scan for scan in self.scans if scan.expires_at > self.now]


SCAN_LIST = TypeAdapter(list[Scan])


async def advance_scan(context: RequestContext, offset: int) -> ScanStep | None:
    """Select the page at `offset`. Return None for a later page of a key that has never started a scan."""
    deadline = time.monotonic() + CONFLICT_TIMEOUT_SECONDS
    context.account.is_expensive = True  # Overlapping scans repeat their statements until one is saved.
    poll_seconds = MIN_POLL_SECONDS
    while time.monotonic() < deadline:
        state = await _read_state(context)
        if offset and not state.revision:
            return None
        step = await (_continue_scan(context, state, offset) if offset else _start_scan(context, state))
        if step:
            return step
        await context.slot.sleep(poll_seconds)
        context.restart_queue_timeout()
        poll_seconds = min(MAX_POLL_SECONDS, 2 * poll_seconds)
    if offset:
        await _update_scans(
            context,
            lambda scans: [
                replace(scan, is_blocked=True) if scan.next_offset == offset else scan for scan in scans
            ],
        )
    raise ApiError("listing_conflict", cause=f"Another scan of this key blocks the page at offset {offset}.")


async def remove_scan(context: RequestContext, scan_id: str) -> None:
    """Release a finished scan's reservation. If this fails or times out, its lease expires instead."""
    await _update_scans(context, lambda scans: [scan for scan in scans if scan.id != scan_id or scan.cursor])


async def _update_scans(context: RequestContext, update: Callable[[list[Scan]], list[Scan]]) -> None:
    deadline = time.monotonic() + CONFLICT_TIMEOUT_SECONDS
    context.restart_queue_timeout()
    while time.monotonic() < deadline:
        state = await _read_state(context)
        if await _save_state(context, state, update(state.scans)):
            return


async def _start_scan(context: RequestContext, state: _State) -> ScanStep | None:
    page = await select_notes(context)
    total = page.total or 0
    if len(page.ids) < MAX_PAGE_SIZE:
        return ScanStep(page, total)
    if any(scan.is_blocked for scan in state.list_live()):
        return None
    anchor = until = page.get_position(0)
    others = state.scans
    live_cursors = (scan.cursor for scan in sorted(state.list_live(), key=lambda scan: scan.next_offset))
    shared = next(filter(None, live_cursors), None)
    # The other scans may have listed a deleted note, so they cannot be extended over one that has its id.
    if (
        shared
        and shared.anchor != anchor
        and not (await context.fetch_row(HAS_RECREATED_NOTES, shared.anchor))[0]
    ):
        anchor = shared.anchor
        page = await select_notes(context, after=anchor, until=until)
        if len(page.ids) < MAX_PAGE_SIZE:
            return ScanStep(page, total)
        others = [
            replace(scan, until=until, total=max(scan.total, total)) if _has_anchor(scan, anchor) else scan
            for scan in others
        ]
    cursor = _move_cursor(ScanCursor(anchor, None, anchor), page)
    scan = Scan(secrets.token_hex(8), MAX_PAGE_SIZE, cursor, None, until, total, state.now + LEASE_SECONDS)
    return ScanStep(page, total, scan) if await _reserve_cursor(context, state, scan, others) else None


async def _continue_scan(context: RequestContext, state: _State, offset: int) -> ScanStep | None:
    # Scans at one offset are interchangeable. Take the live one that expires first, or else an expired one.
    # A scan that has passed the offset matches only if none is waiting at it: the request is then a retry.
    candidates = [
        scan
        for scan in state.scans
        if scan.get_cursor(offset) and (scan.next_offset == offset or scan.expires_at > state.now)
    ]
    if not candidates:
        raise ApiError("scan_expired")
    scan = min(candidates, key=lambda one: (one.next_offset, one.expires_at <= state.now, one.expires_at))
    cursor = scan.get_cursor(offset)
    assert cursor
    page = await select_notes(context, before=cursor.before, after=cursor.after, until=scan.until)
    advanced = replace(
        scan,
        next_offset=offset + MAX_PAGE_SIZE,
        cursor=_move_cursor(cursor, page),
        previous_cursor=cursor,
        expires_at=state.now + LEASE_SECONDS,
        is_blocked=False,
    )
    if not await _reserve_cursor(
        context, state, advanced, [other for other in state.scans if other is not scan]
    ):
        return None
    return ScanStep(page, scan.total, advanced)


def _has_anchor(scan: Scan, anchor: Position) -> bool:
    cursor = scan.cursor or scan.previous_cursor
    return cursor is not None and cursor.anchor == anchor


def _move_cursor(cursor: ScanCursor, page: NotePage) -> ScanCursor | None:
    """Return the cursor after `page`, or None if that is the last page."""
    if len(page.ids) < MAX_PAGE_SIZE:
        return None
    before = page.get_last_older() or cursor.before
    return ScanCursor(cursor.anchor, before, page.get_last_newer() or cursor.after)


async def _reserve_cursor(context: RequestContext, state: _State, scan: Scan, others: list[Scan]) -> bool:
    """Save `scan` beside `others`. Return False if a live scan conflicts, or if the state has changed."""
    live, expired = [], []
    for other in others:
        conflicts = scan.cursor and other.get_cursor(scan.next_offset) not in (None, scan.cursor)
        if other.expires_at > state.now:
            if conflicts:
                return False
            live.append(other)
        elif not conflicts and other.expires_at + RETENTION_SECONDS > state.now:
            expired.append(other)
    if len(live) >= MAX_SCANS_PER_KEY:
        return False
    return await _save_state(context, state, [scan, *live, *expired][:MAX_SCANS_PER_KEY])


async def _read_state(context: RequestContext) -> _State:
    revision, scans_json, now = await context.fetch_row(READ_SCANS)
    return _State(revision, SCAN_LIST.validate_json(scans_json), now)


async def _save_state(context: RequestContext, state: _State, scans: list[Scan]) -> bool:
    [is_saved] = await context.fetch_row(SAVE_SCANS, state.revision, SCAN_LIST.dump_json(scans).decode())
    return bool(is_saved)
