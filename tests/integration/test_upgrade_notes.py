"""Notes stored by 648c71c open whole after an upgrade, and its gateway works on the new schema."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from knowledge_ops.sandbox.gateway import running
from tests.support.estate import ROOT, Estate
from tests.support.gateway import Customer, add_package_item, execute_as_tenant, path_of

pytestmark = pytest.mark.full

RELEASE = "648c71c"
CONFIG = """
namespace: example
account_id: "123456789012"
region: us-east-1
authority_id: example-knowledge-live
principals:
  admins: [arn:aws:iam::123456789012:role/platform-admin]
  servers: [arn:aws:iam::123456789012:role/knowledge-server]
  operators: ["sso:OnCall"]
  auditors: [arn:aws:iam::123456789012:role/auditor]
orgs:
  acme: {projects: [wiki]}
  large: {projects: [wiki]}
database:
  subnet_ids: [subnet-0a1b2c3d, subnet-4e5f6a7b]
  security_group_ids: [sg-0a1b2c3d]
  schemas:
    knowledge: {migrations: knowledge-migrations.json}
"""
# 2.1 GB, which PostgreSQL compresses to a hundredth.
ADD_LARGE_HISTORY = """
    INSERT INTO knowledge_ops.note_versions
        (tenant_id, id, version, created_at, valid_from, valid_to, document)
    SELECT 'large.wiki', 'filler', number, '', now(), now(), repeat('x', 2100000)
    FROM generate_series(1, 1000) number
"""
IDEMPOTENT_POST = (
    "POST",
    "/v1/notes",
    {"title": "Once", "metadata": {"b": 1, "a": 2}},
    {"Idempotency-Key": "k"},
)


def use_release(source):
    """Return a context in which subprocesses import the release's packages in place of today's."""
    return patch.dict(os.environ, {"PYTHONPATH": str(source)})


def deploy_release(estate, source):
    source.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    estate.create(CONFIG)
    with use_release(source):
        command = [sys.executable, "-P", "-m", "ops_cli", "sandbox", "up", f"--env={estate.name}"]
        subprocess.run(command, cwd=estate.project, check=True, capture_output=True)


def read_everything(customer):
    notes = customer.listed("includeArchived=true")["items"]
    return [(note, customer.get(note["id"], "/versions")["items"]) for note in notes]


def store_notes(estate, customer):
    """Return a time at which the note `deleted` existed."""
    for note_id in "meeting-notes-2027", "deleted", "recreated", customer.add()["id"]:
        for content in "one", "two", "three":
            customer.add(note_id, content=content, tags=["é"], metadata={"n": 1.5})
    customer.edit("meeting-notes-2027", archived=True)
    add_package_item(estate, "acme.wiki", content="x" * 10_000)
    as_of = datetime.now(UTC).isoformat()
    customer.delete("deleted")
    customer.delete("recreated")
    assert customer.add("recreated")["version"] == 1
    return as_of


def test_released_notes_open_whole_and_an_org_over_the_default_limit_keeps_writing(tmp_path):
    estate, source = Estate(tmp_path / "project", "live"), tmp_path / "release"
    try:
        deploy_release(estate, source)
        for kind in "admins", "operators":
            estate.environ(kind)  # It is cached, and must not get the release's PYTHONPATH.
        with use_release(source), running(estate.sandbox, estate.env, tmp_path / "log") as gateway:
            customer, large = (Customer.issued(estate, gateway, f"{org}/wiki") for org in ("acme", "large"))
            as_of = store_notes(estate, customer)
            first_response = customer.request(*IDEMPOTENT_POST).data
            stored = read_everything(customer)
            large.add()
        execute_as_tenant(estate, "large.wiki", ADD_LARGE_HISTORY)
        assert estate.ops("usage", "--json").json[0]["database_bytes"] is None
        assert estate.ops("status", "--json").json == []
        estate.change("db", "prune-versions", "acme/wiki", "--older-than=1d", by="admins", status=2)

        estate.change("deploy", by="admins")
        assert estate.ops("verify", "--json", by="auditors").json == []
        assert 10_000 < estate.ops("usage", "--json").json[0]["database_bytes"]["wiki"] < 30_000
        with use_release(source), running(estate.sandbox, estate.env, tmp_path / "log") as gateway:
            assert_release_works(customer.with_gateway(gateway), stored)
        with running(estate.sandbox, estate.env, tmp_path / "log") as gateway:
            assert_notes_whole(estate, customer.with_gateway(gateway), stored, as_of, first_response)
            assert large.with_gateway(gateway).add()
        assert [(row["state"], row["subject"]) for row in estate.ops("status", "--json").json] == [
            ("quota not set", "large")
        ]

        estate.edit(lambda config: config["orgs"]["large"].update(limits={"database_gb": 2}))
        estate.change("deploy", by="admins")
        assert [row["state"] for row in estate.ops("status", "--json").json] == ["over quota"]
        with running(estate.sandbox, estate.env, tmp_path / "log") as gateway:
            assert large.with_gateway(gateway).outcome("POST", json={"title": "a"}) == "403 quota_exceeded"
    finally:
        estate.sandbox.down()


def assert_release_works(customer, stored):
    assert read_everything(customer) == stored
    customer.call("POST", "/v1/notes", {"id": "rollout", "title": "One"}, 201, {"Idempotency-Key": "rollout"})
    customer.edit("rollout", title="Two")
    assert customer.listed("includeArchived=true")["total"] == len(stored) + 1
    assert customer.ids("search=Two") == ["rollout"]
    customer.delete("rollout")


def assert_notes_whole(estate, customer, stored, as_of, first_response):
    assert read_everything(customer) == stored
    assert customer.request(*IDEMPOTENT_POST).data == first_response
    assert customer.outcome("POST", json={"title": "Other"}, headers={"Idempotency-Key": "k"}).startswith(
        "422"
    )
    for note, _ in stored:
        if note["id"].startswith("k_"):
            assert customer.get(note["short_id"]) == note
    assert customer.outcome("GET", path_of("meeting-note")) == "404 not_found"
    assert customer.edit("recreated", content="four")["version"] == 4
    estate.change("restore", "acme/wiki", "notes/deleted", f"--as-of={as_of}")
    assert customer.get("deleted")["version"] == 4
    assert [version["content"] for version in customer.get("deleted", "/versions")["items"]] == [
        "three",
        "two",
        "one",
    ]
