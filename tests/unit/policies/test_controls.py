"""What each control denies, and how `ops` knows its own policies again."""

import pytest

from policies.controls import Control, recognise
from policies.documents import allow, deny, document
from policies.evaluator import Request, evaluate
from tests.support.files import environment

ORGS = {"acme": {"projects": ["wiki", "support"]}}
ENV = environment(orgs=ORGS)
REPLICATED = environment(orgs=ORGS, buckets={"default": {"replicate_to": "us-west-2"}})
NOON = "2026-01-01T12:00:00Z"
CONTROLS = [
    Control("pause"),
    Control("pause", "wiki"),
    Control("pause-writes"),
    Control("pause-writes", "wiki"),
    Control("revoked", None, NOON),
    Control("revoked", "wiki", NOON),
    Control("quarantine", "wiki", "wiki/page.md"),
    Control("quarantine", "wiki", "wiki/drafts/"),
    Control("quarantine", "wiki", "wiki/what?*${x}*"),
]


def denies(control, action="s3:GetObject", project="wiki", path="wiki/page.md", issued=NOON, bucket=None):
    """Whether the control stops a session that may otherwise do anything."""
    bucket = bucket or REPLICATED.names.bucket()
    request = Request(
        REPLICATED.names.org_role_arn("acme"),
        action,
        f"arn:aws:s3:::{bucket}/.hasna/knowledge/orgs/acme/projects/{project}/{path}",
        {"aws:PrincipalTag/project": project, "aws:TokenIssueTime": issued},
    )
    policies = {"access": document(allow("", "*", "*")), "control": control.policy(REPLICATED, "acme")}
    return not evaluate(request, policies).allowed


def test_a_projects_pause_spares_its_siblings():
    assert denies(Control("pause", "wiki"))
    assert denies(Control("pause", "wiki"), "secretsmanager:GetSecretValue")
    assert not denies(Control("pause", "wiki"), project="support")


def test_an_orgs_pause_stops_every_project():
    assert denies(Control("pause"), project="wiki")
    assert denies(Control("pause"), project="support")


def test_a_pause_of_writes_leaves_reads():
    control = Control("pause-writes", "wiki")
    assert denies(control, "s3:PutObject")
    assert denies(control, "s3:DeleteObject")
    assert not denies(control, "s3:GetObject")


def test_a_revocation_stops_only_the_projects_older_credentials():
    control = Control("revoked", "wiki", NOON)
    assert denies(control, issued="2026-01-01T11:59:59Z")
    assert not denies(control, issued=NOON)
    assert not denies(control, issued="2026-01-01T11:59:59Z", project="support")


@pytest.mark.parametrize(
    ("quarantined", "inside", "outside"),
    [
        ("wiki/page.md", "wiki/page.md", "wiki/page.md.bak"),
        ("wiki/drafts/", "wiki/drafts/a/b.md", "wiki/drafts.md"),
        ("wiki/a*", "wiki/a*", "wiki/ab"),
        ("wiki/a?", "wiki/a?", "wiki/ab"),
    ],
)
def test_a_quarantine_covers_exactly_its_path_in_the_bucket_and_the_replica(quarantined, inside, outside):
    control = Control("quarantine", "wiki", quarantined)
    assert denies(control, path=inside)
    assert denies(control, path=inside, bucket=REPLICATED.names.replica("default"))
    assert not denies(control, path=outside)
    assert not denies(control, path=inside, project="support")


def test_only_an_orgs_control_covers_the_org_and_every_project():
    asked = [None, "wiki", "support"]
    assert [Control("pause").covers(project) for project in asked] == [True, True, True]
    assert [Control("pause", "wiki").covers(project) for project in asked] == [False, True, False]


def test_the_names_that_deployed_roles_hold_do_not_change():
    assert Control("pause").name == "pause"
    assert Control("pause-writes", "wiki").name == "pause-writes.wiki"
    assert Control("revoked", None, "abc").name == "revoked..ba7816bf8f01cfea"
    assert Control("quarantine", "wiki", "abc").name == "quarantine.wiki.ba7816bf8f01cfea"


def test_no_control_overwrites_another():
    assert len({control.name for control in CONTROLS}) == len(CONTROLS)


@pytest.mark.parametrize("control", CONTROLS, ids=lambda control: control.name)
def test_a_control_is_recognised_from_its_name_and_policy(control):
    assert recognise(REPLICATED, "acme", control.name, control.policy(REPLICATED, "acme")) == control


@pytest.mark.parametrize("control", CONTROLS, ids=lambda control: control.name)
def test_a_changed_policy_or_name_is_not_recognised(control):
    policy = control.policy(ENV, "acme")
    [statement] = policy["Statement"]
    assert recognise(ENV, "acme", f"{control.name}.mine", policy) is None
    for changed in (
        document(statement | {"Effect": "Allow"}),
        document(statement | {"Action": "s3:GetObjectTagging"}),
        document(statement, allow("", "*", "*")),
    ):
        assert recognise(ENV, "acme", control.name, changed) is None


def test_a_quarantine_from_before_the_replica_is_still_recognised():
    control = Control("quarantine", "wiki", "wiki/drafts/")
    assert recognise(REPLICATED, "acme", control.name, control.policy(ENV, "acme")) == control


def test_a_policy_of_another_name_is_no_control():
    assert recognise(ENV, "acme", "access", document(deny("", "*", "*"))) is None
