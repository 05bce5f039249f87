import pytest

from blueprint.errors import OpsError
from knowledge_ops.operations.incidents import pause
from knowledge_ops.operations.incidents.scope import Scope
from knowledge_ops.runtime import runner


def test_a_deny_that_never_takes_effect_is_not_confirmed(deployment, monkeypatch):
    monkeypatch.setattr("knowledge_ops.operations.incidents.witness.POLL_SECONDS", 10)
    plan = pause.pause(deployment, Scope("acme", "wiki"), writes_only=False, leaked=False)
    report = runner.run(deployment, plan, "pause-project")

    deny, _, confirmation, _ = report.steps
    assert deny.outcome == "done"
    assert "after 60 s S3 still answers as before" in confirmation.remark
    assert deployment.clock.slept == 60
    with pytest.raises(OpsError):
        report.require_done()
