"""`/health` and `/ready`."""

import re
from importlib.metadata import version

from starlette.responses import JSONResponse, Response

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.database import Database
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.postgres.profiles.knowledge.profile import PROFILE

VERSION = version("knowledge-ops")
OWNER = "(ready)"
FUNCTIONS = re.findall(r"CREATE OR REPLACE FUNCTION knowledge_ops\.(\w+)", PROFILE.guards)
FIND_MISSING = """
    SELECT ARRAY(
        SELECT 'the function ' || name FROM unnest($1::text[]) name
        WHERE NOT EXISTS (
            SELECT FROM pg_proc
            WHERE (proname, pronamespace) = (name::name, 'knowledge_ops'::regnamespace)
                AND has_function_privilege(oid, 'EXECUTE')
        )
        UNION ALL
        SELECT 'the right to read ' || name FROM unnest($2::text[]) name
        WHERE has_any_column_privilege(to_regclass(name), 'SELECT') IS NOT TRUE
        UNION ALL
        SELECT 'row security on ' || name FROM unnest($3::text[]) name
        WHERE row_security_active(to_regclass(name)) IS NOT TRUE
    )
"""
PROBE_READS = "SELECT knowledge_ops.probe_reads()"


async def get_health(_: RequestContext) -> Response:
    """The process is running. It checks nothing."""
    return _build_status("ok")


async def get_readiness(context: RequestContext) -> Response:
    """The database can serve a read, and has this version's tables, functions and row security."""
    await require_ready(context.services.database)
    return _build_status("ready")


async def require_ready(database: Database) -> None:
    tables = list(PROFILE.grants["gateway"])
    [missing] = await database.fetch_row_as(OWNER, FIND_MISSING, FUNCTIONS, tables, PROFILE.tenant_tables)
    if missing:
        cause = f"The database lacks {', '.join(missing)}. Run `ops deploy --refresh` with this version."
        raise ApiError("unavailable", cause=cause)
    await database.fetch_row_as(OWNER, PROBE_READS)


def _build_status(status: str) -> Response:
    return JSONResponse({"status": status, "version": VERSION, "mode": "postgres"})
