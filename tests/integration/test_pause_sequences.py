"""Random sequences of pauses, resumes, issues, revocations and rotations, against a model."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.controls import lift_controls
from tests.support.orgs import WITH_SERVICE_ACCOUNT

WHOLE_ORG = None
PROJECTS = st.sampled_from(["wiki", "wiki2"])
SCOPES = st.sampled_from([WHOLE_ORG, "wiki", "wiki2"])


def covers(scope, project):
    return scope in (WHOLE_ORG, project)


class Incidents(RuleBasedStateMachine):
    def __init__(self, estate, org):
        super().__init__()
        self.estate = estate
        self.org = org
        self.pauses = set()
        self.project_by_kid = {}
        self.revoked_kids = set()
        self.sessions = []
        self.dead_sessions = []

    def is_paused(self, project):
        return any(covers(scope, project) and kind == "full" for scope, kind in self.pauses)

    def are_writes_paused(self, project):
        return any(covers(scope, project) for scope, _ in self.pauses)

    def run_on(self, scope, verb, options):
        if scope is WHOLE_ORG:
            self.estate.change(f"{verb}-org", self.org, *options)
        else:
            self.estate.change(f"{verb}-project", f"{self.org}/{scope}", *options)

    @rule(scope=SCOPES, options=st.sampled_from([(), ("--writes-only",), ("--leaked",)]))
    def pause(self, scope, options):
        self.run_on(scope, "pause", options)
        self.pauses.add((scope, "writes" if "--writes-only" in options else "full"))
        if "--leaked" in options:
            self.revoked_kids |= {
                kid for kid, project in self.project_by_kid.items() if covers(scope, project)
            }

    @rule(scope=SCOPES, options=st.sampled_from([(), ("--keep-credentials",)]))
    def resume(self, scope, options):
        self.run_on(scope, "resume", options)
        lifted = self.pauses & {(scope, "writes"), (scope, "full")}
        if lifted and "--keep-credentials" not in options:
            self.dead_sessions += [session for session in self.sessions if covers(scope, session.project)]
        self.pauses -= lifted

    @rule(project=PROJECTS)
    def issue(self, project):
        name = f"{self.org}/{project}"
        if self.are_writes_paused(project):
            self.estate.change("api-key", "issue", name, status=1)
        else:
            kid = self.estate.change("api-key", "issue", name).json["kid"]
            self.project_by_kid[kid] = project
        self.sessions.append(self.estate.tenant(name))

    @precondition(lambda self: self.project_by_kid)
    @rule(index=st.integers(0, 9))
    def revoke(self, index):
        kids = list(self.project_by_kid)
        kid = kids[index % len(kids)]
        self.estate.change("api-key", "revoke", kid)
        self.revoked_kids.add(kid)

    @rule()
    def rotate(self):
        self.estate.change("rotate-keys", "--only", "api-keys", "--org", self.org)

    @invariant()
    def access_is_exactly_as_the_model_says(self):
        for kid, project in self.project_by_kid.items():
            should_work = kid not in self.revoked_kids and not self.is_paused(project)
            assert self.estate.accepts(kid) == should_work
        for session in self.sessions:
            should_work = session not in self.dead_sessions and not self.is_paused(session.project)
            assert session.works() == should_work
            assert self.estate.can_write(session.id) != self.are_writes_paused(session.project)

    def teardown(self):
        lift_controls(self.estate, [self.org])


@pytest.mark.own_org(projects={"wiki": WITH_SERVICE_ACCOUNT, "wiki2": {}})
@pytest.mark.parametrize("examples", [2, pytest.param(20, marks=pytest.mark.full)])
def test_no_sequence_of_commands_opens_what_should_be_closed(estate, org, examples):
    limits = settings(
        max_examples=examples, stateful_step_count=15, deadline=None, derandomize=True, database=None
    )
    run_state_machine_as_test(lambda: Incidents(estate, org), settings=limits)
    assert estate.ops("audit", "verify", "--json").json["problems"] == []
