"""Reading and writing one note. Each handler validates its request and calls one function in gateway.sql."""

import random
import re
from functools import partial

from starlette.responses import Response

from knowledge_ops.gateway import bodies
from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.preconditions import parse_preconditions

MAX_BODY_BYTES = 2**20
MAX_IDEMPOTENCY_KEY_LENGTH = 255
JSON = "application/json"

READ = "SELECT knowledge_ops.read_note($1, $2, $3, $4)"
READ_VERSION = "SELECT knowledge_ops.read_version($1, $2, $3, $4, $5)"
WRITE = "SELECT knowledge_ops.apply_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"


async def read_note(context: RequestContext) -> Response:
    """One note, by its id or its short id."""
    [note] = await context.fetch_row(READ, context.path["id"])
    return _build_response(note)


async def read_version(context: RequestContext) -> Response:
    """A note as it was at one earlier version."""
    number = context.path["version"]
    if not re.fullmatch(r"[0-9]{1,9}", number):
        raise ApiError("not_found")
    [version] = await context.fetch_row(READ_VERSION, context.path["id"], int(number))
    return _build_response(version)


async def save_note(context: RequestContext) -> Response:
    """Add a note, or replace the one with this id."""
    write = await context.parse_body(MAX_BODY_BYTES, partial(bodies.parse_write, bodies.NewNote))
    return _build_response(await _apply_write(context, write.note_id, write), 201)


async def edit_note(context: RequestContext) -> Response:
    """Change some fields of a note."""
    write = await context.parse_body(MAX_BODY_BYTES, partial(bodies.parse_write, bodies.NoteChanges))
    return _build_response(await _apply_write(context, context.path["id"], write))


async def delete_note(context: RequestContext) -> Response:
    """Delete a note. The host can bring it back for as long as it keeps old versions."""
    write = await context.parse_body(
        MAX_BODY_BYTES, lambda body: bodies.parse_write(bodies.WriteBody, body or b"{}")
    )
    if await _apply_write(context, context.path["id"], write) is None:
        raise ApiError("not_found")
    return Response(status_code=204)


def _build_response(document: str | None, status: int = 200) -> Response:
    if document is None:
        raise ApiError("not_found")
    return Response(document, status, media_type=JSON)


async def _apply_write(context: RequestContext, name: str | None, write: bodies.Write) -> str | None:
    project = context.caller.project
    expected_version, must_exist = parse_preconditions(context, write.expected_version)
    new_id = f"k_{random.getrandbits(32):08x}_{random.getrandbits(48):012x}"
    try:
        [document] = await context.fetch_row(
            WRITE,
            context.scope["method"],
            name,
            write.fields_json,
            expected_version,
            must_exist,
            new_id,
            _get_idempotency_key(context),
            project.ids_in_org,
            project.quota_json,
        )
    except ApiError as error:
        if error.code == "version_conflict":
            error.fields["expected"] = expected_version
        raise
    return document  # type: ignore[no-any-return]


def _get_idempotency_key(context: RequestContext) -> str | None:
    key = context.headers.get(b"idempotency-key")
    if key is None:
        return None
    if not 1 <= len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH:
        raise ApiError("bad_request", f"An Idempotency-Key has 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} bytes.")
    return key.decode("latin-1")
