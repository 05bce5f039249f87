"""Who last acted on a subject, and why, so that `status` need not read the whole trail."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

from knowledge_ops.aws import objects
from knowledge_ops.aws.calls import none_on_error
from knowledge_ops.aws.objects import Address
from knowledge_ops.aws.parallel import parallel_map
from knowledge_ops.runtime.audit.event import AuditEvent
from knowledge_ops.runtime.deployment import Deployment
from policies.controls import Control

PREFIX = "notes/"


@dataclass(frozen=True)
class Note:
    action: str
    actor: str
    reason: str | None
    time: str
    sequence: int

    @classmethod
    def of(cls, event: AuditEvent) -> Self:
        return cls(event.action, event.actor, event.reason, event.time, event.sequence)

    @property
    def role_and_session(self) -> str:
        return self.actor.partition("/")[2]


def subject_of(org: str, control: Control) -> str:
    """What a pause or a quarantine is noted under. A connector is noted under its secret's path."""
    return f"{org}/{control.name}"


def read(deployment: Deployment, subject: str) -> Note | None:
    """None if no event was ever noted for this subject."""
    body = none_on_error("NoSuchKey", objects.read, deployment.aws.s3(), _address(deployment, subject))
    if body is None:
        return None
    stored = json.loads(body)
    return Note(**{field.name: stored.get(field.name) for field in fields(Note)})


def write(deployment: Deployment, subjects: Sequence[str], event: AuditEvent) -> None:
    """Note this event for each subject. The same action again, with no new reason, keeps the first note."""
    body = json.dumps(asdict(Note.of(event)))

    def write_one(subject: str) -> None:
        last = read(deployment, subject)
        if last is None or last.action != event.action or event.reason not in (None, last.reason):
            deployment.aws.s3().put_object(**_address(deployment, subject), Body=body)

    list(parallel_map(write_one, subjects))


def _address(deployment: Deployment, subject: str) -> Address:
    return Address(Bucket=deployment.env.names.audit_bucket, Key=PREFIX + subject)
