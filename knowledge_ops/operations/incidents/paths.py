"""A key or a folder inside one project."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from blueprint.environment import PhysicalBucket, Tenant
from blueprint.errors import InputError
from blueprint.names import ORGS_PREFIX
from knowledge_ops.aws import objects
from knowledge_ops.aws.objects import ObjectVersion
from knowledge_ops.runtime.deployment import Deployment


def covers(path: str, other: str) -> bool:
    """Whether `other` is this key, or lies in this folder."""
    is_folder = path.endswith("/") or not path
    return other.startswith(path) if is_folder else other == path


def relative_path(tenant: Tenant, text: str) -> str:
    """The path inside the project. It accepts the whole key or URI too, as a log would show it."""
    path = text.removeprefix(f"s3://{tenant.bucket.name}/").removeprefix(tenant.prefix).lstrip("/")
    if not text or path.startswith(("s3:", ORGS_PREFIX)):
        raise InputError(
            f"{text!r} is not inside {tenant}. Give a key such as wiki/page.md, or a folder such as wiki/."
        )
    return path


@dataclass(frozen=True)
class ProjectPath:
    deployment: Deployment
    tenant: Tenant
    path: str
    """A folder ends in a slash. Empty is the whole project."""

    def __str__(self) -> str:
        return self.path or "/"

    @classmethod
    def existing(cls, deployment: Deployment, project: str, text: str) -> Self:
        """The key that a user typed, or else the folder of that name. It raises if there is neither."""
        tenant = deployment.env.tenant(project)
        path = relative_path(tenant, text)
        for spelling in path, f"{path}/":
            found = cls(deployment, tenant, spelling)
            if next(found.history(tenant.bucket), None):
                return found
        raise InputError(
            f"{tenant} has nothing at {path!r}. "
            "Check the spelling: a path starts with its area, as in wiki/page.md."
        )

    def history(self, bucket: PhysicalBucket) -> Iterator[list[ObjectVersion]]:
        """For each key here, its versions and delete markers, newest first."""
        start = self.tenant.prefix + self.path
        for versions in objects.history(self.deployment.aws.s3(bucket.region), bucket.name, start):
            if not covers(start, versions[0].key):
                return
            yield versions

    def versions(self, bucket: PhysicalBucket) -> Iterator[ObjectVersion]:
        """Every version here that holds data."""
        for versions in self.history(bucket):
            yield from (version for version in versions if not version.is_delete_marker)
