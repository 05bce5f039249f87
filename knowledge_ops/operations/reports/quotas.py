"""The orgs whose byte quotas need the host's attention, for `ops status`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from blueprint.alarms import QUOTA_WARNING_PERCENT
from blueprint.hosted import KNOWLEDGE
from knowledge_ops.postgres.profiles.knowledge import quotas
from knowledge_ops.runtime.clock import iso_time
from knowledge_ops.runtime.deployment import Deployment
from policies.quotas import LimitUsage, QuotaUsage

MAX_MEASUREMENT_AGE = timedelta(hours=1)


@dataclass(frozen=True)
class QuotaNotice:
    state: str
    org: str
    message: str


def list_quota_notices(deployment: Deployment) -> Iterator[QuotaNotice]:
    """Yield a notice for each org that is near or over a limit, exempt, or has an outdated S3 measurement."""
    with deployment.database.as_role(KNOWLEDGE, "auditor") as connection:
        database_bytes, org_rows = quotas.read_usage(connection)
    for usage in quotas.build_usages(deployment.env, database_bytes, org_rows):
        org = usage.quota.org
        if usage.is_exempt:
            message = (
                f"it uses {usage.database_bytes:,} database bytes and exceeded the default limit "
                f"at the upgrade, so none applies: set orgs.{org}.limits.database_gb, and deploy"
            )
            yield QuotaNotice("quota not set", org, message)
        stored_time = org_rows.get(org, {}).get("measured_at")
        measured_at = datetime.fromisoformat(stored_time) if stored_time else None
        for limit in usage.list_limits():
            if limit.percent >= QUOTA_WARNING_PERCENT:
                yield _describe_limit(usage, limit, measured_at)
        has_storage_limit = usage.quota.storage_bytes is not None
        if has_storage_limit and measured_at and deployment.clock.now() - measured_at > MAX_MEASUREMENT_AGE:
            message = f"no gateway has measured its S3 bytes since {iso_time(measured_at)}: see their logs"
            yield QuotaNotice("usage outdated", org, message)


def _describe_limit(usage: QuotaUsage, limit: LimitUsage, measured_at: datetime | None) -> QuotaNotice:
    org = usage.quota.org
    message = f"it uses {limit.used_bytes:,} of {limit.limit_bytes:,} bytes ({limit.percent:.0f}%)"
    if limit.name == "storage" and measured_at:
        message += f", with {usage.s3_bytes:,} in S3 at {iso_time(measured_at)}"
    remedy = "prune its history with `ops db prune-versions`"
    if limit.name == "storage":
        remedy = f"see what uses them with `ops usage --org {org}`"
    state = "over quota" if limit.percent >= 100 else "near quota"
    return QuotaNotice(state, org, f"{message}: raise limits.{limit.name}_gb, or {remedy}")
