"""The parts of the environment file that describe orgs and their projects."""

import re
import uuid
from typing import Annotated, Literal, get_args

from pydantic import Field

from blueprint.base import ListOrMapping, Section, Slug, shaped
from blueprint.storage import Retention

TENANT_ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
TenantId = Annotated[str, shaped(TENANT_ID, "use up to 64 letters, digits, dots, hyphens and underscores")]
UUID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
Scope = Literal["knowledge:read", "knowledge:write"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
BYTES_PER_GB = 10**9
DEFAULT_DATABASE_GB = 2


def fold(tenant_id: str) -> str:
    """The package's one spelling of a tenant id. It takes every spelling of a UUID for the same tenant."""
    return str(uuid.UUID(tenant_id)) if UUID.fullmatch(tenant_id) else tenant_id


class ServiceAccount(Section):
    scopes: list[Scope] = Field(list(SCOPES), min_length=1, description="A writer needs both scopes.")


class Project(Section):
    tenant_id: TenantId | None = Field(
        None, description="The id in API keys. Default: `<org>.<project>`. It cannot change."
    )
    retention: Retention = Field(
        default_factory=dict, description="Days per area, or `keep`. Wins over the org's."
    )
    service_accounts: Annotated[dict[Slug, ServiceAccount], ListOrMapping] = Field(
        default_factory=dict, description="Each gets an API key that is delivered to a secret and rotated."
    )


class Limits(Section):
    projects: int | None = Field(None, ge=0, description="The most projects in the org's plan.")
    storage_gb: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="The most S3 and database bytes together, in 10^9 bytes. The gateway enforces it.",
    )
    database_gb: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description=f"The most database space, in 10^9 bytes, with history. Default: {DEFAULT_DATABASE_GB}.",
    )
    notes: int = Field(
        100_000, ge=0, le=10**9, description="The most notes, in all projects. The gateway refuses more."
    )
    requests_per_minute: int = Field(
        6000, ge=1, le=10**9, description="For all of the org's keys together, across all gateways."
    )
    requests_per_minute_per_key: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Default: half of the org's, so that one key cannot starve the rest.",
    )

    @property
    def key_requests_per_minute(self) -> int:
        return self.requests_per_minute_per_key or max(1, self.requests_per_minute // 2)


class Org(Section):
    bucket: Slug = Field("default", description="Which of `buckets` holds its data. It cannot change.")
    projects: Annotated[dict[Slug, Project], ListOrMapping] = Field(
        default_factory=dict, description="A list of names, or a mapping with settings per project."
    )
    retention: Retention = Field(
        default_factory=dict, description="Days per area, or `keep`. Wins over the bucket's."
    )
    limits: Limits = Field(
        default_factory=Limits, description="Plan limits, for `ops usage` and the gateway."
    )
    database_outside_region: Literal["allow", "refuse"] | None = Field(
        None,
        description="For an org whose bucket is not in the database's region. `allow` lets it keep notes and "
        "guarded items in the database. By default it gets storage only.",
    )
    offboarded: bool = Field(False, description="End all access for good. Data, key and slug stay.")
    key_generation: int = Field(1, ge=1, le=100, description="Raise it by one to get a new KMS key.")
    retired_generations: list[int] = Field(
        default_factory=list,
        description="Old keys to disable, once `ops rekey` finds nothing that needs them.",
    )

    @property
    def generations(self) -> range:
        """The numbers of the org's keys, oldest first."""
        return range(1, self.key_generation + 1)
