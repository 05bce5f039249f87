"""`ops secrets put`, `get` and `list`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from blueprint import secrets
from blueprint.environment import Environment
from blueprint.errors import InputError, OpsError
from blueprint.secrets import SecretKind
from knowledge_ops.aws.secret import CURRENT, PREVIOUS, Value
from knowledge_ops.operations.secrets import inventory, legacy, store
from knowledge_ops.runtime.audit import trail
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.journal import Journal
from knowledge_ops.runtime.plan import LockCheck, Plan, Step, StepResult, no_lock

MAX_BYTES = 65536
CONTROL_CHARACTER = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
"""Any but a tab or a line ending marks a value as binary, even if it is valid UTF-8."""
NAME = r"[A-Za-z0-9][\w+=.@-]{0,127}"
NAME_AND_GENERATION = rf"{NAME}(/[1-9]\d*)?"


@dataclass(frozen=True)
class SecretRow:
    name: str
    kind: SecretKind
    changed: datetime | None
    note: str | None


def put(
    deployment: Deployment, name: str, ask_for_value: Callable[[str], bytes] | None, reason: str | None = None
) -> Plan:
    """`ask_for_value` is given the path, once that is known to be valid. None makes a random value."""
    path = deployment.env.names.secret_path(name) or name
    if not _users_may_put(path):
        raise InputError(
            f"{name!r} is not a secret that you can put. Write providers/NAME, or orgs/ORG/KIND/NAME "
            "where KIND is connectors, providers, webhooks or encryption. "
            "`ops rotate-keys` changes the others."
        )
    org = secrets.org_of(path)
    if org:
        deployment.env.require_active(org)
    secret = deployment.secret(path)
    has_value = bool(secret.current_version_id())
    value = _as_meant(ask_for_value(path)) if ask_for_value else store.generate()
    if secrets.ENCRYPTION.matches(path):
        store.require_not_overwriting(deployment, path, value)
    # A retry must not write twice: that would push out the value that the other side still uses.
    journal = Journal(deployment, f"ops secrets put {path} --generate", reason, org)

    def write() -> StepResult | None:
        current = secret.current_version_id()
        if current and (secret.read() == value if ask_for_value else current == journal.run_id):
            return StepResult("it has this value already")
        store.put(deployment, path, value, journal.run_id)
        return None

    @contextmanager
    def with_journal() -> Iterator[LockCheck]:
        with journal.opened():
            yield lambda: None

    step = Step(path, "write a new value" if has_value else "create the secret", write)
    return Plan(
        [[step, *legacy.steps_to_pass_on(deployment, path)]],
        tenant=org,
        details={"secret": path},
        lock=no_lock if ask_for_value else with_journal,
    )


def _users_may_put(path: str) -> bool:
    spec = secrets.spec_of(path)
    if spec.kind not in secrets.PUT_BY_USERS:
        return False
    folder = spec.path_of("", secrets.org_of(path) or "")
    pattern = NAME_AND_GENERATION if spec.kind == "encryption" else NAME
    return bool(re.fullmatch(pattern, path.removeprefix(folder), re.ASCII))


def _as_meant(given: bytes) -> Value:
    """Text without the line ending that `echo` and editors add. Anything else stays as it is."""
    if len(given) > MAX_BYTES:
        raise InputError("The value is over Secrets Manager's 64 KB. Store a key to it instead.")
    if not given.strip():
        raise InputError("The value is empty. Pipe one in, type it at the prompt, or pass --generate.")
    try:
        text = given.decode("utf-8-sig")
    except UnicodeDecodeError:
        return given
    if re.search(CONTROL_CHARACTER, text):
        return given
    line = text.rstrip("\r\n")
    has_several_lines = "\n" in line  # such as a PEM file
    return text if has_several_lines else line


def get(deployment: Deployment, name: str, reason: str | None, *, previous: bool) -> tuple[str, Value]:
    """The secret's full name and its value. The value is returned only once the read is in the trail."""
    canonical = deployment.env.aliases.secret(name)
    if canonical:
        deployment.progress.say(f"{name} is now called {canonical}.")
    full_name = canonical or _full_name(deployment.env, name)
    value = deployment.secret_named(full_name).read(PREVIOUS if previous else CURRENT)
    if value is None:
        what = "previous value" if previous else "value"
        raise OpsError(f"{full_name} has no {what}. `ops secrets list` shows what exists.")
    org = deployment.org_of_secret(full_name)
    event = trail.new_event(deployment, "secrets get", org, reason, "done", {"secret": full_name})
    trail.append(deployment, event)
    return full_name, value


def _full_name(env: Environment, name: str) -> str:
    is_full = name in env.aliases.secrets.values() or env.names.secret_path(name) is not None
    return name if is_full else env.names.secret(name)


def list_secrets(deployment: Deployment, org: str | None) -> list[SecretRow]:
    """Those that are scheduled for deletion come last."""
    env = deployment.env
    entries = inventory.list_entries(deployment, org, with_deleted=True)
    live = inventory.with_dates([entry for entry in entries if not entry.is_deleted])
    now = deployment.clock.now()
    overdue = {entry.path for entry in inventory.in_use(env, live) if entry.is_overdue(env, now)}
    rows = [
        SecretRow(one.path, one.kind, one.changed, "overdue" if one.path in overdue else None) for one in live
    ]
    rows += [
        SecretRow(one.path, one.kind, None, "scheduled for deletion") for one in entries if one.is_deleted
    ]
    return rows
