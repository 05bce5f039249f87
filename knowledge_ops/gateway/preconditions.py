"""The preconditions of a write. Each is either passed to the database or rejected, and never ignored."""

import re
from typing import NamedTuple

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError

VERSION_TAG = re.compile(rb'(?:W/)?"?([1-9][0-9]{0,8})"?', re.IGNORECASE)


class Preconditions(NamedTuple):
    expected_version: int | None
    must_exist: bool | None
    """True for `If-Match: *`, and False for `If-None-Match: *`."""


def parse_preconditions(context: RequestContext, body_version: int | None) -> Preconditions:
    """Combine the conditional headers with `body_version`, the body's `expected_version`."""
    if context.scope["query_string"] and "expected_version" in context.query:
        raise ApiError("bad_request", "expected_version is not a query parameter. Send it as If-Match.")
    expected_version, must_exist = body_version, None
    for name, raw_value in context.scope["headers"]:
        if not name.startswith(b"if-"):
            continue
        value = raw_value.strip()
        if name == b"if-match" and value != b"*":
            expected_version = _parse_version(value, expected_version)
        elif name in (b"if-match", b"if-none-match"):
            if value != b"*" or must_exist is not None:
                raise ApiError("bad_request", "If-None-Match on a write must be *, and excludes If-Match.")
            must_exist = name == b"if-match"
        else:
            raise ApiError(
                "bad_request", "A write supports only the preconditions If-Match and If-None-Match."
            )
    return Preconditions(expected_version, must_exist)


def _parse_version(value: bytes, earlier_version: int | None) -> int:
    match = VERSION_TAG.fullmatch(value)
    if not match:
        raise ApiError("bad_request", "If-Match must be the note's version, such as 3.")
    version = int(match[1])
    if earlier_version not in (None, version):
        message = f"The request expects both version {earlier_version} and version {version}. Send only one."
        raise ApiError("bad_request", message)
    return version
