"""`/openapi.json`, from the table of routes."""

import inspect
import re
from collections import defaultdict
from functools import cache

import msgspec
from pydantic.json_schema import models_json_schema
from starlette.responses import JSONResponse, Response

from knowledge_ops.aws.calls import Json
from knowledge_ops.gateway import guarded, listings, notes, pages, schemas
from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ERRORS
from knowledge_ops.gateway.health import VERSION
from knowledge_ops.gateway.routes import ROUTES, Route

REFERENCE = "#/components/schemas/{model}"
PAGING: Json = {
    "limit": {
        "type": "integer",
        "default": listings.DEFAULT_PAGE_SIZE,
        "description": f"1 to {pages.MAX_PAGE_SIZE}.",
    },
    "offset": {"type": "integer", "default": 0},
    "cursor": {"type": "string", "description": "The previous page's `next_cursor`, in place of `offset`."},
}
FILTERS: Json = {
    "search": {"type": "string", "maxLength": listings.MAX_SEARCH_LENGTH},
    "includeArchived": {"type": "boolean", "default": False},
}
WRITE_HEADERS: Json = {
    "If-Match": {
        "type": "string",
        "pattern": r"^([1-9][0-9]{0,8}|\*)$",
        "description": "The version that you read, or * for any existing note.",
    },
    "If-None-Match": {"type": "string", "const": "*", "description": "Write only if no note has the id."},
    "Idempotency-Key": {
        "type": "string",
        "maxLength": notes.MAX_IDEMPOTENCY_KEY_LENGTH,
        "description": "For a day, a repeat gets the first reply and changes nothing.",
    },
}


async def describe(_: RequestContext) -> Response:
    return JSONResponse(_document())


ROUTE = Route("GET", "/openapi.json", describe, None)


@cache
def _document() -> Json:
    models = {model for route in ROUTES for model in (route.gives, schemas.Error) if model}
    _, definitions = models_json_schema([(model, "validation") for model in models], ref_template=REFERENCE)
    bodies = [route.takes for route in ROUTES if route.takes]
    _, body_definitions = msgspec.json.schema_components(
        bodies, ref_template=REFERENCE.format(model="{name}")
    )
    paths: defaultdict[str, Json] = defaultdict(dict)
    for route in ROUTES:
        paths[route.path][route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "knowledge gateway", "version": VERSION},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"] | body_definitions,
            "securitySchemes": {
                "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    }


def _operation(route: Route) -> Json:
    success = {"description": "Done."} | (_content(route.gives) if route.gives else {})
    # A guarded route's other replies are the package's.
    other = {} if route.handler is guarded.pass_on else _content(schemas.Error)
    errors = ", ".join(f"{status} `{code}`" for code, (status, _) in ERRORS.items())
    operation: Json = {
        "summary": inspect.getdoc(route.handler),
        "parameters": _parameters(route),
        "responses": {
            str(route.status): success,
            "default": {"description": errors} | other,
        },
    }
    if route.scope:
        operation["description"] = f"It needs the scope {route.scope}."
        operation["security"] = [{"key": []}, {"bearer": []}]
    if route.takes:
        operation["requestBody"] = {"required": True} | _content(route.takes)
    return operation


def _parameters(route: Route) -> list[Json]:
    by_place: Json = {"path": {name: {"type": "string"} for name in re.findall(r"\{(\w+)\}", route.path)}}
    if route.handler is listings.list_notes:
        by_place["query"] = PAGING | FILTERS
    elif route.handler is listings.list_versions:
        by_place["query"] = PAGING
    elif route.handler in (notes.save_note, notes.edit_note, notes.delete_note):
        by_place["header"] = WRITE_HEADERS
    return [
        {"name": name, "in": place, "required": place == "path", "schema": schema}
        for place, parameters in by_place.items()
        for name, schema in parameters.items()
    ]


def _content(model: type) -> Json:
    return {"content": {notes.JSON: {"schema": {"$ref": REFERENCE.format(model=model.__name__)}}}}
