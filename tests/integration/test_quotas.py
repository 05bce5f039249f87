"""Byte quotas: what is counted, what is rejected, what `ops` shows, and `ops db prune-versions`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from knowledge_ops.sandbox.gateway import running
from tests.support.estate import refused
from tests.support.gateway import Customer, add_package_item, execute_as_tenant, path_of, wait_until

QUOTA_EXCEEDED = "403 quota_exceeded"
SUM_STORED_BYTES = """
    SELECT sum(bytes) FROM (
        SELECT 200 + 3 * octet_length(id) + octet_length(document) + octet_length(tsvectorsend(words))
        FROM knowledge_ops.notes
        UNION ALL SELECT 200 + 3 * octet_length(id) + octet_length(document) FROM knowledge_ops.note_versions
        UNION ALL SELECT 200 + 3 * octet_length(idempotency_key || note_id) FROM knowledge_ops.note_replies
        UNION ALL SELECT 200 FROM knowledge_ops.note_tombstones
    ) sizes (bytes)
"""


def read_usage(estate, org, status=0):
    [usage] = estate.ops("usage", f"--org={org}", "--json", by="auditors", status=status).json
    return usage


def list_status_rows(estate, org):
    rows = estate.ops("status", "--json", by="auditors", status=None).json
    return [(row["state"], row["why"]) for row in rows if row["subject"] == org]


def prune_versions(estate, tenant, older_than=None, **options):
    cutoff = older_than or datetime.now(UTC).isoformat()
    if not older_than:  # The clock of `ops` is up to a second behind, and it rejects a time in its future.
        wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(cutoff) + timedelta(seconds=1))
    return estate.change(
        "db", "prune-versions", tenant.name, f"--older-than={cutoff}", **{"by": "admins"} | options
    )


def test_counter_equals_the_stored_bytes_after_every_kind_of_change(estate, tenant, customer):
    def assert_counted():
        [[stored_bytes]] = execute_as_tenant(estate, tenant.id, SUM_STORED_BYTES)
        assert read_usage(estate, tenant.org)["database_bytes"] == {"wiki": stored_bytes}
        return stored_bytes

    for name in "kept", "deleted", "restored":
        body = {"id": name, "title": "é", "content": "word " * 20_000}
        customer.call("POST", "/v1/notes", body, 201, {"Idempotency-Key": name})
        customer.call("PATCH", path_of(name), {"archived": True}, headers={"Idempotency-Key": f"edit {name}"})
    as_of = datetime.now(UTC).isoformat()
    customer.call("DELETE", path_of("deleted"), status=204, headers={"Idempotency-Key": "delete"})
    customer.delete("restored")
    estate.change("restore", tenant.name, "notes/restored", f"--as-of={as_of}")
    assert assert_counted() > 700_000
    prune_versions(estate, tenant)
    counted_bytes = assert_counted()
    assert 200_000 < counted_bytes < 210_000

    add_package_item(estate, tenant.id, content="x" * 50_000)
    assert estate.can_write(tenant.id)
    assert 50_000 < read_usage(estate, tenant.org)["database_bytes"]["wiki"] - counted_bytes < 52_000
    assert read_usage(estate, tenant.org)["database_byte_limit"] == 2 * 10**9


@pytest.mark.own_org(projects=["wiki", "docs"], limits={"database_gb": 0.001})
def test_database_limit_rejects_growth_until_history_is_pruned(estate, gateway, tenant, customer, neighbour):
    sibling = Customer.issued(estate, gateway, f"{tenant.org}/docs")
    customer.add("readme", metadata={"filler": "x" * 100_000})
    customer.add("spare")
    with ThreadPoolExecutor(8) as executor:
        edits = executor.map(
            lambda index: customer.outcome("PATCH", path_of("readme"), {"title": str(index)}), range(16)
        )
        assert sorted(edits, key=str) == [200] * 8 + [QUOTA_EXCEEDED] * 8
    large_note = {"title": "a", "metadata": {"filler": "x" * 200_000}}
    assert sibling.call("POST", "/v1/notes", large_note, 403)["limit"] == "database_gb"
    assert customer.outcome("POST", "/v1/guarded-writes", large_note) == QUOTA_EXCEEDED
    assert neighbour.outcome("POST", json=large_note) == 201
    [(state, why)] = list_status_rows(estate, tenant.org)
    assert (state, "of 1,000,000 bytes (91%): raise limits.database_gb" in why) == ("near quota", True)

    add_package_item(estate, tenant.id, content="x" * 100_000)
    assert read_usage(estate, tenant.org, status=1)["over"] == ["database"]
    assert "(database)" in estate.ops("usage", f"--org={tenant.org}", status=1).out
    assert list_status_rows(estate, tenant.org)[0][0] == "over quota"
    registry = customer.call("GET", "/v1/registry")
    assert (registry["exceeded_limit"], "notes-write" in registry["capabilities"]) == ("database_gb", False)
    assert customer.outcome("PATCH", path_of("spare"), {"archived": True}) == QUOTA_EXCEEDED
    assert customer.outcome("PATCH", path_of("spare"), {}, headers={"Idempotency-Key": "k"}) == QUOTA_EXCEEDED
    assert customer.get("readme", "/versions")["total"] == 8
    customer.call("DELETE", path_of("spare"), status=204, headers={"Idempotency-Key": "k"})

    assert prune_versions(estate, tenant).json["version_count"] == 9
    assert sibling.outcome("POST", json=large_note) == 201
    assert list_status_rows(estate, tenant.org) == []


@pytest.mark.own_org(limits={"database_gb": 0.001})
def test_concurrent_adds_through_two_gateways_do_not_exceed_the_limit(estate, customer, second_gateway):
    clients = [customer, customer.with_gateway(second_gateway)] * 8
    note = {"title": "a", "metadata": {"filler": "x" * 300_000}}
    assert clients[1].outcome() == 200
    with estate.master() as blocker, ThreadPoolExecutor(16) as executor:
        with blocker.transaction():
            blocker.execute("LOCK knowledge_ops.notes IN EXCLUSIVE MODE")
            outcomes = executor.map(lambda client: client.outcome("POST", json=note), clients)
            wait_until(lambda: blocker.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount >= 4)
        assert sorted(outcomes, key=str) == [201] * 3 + [QUOTA_EXCEEDED] * 13


@pytest.mark.own_org(limits={"storage_gb": 0.001})
def test_storage_limit_counts_uploads_and_database_bytes_and_stops_puts(estate, tenant, customer, tmp_path):
    customer.add("readme", metadata={"filler": "x" * 400_000})
    s3 = estate.client("s3", keys=customer.session())
    tenant.put("wiki/page.md", b"x" * 300_000, s3=s3)
    upload = tenant.at("exports/archive")
    encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": tenant.key_arns[-1]}
    upload["UploadId"] = s3.create_multipart_upload(**upload, **encryption)["UploadId"]
    s3.upload_part(**upload, PartNumber=1, Body=b"x" * 400_000)

    usage = read_usage(estate, tenant.org, status=1)
    assert (usage["total_bytes"], usage["over"]) == (700_000, ["storage"])
    assert [area["upload_bytes"] for area in usage["areas"]] == [400_000, 0]
    assert "incomplete uploads" in estate.ops("usage", f"--org={tenant.org}", status=1).out

    with running(estate.sandbox, estate.env, tmp_path / "log"):
        wait_until(lambda: customer.call("GET", "/v1/registry")["exceeded_limit"] == "storage_gb")
    assert customer.call("POST", "/v1/notes", {"title": "a"}, 403)["limit"] == "storage_gb"
    [(state, why)] = list_status_rows(estate, tenant.org)
    assert (state, "with 700,000 in S3 at" in why) == ("over quota", True)
    s3 = estate.client("s3", keys=customer.session())
    with refused():
        tenant.put("wiki/new.md", s3=s3)
    assert len(s3.get_object(**tenant.at("wiki/page.md"))["Body"].read()) == 300_000
    s3.abort_multipart_upload(**upload)
    s3.delete_object(**tenant.at("wiki/page.md"))

    with running(estate.sandbox, estate.env, tmp_path / "log"):
        wait_until(lambda: customer.call("GET", "/v1/registry")["exceeded_limit"] is None)
    tenant.put("wiki/new.md", s3=estate.client("s3", keys=customer.session()))
    with estate.master() as master:
        outdate = "UPDATE knowledge_ops.org_quotas SET measured_at = now() - interval '61 min' WHERE org = %s"
        master.execute(outdate, [tenant.org])
    assert list_status_rows(estate, tenant.org)[0][0] == "usage outdated"


@pytest.mark.full
@pytest.mark.own_org(limits={"storage_gb": 0.001})
def test_org_over_its_storage_limit_is_measured_again_after_five_minutes(estate, tenant, customer):
    store_measurement = """
        INSERT INTO knowledge_ops.org_quotas (org, s3_bytes, claimed_at)
        VALUES (%s, 2e6, now() - interval '6 min')
        ON CONFLICT (org) DO UPDATE SET s3_bytes = excluded.s3_bytes, claimed_at = excluded.claimed_at
    """
    with estate.master() as master:
        master.execute(store_measurement, [tenant.org])
    wait_until(lambda: customer.outcome("POST", json={"title": "a"}) == 201, seconds=70)


@pytest.mark.own_org(limits={"database_gb": 0.00001})
def test_registry_reports_the_limit_once_a_small_write_is_rejected(customer):
    assert any(customer.outcome("POST", json={"title": "a"}) == QUOTA_EXCEEDED for _ in range(50))
    assert customer.call("GET", "/v1/registry")["exceeded_limit"] == "database_gb"


def test_prune_keeps_recent_versions_and_never_lets_restore_delete_an_old_note(
    estate, tenant, customer, neighbour
):
    def post_original():
        return customer.outcome(
            "POST", json={"id": "readme", "title": "One"}, headers={"Idempotency-Key": "k"}
        )

    assert post_original() == 201
    as_of = datetime.now(UTC).isoformat()
    for client in customer, neighbour:
        for title in "Two", "Three":
            client.add("readme", title=title)
    customer.add("deleted")
    customer.delete("deleted")
    assert prune_versions(estate, tenant, "1h").json["version_count"] == 0
    prune_versions(estate, tenant, "0m", by="operators", status=1)
    prune_versions(estate, tenant, "2999-01-01", status=2)
    assert customer.get("readme", "/versions")["total"] == 2

    assert prune_versions(estate, tenant).json["version_count"] == 3
    assert neighbour.get("readme", "/versions")["total"] == 1
    assert post_original() == "410 version_pruned"
    assert customer.add("deleted")["version"] == 2
    result = estate.change(
        "restore", tenant.name, "notes/", f"--as-of={as_of}", "--delete-newer-notes", status=1
    )
    assert "prune-versions" in result.text
    assert customer.get("readme")["title"] == "Three"


def test_prune_deletes_a_history_longer_than_one_batch(estate, tenant, customer):
    for name in "first", "second":
        customer.add(name)
        customer.edit(name, title="Edited")
    copy_versions = """
        INSERT INTO knowledge_ops.note_versions
            (tenant_id, id, version, created_at, valid_from, valid_to, document)
        SELECT tenant_id, id, number, created_at, valid_from,
            valid_to - number %% 2 * interval '2 days', document
        FROM knowledge_ops.note_versions, generate_series(2, 2501) number
    """
    execute_as_tenant(estate, tenant.id, copy_versions, [])
    assert prune_versions(estate, tenant, "1d").json["version_count"] == 2500
    assert [customer.get(name, "/versions")["total"] for name in ("first", "second")] == [1251, 1251]
