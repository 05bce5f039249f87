"""Putting and getting secrets, and disabling a connector's."""

import pytest

from tests.support.estate import refused, unique

PEM = b"-----BEGIN-----\nabc\n-----END-----\n"


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (b"token\n", b"token\n"),
        (b"\xef\xbb\xbftoken\r\n", b"token\n"),
        (PEM, PEM),
        (b"\xff\x00", b"\xff\x00"),
    ],
)
def test_a_value_comes_back_as_it_was_meant(estate, tenant, given, read):
    name = f"orgs/{tenant.org}/providers/{unique()}"
    estate.change("secrets", "put", name, stdin=given)
    assert estate.ops("secrets", "get", name).raw == read
    listed = estate.ops("secrets", "list", f"--org={tenant.org}", "--json", by="auditors").json
    assert name in [row["name"] for row in listed]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rds", b"x", "not a secret that you can put"),
        ("orgs/acme/connectors/*", b"x", "not a secret that you can put"),
        ("orgs/acne/connectors/x", b"x", "Did you mean acme"),
        ("orgs/gone/connectors/x", b"x", "offboarded"),
        ("providers/x", b"\n", "empty"),
        ("providers/x", b"x" * 70_000, "64 KB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_put_changes_nothing(estate, name, value, message):
    assert message in estate.change("secrets", "put", name, stdin=value, status=2).err


def test_encryption_material_is_never_overwritten(estate, org):
    name = f"orgs/{org}/encryption/material"
    estate.change("secrets", "put", name, stdin=b"first")
    assert "never overwritten" in estate.change("secrets", "put", name, stdin=b"second", status=2).err
    assert estate.secret(name) == "first"


def test_a_name_scheduled_for_deletion_says_how_to_restore_it(estate):
    name = f"providers/{unique()}"
    estate.change("secrets", "put", name, "--generate")
    estate.client("secretsmanager").delete_secret(SecretId=estate.env.names.secret(name))
    result = estate.change("secrets", "put", name, "--generate", status=1)
    assert "aws secretsmanager restore-secret" in result.err
    assert "scheduled for deletion" in estate.ops("secrets", "list").out


def test_a_disabled_connector_is_unreadable_kept_and_not_revived_by_a_new_value(estate, tenant):
    connector = f"{tenant.org}/drive"
    path = f"orgs/{tenant.org}/connectors/drive"
    secret_id = estate.env.names.secret(path)
    secrets = tenant.client("secretsmanager")
    estate.change("secrets", "put", path, stdin=b"one")
    estate.change("connector", "disable", connector, "--reason", "abuse")
    estate.change("secrets", "put", path, stdin=b"two")
    estate.change("rotate-keys", "--org", tenant.org, "--due")
    estate.change("secrets", "repair")
    with refused():
        secrets.get_secret_value(SecretId=secret_id)
    assert f"disabled {connector}" in " ".join(estate.ops("status", by="auditors").out.split())
    estate.change("connector", "enable", connector)
    assert secrets.get_secret_value(SecretId=secret_id)["SecretString"] == "two"
