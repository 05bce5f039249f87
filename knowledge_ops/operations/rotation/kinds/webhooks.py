"""A new generated value for each webhook secret. The one before stays readable as AWSPREVIOUS."""

from functools import partial

from knowledge_ops.operations.rotation.context import RotationContext
from knowledge_ops.operations.secrets import legacy, store
from knowledge_ops.runtime.plan import Plan, Step, StepResult


def plan(context: RotationContext) -> Plan:
    lanes = []
    due = context.secrets_to_rotate("webhooks")
    for entry in context.entries:
        if entry.kind == "webhooks" and entry.changed and entry not in due:
            lanes += [
                [step]
                for step in legacy.steps_to_pass_on(context.deployment, entry.path, only_if_behind=True)
            ]
    for entry in due:
        text = f"webhooks: new value for {entry.path}"
        write = Step(str(entry.org), text, partial(_write_new_value, context, entry.path))
        lanes.append([write, *legacy.steps_to_pass_on(context.deployment, entry.path)])
    return Plan(lanes)


def _write_new_value(context: RotationContext, path: str) -> StepResult | None:
    # A second write would push out the value that the other side still uses.
    if context.has_written(path):
        return StepResult("written by the unfinished run")
    store.put(context.deployment, path, store.generate(), context.run_id)
    return None
