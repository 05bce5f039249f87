"""Guarded routes. They stay the package's: a request passes to its server on loopback, once."""

import json
import re
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.postgres.profiles.knowledge import tokens

MAX_BODY_BYTES = 4 * 2**20
REPLY_SECONDS = 35
"""The package's own limits are 4 MiB and 30 s."""
MEMORY_BYTES = 4 * MAX_BODY_BYTES
"""A body and a response, each copied once. It limits an org to four of that server's ten connections."""
TARGET = re.compile(r"[\w/.~!$&'()*+,;=:@%-]+(\?[!-~]*)?", re.ASCII)
NOT_PASSED_ON = {
    *("authorization", "x-api-key"),
    *("connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("content-length", "date", "host"),
}


async def pass_on(context: RequestContext) -> Response:
    """Passed unchanged to the package's own server, whose OpenAPI describes it."""
    await context.authorize()
    port = context.services.guarded_port
    if port is None:
        raise ApiError("guarded_unavailable")
    target = _target(context)
    body = None
    if context.writes:
        body = await context.read_body(MAX_BODY_BYTES)
        if limit := await context.find_exceeded_limit(len(body)):
            raise ApiError.from_exceeded_limit(limit)
    given = {name.decode(): value.decode("latin-1") for name, value in context.headers.items()}
    headers = {name: value for name, value in given.items() if name not in NOT_PASSED_ON}
    headers["x-api-key"] = await _token_for_server(context, port)
    method = context.scope["method"] if context.writes else "GET"  # The package's server has no HEAD.
    start_time = time.monotonic()
    response = await run_in_threadpool(_send, port, method, target, headers, body)
    context.account.query_seconds += time.monotonic() - start_time  # That server uses the same database.
    if response.status_code == 500:
        raise ApiError("internal", cause="The guarded server answered 500.")  # Its body is a database error.
    if response.status_code == 401:
        await context.services.directory.refresh()  # It may have a newer signing key than we know.
        cause = "The guarded server has another signing key. Restart it, if that has been rotated."
        raise ApiError("guarded_unavailable", cause=cause)
    return response


async def is_up(context: RequestContext) -> bool:
    port = context.services.guarded_port
    try:
        return port is not None and await _status_of(port, "/health", {}) == 200
    except ApiError:
        return False


def _target(context: RequestContext) -> str:
    """The server resolves `..`, and reads a backslash as a slash. Either would reach its shared notes."""
    path = context.scope["raw_path"].decode("latin-1")
    query = context.scope["query_string"].decode("latin-1")
    target = f"{path}?{query}" if query else path
    if not TARGET.fullmatch(target) or any(unquote(part) in (".", "..") for part in path.split("/")):
        raise ApiError("bad_request", "Percent-encode the id and the query. An id cannot be `.` or `..`.")
    return str(target)


async def _token_for_server(context: RequestContext, port: int) -> str:
    """The server knows one signing key, the old or the new. In an overlap, sign with that one."""
    token = context.caller.token
    keys = context.services.directory.current.signing_keys
    if len(keys) > 1:
        claims = json.loads(tokens.unverified_body(token))
        for candidate in dict.fromkeys([token, *(tokens.sign(claims, key.secret) for key in keys)]):
            if await _status_of(port, "/v1/registry", {"x-api-key": candidate}) != 401:
                return candidate
    return token


async def _status_of(port: int, path: str, headers: dict[str, str]) -> int:
    return (await run_in_threadpool(_send, port, "GET", path, headers, None)).status_code


def _send(port: int, method: str, target: str, headers: dict[str, str], body: bytes | None) -> Response:
    """On a connection of its own, as the server closes idle ones and nothing here may be sent twice."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=REPLY_SECONDS)) as connection:
        try:
            connection.connect()
        except OSError as error:
            raise ApiError("guarded_unavailable", cause=f"The guarded server: {error}") from None
        try:
            connection.request(method, target, body, headers)
            reply = connection.getresponse()
            kept = {name: value for name, value in reply.getheaders() if name.lower() not in NOT_PASSED_ON}
            return Response(reply.read(), reply.status, kept)
        except (OSError, HTTPException) as error:
            raise ApiError("guarded_no_reply", cause=f"The guarded server: {type(error).__name__}") from None
