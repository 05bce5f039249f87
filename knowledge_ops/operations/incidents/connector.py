"""`ops connector disable` and `enable`: making a connector's secret unreadable to its org, and keeping it."""

from blueprint.base import nearest
from blueprint.errors import InputError
from blueprint.secrets import CONNECTORS
from knowledge_ops.operations.secrets import inventory, store
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.plan import Plan, Step
from policies.secrets import secret_policy

STILL_HELD = "A process that has read the secret still holds it. If it leaked, revoke it at its provider."


def set_disabled(deployment: Deployment, name: str, *, disabled: bool) -> Plan:
    """`name` is ORG/NAME."""
    org, slash, connector = name.partition("/")
    if not slash:
        raise InputError(f"{name!r} names no connector: write ORG/NAME.")
    path = CONNECTORS.path_of(connector, org)
    secret = deployment.secret(path)
    if not secret.describe():
        entries = inventory.list_entries(deployment, org)
        known = [entry.short_name for entry in entries if entry.kind == "connectors"]
        raise InputError(f"{org} has no connector {connector!r}. {nearest(connector, known)}")

    def switch() -> None:
        with store.lock(deployment, path):
            secret.set_policy(secret_policy(deployment.env, path, disabled=disabled))

    text = "deny the org and the servers its secret" if disabled else "let the org read its secret again"
    return Plan(
        [[Step(name, text, switch)]],
        tenant=org,
        details={"connector": connector},
        advice=[STILL_HELD] if disabled else [],
        note_subjects=[path] if disabled else [],
        undone_subjects=[] if disabled else [path],
    )
