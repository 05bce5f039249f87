"""What the gateway knows of its environment: the projects, the signing keys and its database login."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from blueprint.environment import Environment, Tenant
from blueprint.errors import OpsError
from blueprint.hosted import KNOWLEDGE
from blueprint.published import Published
from blueprint.secrets import AFTER_LEAK, GATEWAY_ROLE, SIGNING_KEY, login_secret
from blueprint.tenants import Limits, fold
from knowledge_ops.aws.calls import none_on_error
from knowledge_ops.aws.errors import EXPECTED_ERRORS, explain
from knowledge_ops.aws.published import read_published
from knowledge_ops.aws.secret import MISSING, PREVIOUS
from knowledge_ops.aws.session import HURRIED, Aws
from knowledge_ops.gateway.errors import ApiError
from policies.quotas import Quota

MIN_SECONDS_BETWEEN_READS = 0.5
MAX_STALE_READS = 6

Login = dict[str, Any]
"""The JSON in the login's secret."""


@dataclass(frozen=True)
class Project:
    tenant: Tenant
    id: str
    """The tenant id, folded."""
    limits: Limits
    may_use_database: bool
    ids_in_org: list[str]
    """Its own id and its siblings', which share the org's quota."""
    quota: Quota
    quota_json: str


@dataclass(frozen=True)
class SigningKey:
    secret: str = field(repr=False)
    ends: float = float("inf")


@dataclass(frozen=True)
class Snapshot:
    published: Published
    projects: dict[str, Project]
    """The active ones, by id."""
    signing_keys: list[SigningKey]
    """The current one, and during an overlap the one before."""
    login: Login = field(repr=False)


class Directory:
    def __init__(self, aws: Aws, env: Environment) -> None:
        self._aws = aws
        self._env = env
        self.current = self._read()
        self._last_read = 0.0
        self._next_read: asyncio.Task[None] | None = None
        self._reading = asyncio.Lock()

    async def refresh(self) -> None:
        """Wait for a read that begins after this call. Those who ask at about the same time share one."""
        self._next_read = self._next_read or asyncio.create_task(self._read_soon())
        await asyncio.shield(self._next_read)

    async def refresh_until(self, is_fresh: Callable[[], object]) -> None:
        """Just after a rotation, Secrets Manager can still give the value before it."""
        for _ in range(MAX_STALE_READS):
            await self.refresh()
            if is_fresh():
                return

    async def _read_soon(self) -> None:
        async with self._reading:
            await asyncio.sleep(self._last_read + MIN_SECONDS_BETWEEN_READS - time.monotonic())
            self._next_read = None
            self._last_read = time.monotonic()
            try:
                self.current = await asyncio.to_thread(self._read)
            except EXPECTED_ERRORS as error:
                raise ApiError("unavailable", cause=explain(error)) from None

    def _read(self) -> Snapshot:
        published = read_published(self._aws.s3(config=HURRIED), self._env)
        if not (published and published.has_gateway):
            raise OpsError("The deployed file is gone, or is of a version with no gateway. Deploy again.")
        env = published.environment
        login = self._secret(login_secret(KNOWLEDGE, GATEWAY_ROLE))["SecretString"]
        return Snapshot(published, _projects(env), self._signing_keys(env), json.loads(login))

    def _signing_keys(self, env: Environment) -> list[SigningKey]:
        current = self._secret(SIGNING_KEY.path)
        keys = [SigningKey(current["SecretString"])]
        overlap_ends: datetime = current["CreatedDate"] + timedelta(env.rotation.signing_overlap_days)
        if current["VersionId"].startswith(AFTER_LEAK) or overlap_ends.timestamp() < time.time():
            return keys
        if previous := none_on_error(MISSING, self._secret, SIGNING_KEY.path, VersionStage=PREVIOUS):
            keys.append(SigningKey(previous["SecretString"], overlap_ends.timestamp()))
        return keys

    def _secret(self, path: str, **version: str) -> Any:
        # Not through `Secret`, which describes a secret first. Servers may only get its value.
        client = self._aws.secretsmanager(config=HURRIED)
        return client.get_secret_value(SecretId=self._env.names.secret(path), **version)


def _projects(env: Environment) -> dict[str, Project]:
    projects = {}
    for org in env.active_orgs:
        tenants = {fold(tenant.id): tenant for tenant in env.tenants(org)}
        ids = sorted(tenants)
        limits = env.orgs[org].limits
        quota = Quota.from_limits(org, limits)
        quota_json = json.dumps(vars(quota))
        for tenant_id, tenant in tenants.items():
            projects[tenant_id] = Project(
                tenant, tenant_id, limits, env.may_use_database(org), ids, quota, quota_json
            )
    return projects
