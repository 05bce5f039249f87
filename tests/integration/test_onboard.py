"""`ops onboard`, and keeping customers in keys."""

import json
import stat
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from blueprint.errors import OpsError
from knowledge_ops.operations.onboard import reissue
from knowledge_ops.runtime import runner
from tests.support.gateway import Customer
from tests.support.library import as_kind, open_deployment
from tests.support.patches import KILLED, days_later, impatient, killed_after
from tests.support.trail import trail_cut_to

URL = "--api-url=https://knowledge.example.com"


def onboard(estate, gateway, *arguments, **options):
    return estate.change("onboard", *arguments, f"--api-url={gateway.url}/v1/", **options).json


def key_rows(estate, org):
    rows = estate.ops("status", "--json", by="auditors", status=None).json
    return [
        (row["state"], row["why"])
        for row in rows
        if row["subject"] == f"{org}/wiki" and "key" in row["state"]
    ]


def test_the_bundle_alone_is_enough_and_names_nothing_of_ours(estate, gateway, tenant, tmp_path):
    result = estate.ops("onboard", tenant.name, "--yes", f"--api-url={gateway.url}")
    [file] = (estate.project / "bundles").glob(f"{tenant.id}.*")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.with_name(".gitignore").read_text() == "*\n"
    for ours in " ops ", "`ops", "credential_process", ":role/", "profile", str(estate.project):
        assert ours not in file.read_text()

    # A stand-in for the CLI, which prints what it is given.
    (tmp_path / "knowledge").write_text("#!/bin/sh\nenv\n")
    (tmp_path / "knowledge").chmod(0o700)
    own = {"PATH": f"{tmp_path}:/usr/bin:/bin", "AWS_ACCESS_KEY_ID": "the customer's own"}

    def variables(line):
        said = subprocess.check_output(["sh", "-euc", f". {file}; {line}"], env=own, text=True)
        return dict(line.split("=", 1) for line in said.splitlines())

    for_notes = variables("knowledge list")
    token = for_notes["HASNA_KNOWLEDGE_API_KEY"]
    assert Customer(for_notes["HASNA_KNOWLEDGE_API_URL"], token).add()
    assert {name for name in for_notes if name.startswith("AWS_")} == {"AWS_ACCESS_KEY_ID"}
    for_pages = variables('export STORAGE="$knowledge_storage"; knowledge_pages wiki init')
    assert for_pages.keys().isdisjoint({"AWS_ACCESS_KEY_ID", "HASNA_KNOWLEDGE_STORAGE_MODE"})
    assert Customer(for_pages["AWS_CONTAINER_CREDENTIALS_FULL_URI"], token).outcome("GET", "") == 200
    prefix = json.loads(for_pages["STORAGE"])["s3"]["prefix"]
    assert ".hasna" not in prefix
    assert (
        f"{for_pages['AWS_ENDPOINT_URL_S3']}/{prefix}/"
        == f"https://s3.us-east-1.amazonaws.com/{tenant.prefix}"
    )
    assert token not in result.text + json.dumps(estate.events(f"--tenant={tenant.name}"))


def test_json_has_it_all_and_writes_no_file(estate, gateway, tenant):
    made = onboard(estate, gateway, tenant.name, "--label=ci", "--scope=knowledge:read")
    assert (made["api_url"], made["tenant_id"]) == (gateway.url, tenant.id)
    registry = Customer(made["api_url"], made["token"]).call("GET", "/v1/registry")
    assert (registry["storage"], registry["authority_id"]) == (made["storage"], made["authority_id"])
    assert made["environment"]["AWS_CONTAINER_AUTHORIZATION_TOKEN"] == made["token"]
    [row] = estate.ops("api-key", "list", tenant.name, "--json").json
    assert (row["kid"], row["issuer"], row["scopes"]) == (made["kid"], "customer:ci/90d", ["knowledge:read"])
    assert not list(estate.project.glob(f"bundles/{tenant.id}.*"))


def test_bad_input_issues_no_key(estate, tenant):
    refusals = {
        "--api-url": ["--api-url=http://knowledge.example.com"],
        "https://": ["--api-url=https://a.example/$(id)"],
        "cannot be a label": [URL, "--label=a\nb"],
        "exists": [URL, f"--output={estate.file}"],
        "Cannot write": [URL, "--output=no/such/folder"],
        "There is no folder": [URL, "--output=typo/"],
        "reads before it writes": [URL, "--scope=knowledge:write"],
        "or --due": [URL, "--due"],
    }
    for said, options in refusals.items():
        assert said in estate.change("onboard", tenant.name, *options, status=2).err
    assert estate.ops("api-key", "list", tenant.name, "--json").json == []


def age(estate, kid, days):
    with estate.master() as master:
        change = "issued_at = issued_at - %(age)s, expires_at = expires_at - %(age)s"
        master.execute(
            f"UPDATE api_keys SET {change} WHERE kid = %(kid)s", {"age": timedelta(days), "kid": kid}
        )


