"""An audit event, and how it is stored. Users' trails hold this format: never change it, add another."""

import hashlib
import json
import secrets
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from datetime import datetime
from typing import Self

from blueprint.names import AUDIT_EVENTS_PREFIX
from knowledge_ops.aws.calls import Json
from knowledge_ops.runtime.clock import iso_time

FORMAT = 1
LAST_SEQUENCE = 10**12 - 1
STARTED = "started"
"""The outcome of an intent. The event that ends its run has its id as `details.intent`."""


@dataclass(frozen=True)
class AuditEvent:
    format: int
    id: str
    actor: str
    tenant: str | None
    action: str
    reason: str | None
    outcome: str
    user_agent: str
    ip: str | None
    request_ids: list[str]
    details: Json
    details_sha256: str
    sequence: int = 0
    time: str = ""
    previous_hash: str | None = None
    hash: str = ""

    @classmethod
    def from_stored(cls, stored: Json) -> Self | None:
        """None for an object that is not an event."""
        names = [field.name for field in fields(cls)]
        if not all(name in stored for name in names):
            return None
        return cls(**{name: stored[name] for name in names})

    def chained(self, sequence: int, previous_hash: str | None, now: datetime) -> Self:
        """This event at its place in the chain, sealed with its hash."""
        placed = replace(self, sequence=sequence, previous_hash=previous_hash, time=iso_time(now))
        return replace(placed, hash=hash_of(asdict(placed)))


def key_of(sequence: int) -> str:
    """Keys count down, so that the newest event is first in any listing."""
    return f"{AUDIT_EVENTS_PREFIX}{LAST_SEQUENCE - sequence:012}.json"


def sequence_of(key: str) -> int | None:
    """None for a key that no event would have."""
    digits = key.removeprefix(AUDIT_EVENTS_PREFIX).removesuffix(".json")
    if not (digits.isascii() and digits.isdigit()):
        return None
    sequence = LAST_SEQUENCE - int(digits)
    return sequence if key == key_of(sequence) else None


def parse_stored(body: bytes) -> Json:
    """Empty for what is no JSON object. Damage must not stop an append, and `audit verify` reports it."""
    with suppress(ValueError):
        stored = json.loads(body)
        if isinstance(stored, dict):
            return stored
    return {}


def digest(value: object) -> str:
    """The SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def hash_of(stored: Json) -> str:
    """The hash that a stored event should have."""
    return digest({name: value for name, value in stored.items() if name != "hash"})


def as_stored(details: Json) -> Json:
    """Details as they will read back, with plain JSON in place of records and times."""
    stored: Json = json.loads(json.dumps(details, default=_plain))
    return stored


def new_id(now: datetime) -> str:
    """A UUID v7: milliseconds, the version, 12 random bits, the variant, and 62 more."""
    milliseconds = int(now.timestamp() * 1000)
    bits = milliseconds << 80 | 7 << 76 | secrets.randbits(12) << 64 | 2 << 62 | secrets.randbits(62)
    return str(uuid.UUID(int=bits))


def _plain(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return iso_time(value) if isinstance(value, datetime) else str(value)
