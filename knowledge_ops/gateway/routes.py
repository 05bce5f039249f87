"""Every route, with what it needs. The dispatch and OpenAPI both follow from this table."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import unquote

from pydantic import BaseModel
from starlette.responses import Response
from starlette.routing import compile_path

from blueprint.tenants import Scope
from knowledge_ops.gateway import bodies, guarded, health, listings, notes, registry, schemas, storage
from knowledge_ops.gateway.admission import DEFAULT_REQUEST_BYTES
from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError

READ: Scope = "knowledge:read"
WRITE: Scope = "knowledge:write"


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[RequestContext], Awaitable[Response]]
    scope: Scope | None
    """None needs no key."""
    gives: type[BaseModel] | None = None
    takes: type[bodies.WriteBody] | None = None
    status: int = 200
    uses_database: bool = True
    """If so, it is closed to an org that gets storage only."""
    is_expensive: bool = False
    """Whether the time of its statements grows with the project's size."""
    memory_bytes: int = DEFAULT_REQUEST_BYTES
    """The most memory that one request holds. Admission control reserves it before the handler runs."""


def _build_guarded_route(method: str, path: str) -> Route:
    scope, status = (WRITE, 201) if method == "POST" else (READ, 200)
    return Route(method, path, guarded.pass_on, scope, status=status, memory_bytes=guarded.MEMORY_BYTES)


ROUTES = [
    Route("GET", "/v1/notes/{id}", notes.read_note, READ, schemas.Note),
    Route("GET", "/v1/notes", listings.list_notes, READ, schemas.NoteList),
    Route("POST", "/v1/notes", notes.save_note, WRITE, schemas.Note, bodies.NewNote, status=201),
    Route("PATCH", "/v1/notes/{id}", notes.edit_note, WRITE, schemas.Note, bodies.NoteChanges),
    Route("DELETE", "/v1/notes/{id}", notes.delete_note, WRITE, status=204),
    Route(
        "GET", "/v1/notes/{id}/versions", listings.list_versions, READ, schemas.VersionList, is_expensive=True
    ),
    Route("GET", "/v1/notes/{id}/versions/{version}", notes.read_version, READ, schemas.Version),
    Route(
        "GET", "/v1/storage/credentials", storage.credentials, READ, schemas.Credentials, uses_database=False
    ),
    Route("GET", "/v1/registry", registry.get_registry, READ, uses_database=False),
    _build_guarded_route("POST", "/v1/guarded-writes"),
    _build_guarded_route("GET", "/v1/guarded-writes/receipts/{key}"),
    _build_guarded_route("GET", "/v1/guarded-writes/items/{id}"),
    _build_guarded_route("POST", "/v1/guarded-manifests"),
    _build_guarded_route("GET", "/v1/guarded-manifests/{id}"),
    Route("GET", "/health", health.get_health, None),
    Route("GET", "/version", health.get_health, None),
    Route("GET", "/ready", health.get_readiness, None),
]


class Router:
    """It matches the path before it is decoded, as an id may hold a slash."""

    def __init__(self, routes: list[Route]) -> None:
        self._patterns = [(route, compile_path(route.path)[0]) for route in routes]

    def find(self, method: str, raw_path: bytes) -> tuple[Route, dict[str, str]]:
        path = raw_path.decode(errors="replace").rstrip("/")
        method = "GET" if method == "HEAD" else method
        for route, pattern in self._patterns:
            if route.method == method and (found := pattern.match(path)):
                parameters = found.groupdict()
                if "%" in path:
                    parameters = {name: _decoded(value) for name, value in parameters.items()}
                return route, parameters
        if allowed := [route.method for route, pattern in self._patterns if pattern.match(path)]:
            allowed += ["HEAD"] if "GET" in allowed else []
            raise ApiError("method_not_allowed", headers={"Allow": ", ".join(allowed)})
        raise ApiError("not_found")


def _decoded(part: str) -> str:
    try:
        text = unquote(part, errors="strict")
    except UnicodeDecodeError:
        raise ApiError("bad_request", "The path is not UTF-8.") from None
    if "\0" in text:
        raise ApiError("bad_request", "The path cannot hold the character NUL.")
    return text
