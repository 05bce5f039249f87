"""The table of `ops usage`: a row with a bar for each org, then its S3 areas and its database bytes."""

import math
from collections.abc import Iterator

from rich.filesize import decimal

from knowledge_ops.operations.usage import OrgUsage
from ops_cli import output, tables

BAR_WIDTH = 10


def show(orgs: list[OrgUsage]) -> None:
    if orgs:
        tables.show(list(_rows(orgs)), cut=["old"])
    else:
        output.say("There are no orgs.")


def _rows(orgs: list[OrgUsage]) -> Iterator[dict[str, object]]:
    """All bars share one scale, on which the largest org is full."""
    largest = max(map(_sum_bytes, orgs), default=0)
    for org in orgs:
        yield {
            "where": org.org,
            "objects": sum(area.objects for area in org.areas),
            "size": decimal(_sum_bytes(org)),
            "limit": None if org.byte_limit is None else decimal(org.byte_limit),
            "old": decimal(sum(area.old_bytes for area in org.areas)),
            "share": _bar(_sum_bytes(org), whole=largest),
            "notes": None if org.notes is None else sum(org.notes.values()),
            "requests": None if org.notes is None else sum(day.requests for day in org.days),
        }
        for area in org.areas:
            yield {
                "where": f"  {area.project} ({area.area})" if area.project else "  (no project)",
                "objects": area.objects,
                "size": decimal(area.total_bytes),
                "old": decimal(area.old_bytes),
            }
            if area.upload_bytes:
                yield {"where": "    incomplete uploads", "size": decimal(area.upload_bytes)}
        yield from _list_database_rows(org)


def _list_database_rows(org: OrgUsage) -> Iterator[dict[str, object]]:
    used = {project: size for project, size in (org.database_bytes or {}).items() if size}
    if used:
        limit = None if org.database_byte_limit is None else decimal(org.database_byte_limit)
        yield {"where": "  (database)", "size": decimal(sum(used.values())), "limit": limit}
    for project, size in used.items():
        yield {"where": f"    {project}", "size": decimal(size)}


def _sum_bytes(org: OrgUsage) -> int:
    return org.total_bytes + sum((org.database_bytes or {}).values())


def _bar(part: int, whole: int) -> str:
    filled = math.ceil(BAR_WIDTH * part / max(1, whole))
    return "█" * filled + "·" * (BAR_WIDTH - filled)
