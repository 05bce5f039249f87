"""`/v1/registry`."""

from starlette.responses import JSONResponse, Response

from knowledge_ops.gateway import guarded, listings, notes, pages, rate_limits
from knowledge_ops.gateway.callers import ADMIT
from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError
from policies.sessions import SESSION_MINUTES


async def get_registry(context: RequestContext) -> Response:
    """What this key can do just now, and its limits."""
    exceeded_limit = await context.find_exceeded_limit()
    caller = context.caller
    project = caller.project
    published = context.services.directory.current.published
    client_storage = published.client_storage(project.tenant)
    return JSONResponse(
        {
            "contract_version": 2,
            "service": "open-knowledge",
            "mode": "hosted",
            "capabilities": await _list_capabilities(context, exceeded_limit),
            "endpoints": {
                "registry": "/v1/registry",
                "notes": "/v1/notes",
                "note": "/v1/notes/{id}",
                "storage_credentials": "/v1/storage/credentials",
                "health": "/health",
                "version": "/version",
                "ready": "/ready",
                "openapi": "/openapi.json",
            },
            "source_contract": {
                "owner": "open-files",
                "preferred_ref": "open-files",
                "allowed_schemes": ["open-files", "s3", "web", "file"],
                "raw_source_bytes_stored_in_open_knowledge": False,
            },
            "artifact_contract": {
                "storage_type": "s3",
                "uri_prefix": f"s3://{project.tenant.bucket.name}/{project.tenant.prefix}",
                "generated_only": True,
            },
            "tenant_id": project.id,
            "authority_id": published.environment.authority_id,
            "storage": client_storage,
            "exceeded_limit": exceeded_limit,
            "limits": {
                "database_bytes": project.quota.database_bytes if project.may_use_database else 0,
                "storage_bytes": project.quota.storage_bytes,
                "notes": project.limits.notes if project.may_use_database else 0,
                "requests_per_minute": project.limits.requests_per_minute,
                "requests_per_minute_per_key": project.limits.key_requests_per_minute,
                "work_ms_per_minute": rate_limits.get_work_ms_per_minute(project.limits.requests_per_minute),
                "note_body_bytes": notes.MAX_BODY_BYTES,
                "guarded_body_bytes": guarded.MAX_BODY_BYTES,
                "page_items": pages.MAX_PAGE_SIZE,
                "search_characters": listings.MAX_SEARCH_LENGTH,
                "requests_per_search": listings.REQUESTS_PER_SEARCH,
                "session_minutes": SESSION_MINUTES,
            },
        }
    )


async def _list_capabilities(context: RequestContext, exceeded_limit: str | None) -> list[str]:
    writes = context.caller.has_scope("knowledge:write") and not await _are_writes_paused(context)
    has_notes = context.caller.project.may_use_database
    has_guarded = has_notes and await guarded.is_up(context)
    possible = {
        "registry": True,
        "notes-read": has_notes,
        "notes-write": has_notes and writes and not exceeded_limit,
        "guarded-read": has_guarded,
        "guarded-write": has_guarded and writes and not exceeded_limit,
        "open-files-source-refs": True,
        "s3-generated-artifacts": True,
        "storage-read": True,
        "storage-write": writes and exceeded_limit != "storage_gb",
    }
    return [name for name, is_possible in possible.items() if is_possible]


async def _are_writes_paused(context: RequestContext) -> bool:
    try:
        await context.fetch_row(ADMIT, True)
    except ApiError as error:
        if error.code != "paused":
            raise
        return True
    return False
