"""`ops usage`: objects and bytes from listings, and database usage from the gateway's counts."""

import re
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import partial

from blueprint.hosted import KNOWLEDGE
from blueprint.names import org_prefix
from blueprint.tenants import fold
from knowledge_ops.aws import objects, uploads
from knowledge_ops.aws.errors import EXPECTED_ERRORS, explain
from knowledge_ops.aws.parallel import parallel_map
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.usage_access import UsageAccess
from policies.quotas import Quota
lazy from knowledge_ops.postgres.profiles.knowledge import notes, quotas

PROJECT_AND_AREA = re.compile(r"projects/([^/]+)/([^/]+)/")


@dataclass
class AreaUsage:
    org: str
    project: str
    """Empty, as the area is, for objects that lie outside any project's areas."""
    area: str
    objects: int = 0
    bytes: int = 0
    old_versions: int = 0
    old_bytes: int = 0
    upload_bytes: int = 0
    """The parts of incomplete multipart uploads."""

    @property
    def total_bytes(self) -> int:
        return self.bytes + self.old_bytes + self.upload_bytes


@dataclass(frozen=True)
class DayUsage:
    """What the gateway served one project on one day, in UTC. Bytes are those of bodies."""

    org: str
    project: str
    day: date
    requests: int
    bytes_in: int
    bytes_out: int


@dataclass(frozen=True)
class GatewayCounts:
    notes: dict[str, int]
    """By project."""
    days: list[DayUsage]


@dataclass
class OrgUsage:
    org: str
    projects: int
    project_limit: int | None
    total_bytes: int
    """In S3."""
    byte_limit: int | None
    """For S3 and database bytes together."""
    over: list[str]
    """The limits that it has passed: `projects`, `storage`, `notes`, `database`."""
    areas: list[AreaUsage]
    notes: dict[str, int] | None = None
    """By project. None with no gateway's database, or if that could not be read."""
    note_limit: int | None = None
    days: list[DayUsage] = field(default_factory=list)
    database_bytes: dict[str, int] | None = None
    """By active project. None if the database does not count bytes, or could not be read."""
    database_byte_limit: int | None = None
    """None while the org is exempt from the default limit."""


@dataclass(frozen=True)
class Usage:
    orgs: list[OrgUsage]
    database_error: str | None = None


def usage(deployment: Deployment, only_org: str | None, days: int = 30) -> Usage:
    """Of one org or of all. Replicas are not counted. Traffic is that of the last `days`, today included."""
    names = [only_org] if only_org else list(deployment.env.orgs)
    access = UsageAccess(deployment.aws, deployment.env.names)
    measured = parallel_map(partial(_org_usage, deployment, access), names)
    orgs = list(deployment.progress.track(measured, "usage", len(names)))
    if deployment.published.has_gateway:
        try:
            _add_gateways_counts(deployment, orgs, deployment.clock.now().date() - timedelta(days - 1))
            if deployment.published.has_byte_quotas:
                _add_database_bytes(deployment, orgs)
        except EXPECTED_ERRORS as error:
            return Usage(orgs, explain(error))
    return Usage(orgs)


def _org_usage(deployment: Deployment, access: UsageAccess, org: str) -> OrgUsage:
    settings = deployment.env.org(org)
    limits = settings.limits
    areas = _areas(deployment, access, org)
    total_bytes = sum(area.total_bytes for area in areas)
    byte_limit = Quota.from_limits(org, limits).storage_bytes
    over = []
    if limits.projects is not None and len(settings.projects) > limits.projects:
        over.append("projects")
    if byte_limit is not None and total_bytes > byte_limit:
        over.append("storage")
    return OrgUsage(org, len(settings.projects), limits.projects, total_bytes, byte_limit, over, areas)


def _add_gateways_counts(deployment: Deployment, orgs: list[OrgUsage], since: date) -> None:
    counts = gateway_counts(deployment, [org.org for org in orgs], since)
    for org in orgs:
        settings = deployment.env.orgs[org.org]
        org.notes = counts[org.org].notes
        org.days = counts[org.org].days
        org.note_limit = settings.limits.notes
        if sum(org.notes.get(project, 0) for project in settings.projects) > org.note_limit:
            org.over.append("notes")


def _add_database_bytes(deployment: Deployment, orgs: list[OrgUsage]) -> None:
    env = deployment.env
    with deployment.database.as_role(KNOWLEDGE, "auditor") as connection:
        database_bytes, org_rows = quotas.read_usage(connection)
    usages = {usage.quota.org: usage for usage in quotas.build_usages(env, database_bytes, org_rows)}
    for org in orgs:
        org.database_bytes = {
            tenant.project: database_bytes.get(fold(tenant.id), 0) for tenant in env.tenants(org.org)
        }
        if org.org in usages:
            for limit in replace(usages[org.org], s3_bytes=org.total_bytes).list_limits():
                if limit.name == "database":
                    org.database_byte_limit = limit.limit_bytes
                if limit.used_bytes > limit.limit_bytes and limit.name not in org.over:
                    org.over.append(limit.name)


def gateway_counts(deployment: Deployment, orgs: list[str], since: date) -> dict[str, GatewayCounts]:
    """By org. Projects that have left are in the register, and keep their notes until they are erased."""
    with deployment.database.as_role(KNOWLEDGE, "auditor") as connection:
        note_counts = notes.counts(connection)
        traffic = notes.traffic_since(connection, since)
    owners = {fold(one.id): one for org in orgs for one in deployment.register.tenants_of(org) if one.id}
    found = {org: GatewayCounts({}, []) for org in orgs}
    for tenant_id, owner in owners.items():
        if note_counts.get(tenant_id):
            found[owner.org].notes[owner.project] = note_counts[tenant_id]
    for row in traffic:
        if row.tenant_id in owners:
            owner = owners[row.tenant_id]
            day = DayUsage(owner.org, owner.project, row.day, row.requests, row.bytes_in, row.bytes_out)
            found[owner.org].days.append(day)
    return found


def _areas(deployment: Deployment, access: UsageAccess, org: str) -> list[AreaUsage]:
    prefix = org_prefix(org)
    bucket = deployment.env.bucket_of(org)
    areas: dict[tuple[str, str], AreaUsage] = {}

    def get_area(key: str) -> AreaUsage:
        match = PROJECT_AND_AREA.match(key, len(prefix))
        project_and_area = (match[1], match[2]) if match else ("", "")
        if project_and_area not in areas:
            areas[project_and_area] = AreaUsage(org, *project_and_area)
        return areas[project_and_area]

    for version in objects.versions(deployment.s3_of(org), bucket.name, prefix):
        area = get_area(version.key)
        if version.is_latest:
            area.objects += 1
            area.bytes += version.size
        else:
            area.old_versions += 1
            area.old_bytes += version.size
    if deployment.published.has_byte_quotas:
        for key, size in uploads.list_upload_sizes(access.get_client(bucket.region), bucket.name, prefix):
            get_area(key).upload_bytes += size
    return [area for _, area in sorted(areas.items())]
