"""What was checked when a plan was made is checked again when it runs."""

import pytest

from knowledge_ops.operations.incidents import connector
from knowledge_ops.operations.secrets import repair, values
from knowledge_ops.runtime import runner
from policies.secrets import is_disabled

CONNECTOR = "orgs/acme/connectors/notion"


def put(deployment, path, value):
    return values.put(deployment, path, lambda _: value)


def test_of_two_puts_of_new_encryption_material_the_slower_is_refused(deployment):
    path = "orgs/acme/encryption/main"
    slower = put(deployment, path, b"A")
    runner.run(deployment, put(deployment, path, b"B"), "put").require_done()
    assert "never overwritten" in runner.run(deployment, slower, "put").steps[0].remark
    assert deployment.secret(path).read() == "B"


def test_a_repair_leaves_disabled_what_was_disabled_after_its_plan(deployment):
    runner.run(deployment, put(deployment, CONNECTOR, b"token"), "put").require_done()
    deployment.secret(CONNECTOR).set_policy(None)
    plan = repair.repair(deployment)
    runner.run(deployment, connector.set_disabled(deployment, "acme/notion", disabled=True), "disable")
    runner.run(deployment, plan, "repair").require_done()
    assert plan.steps
    assert is_disabled(deployment.secret(CONNECTOR).policy())


@pytest.mark.parametrize(
    ("given", "stored"),
    [(b"\x01\x02\x7f\r", b"\x01\x02\x7f\r"), (b"\x00\n", b"\x00\n"), (b"tab\there\r\n", "tab\there")],
)
def test_only_text_loses_its_line_ending(deployment, given, stored):
    runner.run(deployment, put(deployment, "providers/key", given), "put").require_done()
    assert deployment.secret("providers/key").read() == stored
