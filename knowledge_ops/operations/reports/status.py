"""`ops status`: what is paused, disabled, quarantined, unfinished or overdue."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from knowledge_ops.aws import rds
from knowledge_ops.aws.errors import EXPECTED_ERRORS, explain
from knowledge_ops.aws.parallel import parallel_map
from knowledge_ops.aws.published import read_restore
from knowledge_ops.operations.incidents import reasons, standing
from knowledge_ops.operations.incidents.standing import Standing
from knowledge_ops.operations.reports import unsettled
from knowledge_ops.operations.secrets import inventory
from knowledge_ops.operations.service.health import health
from knowledge_ops.runtime.audit import notes
from knowledge_ops.runtime.audit.notes import Note
from knowledge_ops.runtime.clock import iso_time
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.org_role import controls_of, live_orgs
from policies.controls import Control
from policies.secrets import is_disabled
lazy from knowledge_ops.operations.api_keys import customers
lazy from knowledge_ops.operations.database import old_logins
lazy from knowledge_ops.operations.reports import quotas

UNDOING_ACTIONS = ("resume-project", "resume-org", "quarantine release", "connector enable")


@dataclass(frozen=True)
class StatusRow:
    state: str
    """`unknown` if this part of the environment could not be read."""
    subject: str
    since: str | None = None
    by: str | None = None
    why: str | None = None
    fix: str | None = None
    """For what is only half there."""

    @property
    def is_settled(self) -> bool:
        return self.state != "unknown" and not self.fix


def status(deployment: Deployment) -> list[StatusRow]:
    """No rows means that all is well. A part that cannot be read does not hide the others."""
    parts: dict[str, Callable[[Deployment], Iterable[StatusRow]]] = {"roles": tenants}
    for region in inventory.regions_of(deployment.env):
        name = "secrets" if region == deployment.env.region else f"secrets in {region}"
        parts[name] = partial(_secrets, region=region)
    if deployment.env.database:
        parts["database"] = _database
    if deployment.published.has_gateway:
        parts["customers' keys"] = _customers_keys
        if deployment.published.has_byte_quotas:
            parts["quotas"] = _list_quota_rows
    if deployment.env.service:
        parts["service"] = _service

    def read(name: str) -> list[StatusRow]:
        rows = []
        try:
            for row in parts[name](deployment):
                rows.append(row)
        except EXPECTED_ERRORS as error:
            rows.append(StatusRow("unknown", name, why=explain(error)))
        return rows

    return list(dict.fromkeys(row for rows in parallel_map(read, parts) for row in rows))


def _service(deployment: Deployment) -> Iterator[StatusRow]:
    for problem in health(deployment).problems:
        yield StatusRow("unhealthy", "service", why=problem.what, fix=problem.fix)


def _list_quota_rows(deployment: Deployment) -> Iterator[StatusRow]:
    for notice in quotas.list_quota_notices(deployment):
        yield StatusRow(notice.state, notice.org, why=notice.message)


def tenants(deployment: Deployment) -> Iterator[StatusRow]:
    """Pauses and quarantines, and tenants whose layers disagree."""
    orgs = live_orgs(deployment)
    controls = list(controls_of(deployment, orgs))
    standings = standing.read(deployment, controls)
    yield from parallel_map(
        partial(_pause_row, deployment, is_known=not standings.database_error), standings.all
    )
    yield from _quarantine_rows(deployment, controls)
    if standings.database_error:
        yield StatusRow("unknown", "database", why=standings.database_error)
    try:
        for found in unsettled.all_of(deployment, orgs, standings):
            state = "unknown" if found.id == "unreadable" else "unsettled"
            yield StatusRow(state, found.subject, why=found.message, fix=found.fix)
    except EXPECTED_ERRORS as error:
        yield StatusRow("unknown", "deploys", why=explain(error))


def quarantines(deployment: Deployment, project: str | None) -> list[StatusRow]:
    """Those of one project, or of all."""
    folder = f"{deployment.env.tenant(project)}/" if project else ""
    rows = _quarantine_rows(deployment, controls_of(deployment, live_orgs(deployment)))
    return [row for row in rows if f"{row.subject}/".startswith(folder)]


def _pause_row(deployment: Deployment, found: Standing, *, is_known: bool) -> StatusRow:
    state = "writes paused" if found.writes_only else "paused"
    if not is_known:
        state += " in IAM"
    elif found.gaps:
        state = "half paused"
    first_and_last = dict.fromkeys([found.pauses[0], found.pauses[-1]])
    fix = f"{found.gaps_in_words} {found.fix}" if found.gaps else None
    row = StatusRow(state, str(found.scope), fix=fix)
    return _with_who_and_why(row, lambda: reasons.notes_on(deployment, first_and_last))


def _quarantine_rows(deployment: Deployment, controls: Iterable[tuple[str, Control]]) -> list[StatusRow]:
    def row(found: tuple[str, Control]) -> StatusRow:
        org, control = found
        bare = StatusRow("quarantined", "/".join(filter(None, [org, control.project, control.detail])))
        return _with_who_and_why(bare, lambda: [notes.read(deployment, notes.subject_of(org, control))])

    rows = parallel_map(row, [(org, control) for org, control in controls if control.kind == "quarantine"])
    return sorted(rows, key=lambda one: one.subject)


def _with_who_and_why(row: StatusRow, read_notes: Callable[[], Iterable[Note | None]]) -> StatusRow:
    """The first note says who and when, and each adds its reason."""
    try:
        known = [note for note in read_notes() if note and note.action not in UNDOING_ACTIONS]
    except EXPECTED_ERRORS as error:
        return replace(row, why=f"unknown: {explain(error)}")
    if not known:
        return replace(row, why="no event was recorded")
    known.sort(key=lambda note: note.sequence)
    why = "; ".join(dict.fromkeys(note.reason for note in known if note.reason))
    return replace(row, since=known[0].time, by=known[0].role_and_session or None, why=why or None)


def _disabled_row(deployment: Deployment, entry: inventory.Entry) -> StatusRow:
    row = StatusRow("disabled", f"{entry.org}/{entry.short_name}")
    return _with_who_and_why(row, lambda: [notes.read(deployment, entry.path)])


def _secrets(deployment: Deployment, region: str) -> Iterator[StatusRow]:
    env = deployment.env
    entries = inventory.with_dates(inventory.in_use(env, inventory.list_entries(deployment, region=region)))
    connectors = [entry for entry in entries if entry.kind == "connectors"]
    policies = parallel_map(lambda entry: entry.secret.policy(), connectors)
    for entry, policy in zip(connectors, policies, strict=True):
        if is_disabled(policy):
            yield _disabled_row(deployment, entry)
    for entry in entries:
        if entry.changed and entry.is_overdue(env, deployment.clock.now()):
            yield StatusRow("overdue", entry.path, since=iso_time(entry.changed), why=entry.how_to_renew)
    for path in inventory.missing(env, entries, region):
        yield StatusRow("missing", path, why=inventory.how_to_make(path))


def _customers_keys(deployment: Deployment) -> Iterator[StatusRow]:
    for due in customers.due_keys(deployment):
        key = due.key
        state = "key ended" if key.has_ended(deployment.clock.now()) else "key expiring"
        how = "--due" if due.may_be_reissued else f"{key.tenant} --label {key.label}"
        why = (
            f"the key `{key.label}` ({key.row.kid}) has its end at {iso_time(key.ends)}: "
            f"to go on, run `ops onboard {how}` and send the customer the new file"
        )
        yield StatusRow(state, str(key.tenant), why=why)


def _database(deployment: Deployment) -> Iterator[StatusRow]:
    replaced = set(rds.other_instances(deployment.aws, deployment.env, "until"))
    if replaced and (restore := read_restore(deployment.aws.s3(), deployment.env).unfinished):
        replaced -= {restore.kept_name}  # It may be the only one that is whole.
    for name in sorted(replaced):
        why = "a restore replaced this instance. It costs money, and holds data that has since been erased"
        yield StatusRow("kept", name, why=f"{why}: delete it once you have what you need from it")

    for rotation in old_logins.unfinished_rotations(deployment):
        why = (
            f"the old login is open, with {rotation.connections} connection(s): "
            "restart its clients, then run `ops rotate-keys --finish`"
        )
        if rotation.is_the_services:
            why = "the old login is open: unless a rotation is running, `ops rotate-keys --due` finishes it"
        yield StatusRow("rotating", rotation.old_login, since=iso_time(rotation.since), why=why)
