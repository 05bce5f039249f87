"""An org's quota in bytes and notes, and how much of it is used."""

from dataclasses import dataclass
from typing import Self

from blueprint.tenants import BYTES_PER_GB, DEFAULT_DATABASE_GB, Limits


@dataclass(frozen=True)
class Quota:
    """`find_exceeded_limit` in quotas.sql enforces it, and reads these fields by name."""

    org: str
    notes: int
    database_bytes: int
    is_default_database_limit: bool
    storage_bytes: int | None
    """The limit on database and S3 bytes together."""

    @classmethod
    def from_limits(cls, org: str, limits: Limits) -> Self:
        database_gb = DEFAULT_DATABASE_GB if limits.database_gb is None else limits.database_gb
        storage_bytes = None if limits.storage_gb is None else _convert_to_bytes(limits.storage_gb)
        is_default = limits.database_gb is None
        return cls(org, limits.notes, _convert_to_bytes(database_gb), is_default, storage_bytes)


@dataclass(frozen=True)
class QuotaUsage:
    quota: Quota
    database_bytes: int
    s3_bytes: int
    was_over_at_upgrade: bool = False

    @property
    def is_exempt(self) -> bool:
        """True while the default database limit does not apply, until the host sets `database_gb`."""
        return self.was_over_at_upgrade and self.quota.is_default_database_limit

    def list_limits(self) -> list[LimitUsage]:
        """Return the usage of each byte limit that is enforced."""
        limits = []
        if not self.is_exempt:
            limits.append(LimitUsage("database", self.database_bytes, self.quota.database_bytes))
        if self.quota.storage_bytes is not None:
            limits.append(
                LimitUsage("storage", self.database_bytes + self.s3_bytes, self.quota.storage_bytes)
            )
        return limits


@dataclass(frozen=True)
class LimitUsage:
    name: str
    """`database` or `storage`. The configuration key is this name with the suffix `_gb`."""
    used_bytes: int
    limit_bytes: int

    @property
    def percent(self) -> float:
        return 100 * self.used_bytes / max(1, self.limit_bytes)


def _convert_to_bytes(gigabytes: float) -> int:
    return round(min(gigabytes, 1e9) * BYTES_PER_GB)  # The cap keeps the product finite.
