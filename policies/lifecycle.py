"""Lifecycle rules. Filters are prefixes and the shorter expiry wins, so expiry rules never overlap."""

from dataclasses import dataclass

from blueprint.environment import Environment
from blueprint.storage import AREAS

STALE_UPLOAD_DAYS = 7


@dataclass(frozen=True)
class Rule:
    id: str
    prefix: str
    expire_days: int | None = None
    old_versions_days: int | None = None
    stale_upload_days: int | None = None
    clears_delete_markers: bool = False


def rules(env: Environment) -> dict[str, list[Rule]]:
    """Each bucket's rules, by its label."""
    found = {label: [_housekeeping(env, label)] for label in env.buckets}
    for tenant in env.tenants():
        for area in AREAS:
            if days := env.retention_days(tenant, area):
                rule = Rule(f"{tenant}/{area}", f"{tenant.prefix}{area}/", expire_days=days)
                found[tenant.bucket.label].append(rule)
    return {label: sorted(unsorted, key=lambda rule: rule.prefix) for label, unsorted in found.items()}


def _housekeeping(env: Environment, label: str) -> Rule:
    return Rule(
        "housekeeping",
        prefix="",
        old_versions_days=env.old_versions_days(label),
        stale_upload_days=STALE_UPLOAD_DAYS,
        clears_delete_markers=True,
    )
