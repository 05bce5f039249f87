"""The gateway's error responses. A message never contains text from the database or from AWS."""

import traceback
from typing import Self

from starlette.responses import JSONResponse, Response

ERRORS: dict[str, tuple[int, str]] = {
    "bad_request": (400, "The request is not valid."),
    "search_too_complex": (400, "The search has too many operators. Remove some `-` characters."),
    "unauthorized": (401, "The API key is missing, unknown, expired or revoked."),
    "scope": (403, "The API key lacks a scope."),
    "paused": (403, "This project is paused. Ask your host why."),
    "storage_only": (403, "This project has storage only, as the database is outside its region."),
    "quota_exceeded": (403, "Your organisation has all the notes that its plan allows. Delete some."),
    "not_found": (404, "There is no such note, version or route."),
    "method_not_allowed": (405, "This route does not take this method."),
    "timeout": (408, "The request's body did not arrive in time."),
    "guarded": (409, "This is a guarded item. Only a guarded write can change it."),
    "version_conflict": (409, "The note has changed since you read it."),
    "scan_expired": (409, "No scan of this key is at this offset. Start again at offset=0, or use `cursor`."),
    "version_pruned": (
        410,
        "The write with this Idempotency-Key succeeded, but its version has been pruned.",
    ),
    "already_exists": (412, "A note with this id exists, and the request has If-None-Match: *."),
    "too_large": (413, "The note is too large."),
    "idempotency_key_reused": (422, "This Idempotency-Key came with another request. Use a new one."),
    "search_timeout": (422, "The search exceeded its time limit. Use fewer or rarer words."),
    "rate_limited": (429, "There are too many requests. Retry-After says how long to wait."),
    "write_conflict": (429, "This write timed out waiting for your other writes. Send fewer at once."),
    "listing_conflict": (429, "Concurrent changes prevent a consistent page. Retry, or use `cursor`."),
    "internal": (500, "Something failed here. Give your host the X-Request-Id."),
    "guarded_no_reply": (502, "The guarded server did not answer. Ask for the receipt before you retry."),
    "guarded_unavailable": (503, "This host runs no server for guarded routes, or it is down."),
    "unavailable": (503, "The service cannot answer just now. Try again."),
}
QUOTA_MESSAGES = {
    "database_gb": "This write exceeds your organisation's limit `database_gb`, which includes history and "
    "deleted notes. Reads and deletes still work. Ask your host to prune the history or to raise the limit.",
    "storage_gb": "This write exceeds your organisation's limit `storage_gb`, which includes notes, files, "
    "their old versions and incomplete uploads. Reads and deletes still work. Ask your host what uses it.",
}


class ApiError(Exception):
    def __init__(
        self,
        code: str,
        message: str | None = None,
        *,
        fields: dict[str, object] | None = None,
        headers: dict[str, str] | None = None,
        cause: str | None = None,
    ) -> None:
        """`fields` are added to the response body. `cause` goes only to the log."""
        self.code = code
        self.status, default_message = ERRORS[code]
        self.message = message or default_message
        self.fields = fields or {}
        self.headers = headers or ({"Retry-After": "1"} if self.status == 429 else None)
        self.cause = cause

    @classmethod
    def from_exceeded_limit(cls, limit: str) -> Self:
        """`limit` is the key under `limits` in the configuration."""
        return cls(
            "quota_exceeded", QUOTA_MESSAGES.get(limit), fields={"limit": limit}, cause=f"limits.{limit}"
        )

    @staticmethod
    def from_exception(exception: Exception) -> ApiError:
        """Convert a bug to a 500, with only its type and location: its message could contain a note."""
        if isinstance(exception, ApiError):
            return exception
        *_, frame = traceback.extract_tb(exception.__traceback__)
        return ApiError("internal", cause=f"{type(exception).__name__} at {frame.filename}:{frame.lineno}")

    def build_response(self) -> Response:
        body = {"error": self.code, "message": self.message} | self.fields
        return JSONResponse(body, self.status, self.headers)
