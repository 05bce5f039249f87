"""Measuring the S3 bytes of orgs that have `limits.storage_gb`, and publishing the quota alarm's metric."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from itertools import batched

from blueprint.alarms import QUOTA_METRIC, QUOTA_WARNING_PERCENT
from blueprint.environment import Environment
from blueprint.names import org_prefix
from knowledge_ops.aws import objects, uploads
from knowledge_ops.aws.session import Aws
from knowledge_ops.gateway.database import Database
from knowledge_ops.gateway.directory import Directory
from knowledge_ops.postgres.profiles.knowledge import quotas
from knowledge_ops.runtime.usage_access import UsageAccess
from policies.quotas import Quota

MEASUREMENT_INTERVAL = timedelta(minutes=25)
"""With one failed or interrupted measurement, an org is still measured within the hour."""
NEAR_LIMIT_INTERVAL = timedelta(minutes=5)
"""For an org whose S3 bytes are near or over its limit, so that freed space counts sooner."""
VERSIONS_PER_BATCH = 1000
OWNER = "(quotas)"
CLAIM_ORGS = """
    WITH claimed AS (
        INSERT INTO knowledge_ops.org_quotas AS stored (org, claimed_at)
        SELECT org, now() FROM unnest($1::text[]) org ORDER BY org
        ON CONFLICT (org) DO UPDATE SET claimed_at = now()
        WHERE stored.claimed_at IS NULL OR stored.claimed_at < now() - $2::interval
            OR stored.claimed_at < now() - $3::interval
            AND stored.s3_bytes >= ($4::float8[])[array_position($1::text[], stored.org)]
        RETURNING org
    )
    SELECT ARRAY(TABLE claimed)
"""
SAVE_S3_BYTES = "UPDATE knowledge_ops.org_quotas SET s3_bytes = $2, measured_at = now() WHERE org = $1"


class QuotaMonitor:
    def __init__(self, aws: Aws, directory: Directory, database: Database) -> None:
        self._aws = aws
        self._directory = directory
        self._database = database
        self._access = UsageAccess(aws, self._env.names)
        self._max_claim_age = timedelta()  # A gateway that starts measures every org.

    @property
    def _env(self) -> Environment:
        return self._directory.current.published.environment

    async def claim_due_orgs(self) -> list[str]:
        """Return the orgs that no gateway has begun to measure within the interval."""
        env = self._env
        warning_bytes = {
            org: limit_bytes * QUOTA_WARNING_PERCENT / 100
            for org in env.active_orgs
            if (limit_bytes := Quota.from_limits(org, env.orgs[org].limits).storage_bytes) is not None
        }
        [claimed] = await self._database.fetch_row_as(
            OWNER,
            CLAIM_ORGS,
            list(warning_bytes),
            self._max_claim_age,
            NEAR_LIMIT_INTERVAL,
            list(warning_bytes.values()),
        )
        self._max_claim_age = MEASUREMENT_INTERVAL
        return list(claimed)

    async def measure_org(self, org: str) -> AsyncIterator[None]:
        """Sum the org's versions and incomplete uploads, yielding after each batch, and save the total."""
        sizes = self._list_sizes(org)
        byte_count = 0
        while (size := await asyncio.to_thread(next, sizes, None)) is not None:
            byte_count += size
            yield
        await self._database.fetch_row_as(OWNER, SAVE_S3_BYTES, org, byte_count)

    async def publish_metric(self) -> None:
        env = self._env
        if not env.alerts:
            return
        row = await self._database.fetch_row_as(OWNER, quotas.READ_USAGE)
        await asyncio.to_thread(self._put_metric, env, *row)

    def _put_metric(self, env: Environment, database_bytes_json: str, org_rows_json: str) -> None:
        usages = quotas.build_usages(env, json.loads(database_bytes_json), json.loads(org_rows_json))
        percent = max((limit.percent for usage in usages for limit in usage.list_limits()), default=0)
        self._aws.cloudwatch(env.region).put_metric_data(
            Namespace=env.names.metric_namespace, MetricData=[{"MetricName": QUOTA_METRIC, "Value": percent}]
        )

    def _list_sizes(self, org: str) -> Iterator[int]:
        bucket = self._env.bucket_of(org)
        s3 = self._access.get_client(bucket.region)
        versions = objects.versions(s3, bucket.name, org_prefix(org), VERSIONS_PER_BATCH)
        for batch in batched(versions, VERSIONS_PER_BATCH, strict=False):
            yield sum(version.size for version in batch)
        for _, size in uploads.list_upload_sizes(s3, bucket.name, org_prefix(org)):
            yield size
