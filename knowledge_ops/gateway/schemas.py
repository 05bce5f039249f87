"""The responses, for OpenAPI. The database builds them in the package's shapes, so that its CLI works."""

from typing import Any

from pydantic import BaseModel

MAX_INTEGER = 2**31 - 1


class Fields(BaseModel):
    title: str
    content: str
    url: str | None
    tags: list[str]
    metadata: dict[str, Any]
    archived: bool
    version: int


class Note(Fields):
    id: str
    short_id: str | None
    created_at: str
    updated_at: str


class Version(Fields):
    """A note as it was before an edit."""

    id: str
    item_id: str
    tenant_id: str | None
    body_uri: str | None
    content_hash: str
    content_bytes: int
    actor: str | None
    reason: str | None
    valid_from: str | None
    valid_to: str


class NoteList(BaseModel):
    items: list[Note]
    total: int
    next_cursor: str | None


class VersionList(BaseModel):
    item_id: str
    current_version: int
    total: int
    items: list[Version]
    next_cursor: str | None


class Credentials(BaseModel):
    AccessKeyId: str
    SecretAccessKey: str
    Token: str
    Expiration: str


class Error(BaseModel):
    error: str
    message: str
