"""What counts as a retry of an unfinished run, and what as a new request."""

from contextlib import suppress

import pytest

from blueprint.errors import OpsError
from knowledge_ops.operations.secrets import values
from knowledge_ops.runtime import runner
from knowledge_ops.runtime.audit import trail
from knowledge_ops.runtime.journal import Journal
from tests.support.patches import killed_after

HOOK = "providers/hook"


def run(deployment, reason="routine", *, fails=False, **options):
    journal = Journal(deployment, "ops rotate-keys", reason, "acme", **options)
    with suppress(OpsError), journal.opened():
        if fails:
            raise OpsError
    return journal.run_id


def test_only_the_same_request_carries_on_and_only_once(deployment):
    unfinished = run(deployment, fails=True)
    assert run(deployment) == unfinished
    assert "run the command once more" in deployment.progress.messages[-1]
    assert run(deployment) != unfinished


def test_another_reason_a_leak_or_a_day_makes_it_a_new_request(deployment):
    assert run(deployment, fails=True) != run(deployment, "INC-42")
    assert run(deployment, fails=True, is_leak=True) != run(deployment, is_leak=True)
    unfinished = run(deployment, fails=True)
    deployment.clock.sleep(25 * 3600)
    assert run(deployment) != unfinished


@pytest.mark.parametrize(
    ("action", "tenant", "is_retry"),
    [
        ("pause-project", "acme/wiki", False),
        ("pause-org", None, False),
        ("pause-org", "acme2", True),
        ("restore", "acme/wiki", True),
    ],
)
def test_so_does_an_incident_of_its_org_since(deployment, action, tenant, is_retry):
    unfinished = run(deployment, fails=True)
    trail.append(deployment, trail.new_event(deployment, action, tenant, None, "started", {}))
    assert (run(deployment) == unfinished) == is_retry


@pytest.mark.parametrize("ask", [None, lambda _: b"new"], ids=["generated", "given"])
def test_a_retried_put_leaves_the_previous_value_readable(deployment, ask):
    def put(ask):
        runner.run(deployment, values.put(deployment, HOOK, ask), "secrets put").require_done()

    put(lambda _: b"old")
    with killed_after(1), pytest.raises(SystemExit):
        put(ask)
    put(ask)
    assert deployment.secret(HOOK).read("AWSPREVIOUS") == "old"
