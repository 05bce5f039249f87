"""Encryption material is never overwritten, as data may need it. Each generation is its own secret."""

from functools import partial

from blueprint.secrets import generation_of
from knowledge_ops.operations.rotation.context import RotationContext
from knowledge_ops.operations.secrets import store
from knowledge_ops.operations.secrets.inventory import Entry
from knowledge_ops.runtime.plan import Plan, Step, StepResult


def plan(context: RotationContext) -> Plan:
    # A killed run may have left a generation with no value.
    empty = [entry for entry in context.entries if entry.kind == "encryption" and not entry.changed]
    lanes = []
    for newest in context.secrets_to_rotate("encryption") + empty:
        first_path, generation = generation_of(newest.path)
        path = f"{first_path}/{generation + 1}" if newest.changed else newest.path
        lanes.append([Step(str(newest.org), f"encryption: add {path}", partial(_add, context, newest, path))])
    return Plan(lanes)


def _add(context: RotationContext, newest: Entry, path: str) -> StepResult | None:
    # Listings lag, so the new generation may exist although the plan did not see it.
    if newest.version_id == context.run_id or context.deployment.secret(path).current_version_id():
        return StepResult("an earlier run has just added a generation")
    store.put(context.deployment, path, store.generate(), context.run_id)
    return None