def test_status_warns_before_a_key_expires_until_it_has_a_successor(estate, gateway, org):
    def aged(days, *options):
        key = onboard(estate, gateway, f"{org}/wiki", *options)
        age(estate, key["kid"], days)
        return key

    aged(75)
    aged(1, "--label=trial", "--days=5")
    assert key_rows(estate, org) == []
    old = aged(21, "--label=ci", "--scope=knowledge:read", "--days=30")
    older = aged(80, "--label=left")
    assert older["kid"] in estate.change("api-key", "revoke", aged(0, "--label=left")["kid"]).out
    estate.change("api-key", "revoke", aged(80, "--label=gone")["kid"])
    [(state, of_left), (_, of_ci)] = key_rows(estate, org)
    assert (state, "--label left" in of_left, "onboard --due" in of_ci) == ("key expiring", True, True)

    with as_kind(estate):
        deployment = open_deployment(estate)
        stale_plan = reissue(deployment, gateway.url, org)
        [new] = onboard(estate, gateway, "--due", f"--org={org}")["bundles"]
        with pytest.raises(OpsError, match="just reissued"):
            runner.run(deployment, stale_plan, "onboard")
    assert (new["label"], new["scopes"]) == ("ci", ["knowledge:read"])
    assert (datetime.fromisoformat(new["expires_at"]) - datetime.now(UTC)).days == 29
    assert Customer(gateway.url, old["token"]).outcome() == 200
    with days_later(16):
        assert [state for state, _ in key_rows(estate, org)] == ["key ended"] * 2


@pytest.mark.usefixtures("restores_credentials")
@pytest.mark.full
def test_a_killed_signing_rotation_shows_and_the_next_cuts_no_customer_off(estate, gateway, org):
    key = onboard(estate, gateway, f"{org}/wiki")
    with killed_after(1):
        estate.change("rotate-keys", "--only=signing", "--reason=first", status=KILLED)
    assert [state for state, _ in key_rows(estate, org)] == ["key expiring"]
    age(estate, key["kid"], 1)

    with impatient():
        assert f"cut off {org}/wiki" in estate.change("rotate-keys", "--only=signing", status=1).out
    assert Customer(gateway.url, key["token"]).outcome() == 200
    [new] = onboard(estate, gateway, "--due", f"--org={org}")["bundles"]
    assert "from before the last rotation end now" in estate.change("rotate-keys", "--only=signing").err
    assert [Customer(gateway.url, one["token"]).outcome() for one in (key, new)] == ["401 unauthorized", 200]


def test_a_revoked_key_has_ended_even_by_a_clock_that_is_behind_the_databases(estate, gateway, org):
    key = onboard(estate, gateway, f"{org}/wiki")
    with estate.master() as master:
        revoke = "UPDATE api_keys SET revoked_at = now() + '1 min', revoked_reason = 'leaked' WHERE kid = %s"
        master.execute(revoke, [key["kid"]])
    assert [state for state, _ in key_rows(estate, org)] == ["key ended"]


@pytest.mark.parametrize(
    "backup",
    [
        "UPDATE api_keys SET revoked_at = NULL, revoked_reason = NULL WHERE kid = %s",
        "DELETE FROM api_keys WHERE kid = %s",
    ],
)
@pytest.mark.full
def test_after_a_replay_a_leaked_key_is_still_one_to_reissue(estate, gateway, org, backup):
    key = onboard(estate, gateway, f"{org}/wiki")
    estate.change("pause-org", org, "--leaked")
    estate.change("resume-org", org, "--keep-credentials")
    with estate.master() as master, trail_cut_to(estate, 6):
        master.execute(backup, [key["kid"]])
        estate.change("api-key", "replay")
    assert not estate.accepts(key["kid"])
    assert [state for state, _ in key_rows(estate, org)] == ["key ended"]


@pytest.mark.usefixtures("restores_credentials")
@pytest.mark.full
def test_and_a_key_under_the_last_signing_key_is_still_expiring(estate, gateway, org):
    key = onboard(estate, gateway, f"{org}/wiki")
    age(estate, key["kid"], 1)
    estate.change("rotate-keys", "--only=signing", "--revoke-now")
    with estate.master() as master, trail_cut_to(estate, 0):
        backup = "UPDATE api_keys SET revoked_at = NULL, revoked_reason = NULL WHERE kid = %s"
        master.execute(backup, [key["kid"]])
        assert key_rows(estate, org) == []
        estate.change("api-key", "replay")
    assert [state for state, _ in key_rows(estate, org)] == ["key expiring"]


@pytest.mark.parametrize("options", [[], ["--leaked"]])
@pytest.mark.full
def test_only_a_leak_leaves_a_key_to_reissue(estate, gateway, org, options, tmp_path):
    onboard(estate, gateway, f"{org}/wiki")
    estate.change("pause-org", org, *options)
    assert len(key_rows(estate, org)) == len(options)
    onboard(estate, gateway, "--due", f"--org={org}", status=len(options))
    estate.change("resume-org", org, "--keep-credentials")
    reissued = onboard(estate, gateway, "--due", f"--org={org}", f"--output={tmp_path}")["bundles"]
    assert [Customer(gateway.url, one["token"]).outcome() for one in reissued] == [200] * len(options)
    assert [Path(one["file"]) for one in reissued] == list(tmp_path.iterdir())
    assert key_rows(estate, org) == []
