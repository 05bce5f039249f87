"""`ops db prune-versions`: delete a project's old note versions, to free its database quota."""

from collections.abc import Iterator
from datetime import datetime

from blueprint.errors import InputError
from blueprint.tenants import fold
from knowledge_ops.postgres.profiles.knowledge import notes
from knowledge_ops.postgres.profiles.knowledge.profile import PROFILE
from knowledge_ops.runtime.clock import iso_time
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.plan import Plan, Step, StepResult


def prune_versions(deployment: Deployment, project: str, cutoff: datetime) -> Plan:
    """Plan to delete the versions that were replaced or deleted before `cutoff`. It needs an admin."""
    tenant = deployment.env.tenant(project)
    deployment.require_byte_quotas()
    if cutoff > deployment.clock.now():
        raise InputError(f"--older-than is in the future ({iso_time(cutoff)}). Give an age such as 30d.")

    def delete_versions() -> Iterator[StepResult]:
        version_count = byte_count = 0
        with deployment.database.as_owner(PROFILE.name, PROFILE.owner) as connection:
            for batch_versions, batch_bytes in notes.prune_versions(connection, fold(tenant.id), cutoff):
                version_count += batch_versions
                byte_count += batch_bytes
        totals = {"version_count": version_count, "freed_bytes": byte_count}
        yield StepResult(
            f"{version_count} deleted, {byte_count:,} bytes freed", details=totals, output=totals
        )

    text = f"delete the note versions that were replaced or deleted before {iso_time(cutoff)}"
    return Plan(
        [[Step(project, text, delete_versions)]],
        tenant=project,
        details={"cutoff": iso_time(cutoff)},
        warning=f"`ops restore` cannot restore the notes of {tenant} to an earlier time after this.",
    )
