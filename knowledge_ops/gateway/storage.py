"""`/v1/storage/credentials`, in the form that AWS's SDKs read from AWS_CONTAINER_CREDENTIALS_FULL_URI."""

from starlette.responses import JSONResponse, Response

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.runtime.clock import iso_time

MAY_REUSE = "SELECT knowledge_ops.may_reuse_session($1, $2, $3)"


async def credentials(context: RequestContext) -> Response:
    """Short-lived AWS credentials for the project's folder in S3. A read-only key gets read-only ones.

    Over the org's `storage_gb`, they can read and delete, and cannot put.
    """
    [may_reuse] = await context.fetch_row(MAY_REUSE)
    may_put = await context.find_exceeded_limit() != "storage_gb"
    env = context.services.directory.current.published.environment
    session = await context.services.sessions.of(env, context.caller, may_reuse=may_reuse, may_put=may_put)
    body = {
        "AccessKeyId": session["AccessKeyId"],
        "SecretAccessKey": session["SecretAccessKey"],
        "Token": session["SessionToken"],
        "Expiration": iso_time(session["Expiration"]),
    }
    return JSONResponse(body)
