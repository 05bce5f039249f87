"""The library on its own: no checkout, no terminal."""

import pytest

from blueprint.environment import Location
from blueprint.errors import InputError, OpsError
from knowledge_ops.operations.reports.status import status
from knowledge_ops.operations.secrets import values
from knowledge_ops.runtime import runner
from knowledge_ops.runtime.deployment import Deployment
from tests.support.files import environment
from tests.support.mock_account import publish

WHERE = {"name": "prod", "namespace": "example", "account_id": "123456789012", "region": "us-east-1"}


def test_it_works_from_a_location_alone_and_prints_nothing(aws, tmp_path, monkeypatch, capfd):
    publish(environment(orgs={"acme": {}}))
    monkeypatch.chdir(tmp_path)

    deployment = Deployment.open(Location(**WHERE))
    plan = values.put(deployment, "providers/search", lambda _: b"token\n")
    runner.run(deployment, plan, "secrets put").require_done()

    assert list(deployment.env.orgs) == ["acme"]
    assert values.get(deployment, "providers/search", None, previous=False)[1] == "token"
    assert {row.subject for row in status(deployment)} == {"env", "aws", "s3"}
    assert capfd.readouterr() == ("", "")


def test_another_account_is_refused_even_with_a_fallback(aws):
    with pytest.raises(InputError, match="belong to account 123456789012"):
        Deployment.open(Location(**WHERE | {"account_id": "000000000001"}), fallback=lambda _: environment())


def test_only_a_fallback_opens_what_cannot_be_read(aws):
    with pytest.raises(OpsError, match="prod is not deployed"):
        Deployment.open(Location(**WHERE))
    local = environment(orgs={"acme": {}})
    assert Deployment.open(Location(**WHERE), fallback=lambda _: local).env == local
