"""No tenant reaches another's notes: with both defences, and with either one alone."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from blueprint.tenants import SCOPES
from knowledge_ops.operations.api_keys.stores import open_key_store
from knowledge_ops.postgres.profiles.knowledge.profile import PROFILE
from knowledge_ops.postgres.sql import read_sql_file
from tests.support.gateway import EMPTY_LIST, Customer, add_package_item, path_of
from tests.support.library import as_kind, open_deployment

FUNCTIONS = "".join(
    read_sql_file("knowledge_ops.postgres.profiles.knowledge", name)
    for name in ("notes.sql", "listings.sql", "gateway.sql")
)


@contextmanager
def changed(estate, change, undo):
    with estate.master(role="knowledge_owner") as owner:
        owner.execute(change)
        try:
            yield
        finally:
            owner.execute(undo)


def without_tenant_filters(estate):
    """But for the counts, which hold no content and have no row security."""
    unfiltered, count = re.subn(
        r"(?<!note_counts) WHERE tenant_id = (old\.tenant_id|tenant)\b(?! AND part)", " WHERE true", FUNCTIONS
    )
    assert count > 20
    return changed(estate, unfiltered, FUNCTIONS)


def without_row_security(estate):
    def each(verb):
        return ";".join(f"ALTER TABLE {table} {verb} ROW LEVEL SECURITY" for table in PROFILE.tenant_tables)

    return changed(estate, each("DISABLE"), each("ENABLE"))


def assert_apart(estate, owner, stranger, item):
    owner.call("POST", "/v1/notes", {"id": "private-plans", "title": "Zebra"}, 201, {"Idempotency-Key": "k"})
    note = owner.edit("private-plans", content="more")

    assert stranger.listed("includeArchived=true") == EMPTY_LIST
    assert stranger.listed("search=zebra") == EMPTY_LIST
    for name in "private-plans", "private-plan", item:
        for method, more in (
            ("GET", ""),
            ("GET", "/versions"),
            ("GET", "/versions/1"),
            ("PATCH", ""),
            ("DELETE", ""),
        ):
            assert stranger.outcome(method, path_of(name) + more, {"title": "Mine"}) == "404 not_found"

    # The same id and the same Idempotency-Key are the stranger's to use.
    stranger.call("POST", "/v1/notes", {"id": "private-plans", "title": "Own"}, 201, {"Idempotency-Key": "k"})
    assert stranger.get("private-plans", "/versions")["total"] == 0
    assert stranger.edit("private-plans", content="own")["title"] == "Own"
    stranger.delete("private-plans")
    assert stranger.add(item)["version"] == 1
    assert owner.get("private-plans") == note
    assert owner.get("private-plans", "/versions")["total"] == 1


@pytest.fixture
def pair(estate, gateway, tenant, look_alike, customer):
    item = add_package_item(estate, tenant.id, title="Zebra")
    add_package_item(estate, title="Zebra, unbound")
    return customer, Customer.issued(estate, gateway, look_alike.name), item


@pytest.mark.parametrize("weakened", [nullcontext, without_tenant_filters, without_row_security])
def test_a_stranger_reaches_nothing(estate, pair, weakened):
    with weakened(estate):
        assert_apart(estate, *pair)


def test_with_neither_defence_that_test_fails_and_the_gateway_is_not_ready(estate, pair):
    with without_tenant_filters(estate), without_row_security(estate):
        assert pair[0].outcome("GET", "/ready") == "503 unavailable"
        with pytest.raises(AssertionError):
            assert_apart(estate, *pair)
    assert pair[0].outcome("GET", "/ready") == 200


def test_no_login_sees_a_note_without_naming_its_tenant_nor_writes_anothers(estate, tenant, customer):
    customer.call("POST", "/v1/notes", {"id": "readme", "title": "One"}, 201, {"Idempotency-Key": "k"})
    customer.edit("readme", title="Two")
    add_package_item(estate, tenant.id)
    readable = [*PROFILE.tenant_tables, *(view for view in PROFILE.views if "package" not in view)]
    unreadable_by_gateway = {"knowledge_ops.history_cutoffs"}
    for connection in estate.login("gateway"), estate.master(role="knowledge_owner"):
        with connection:
            for table in set(readable) - (
                unreadable_by_gateway if "gateway" in connection.info.user else set()
            ):
                assert not connection.execute(f"SELECT FROM {table}").rowcount, table
            connection.execute("SET knowledge_ops.tenant = 'acme.wiki'")
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="row-level security"):
                connection.execute(
                    "INSERT INTO knowledge_ops.note_replies VALUES (%s, '', '', now(), '')", [tenant.id]
                )
    for role in "runtime", "analytics", "auditor", "gateway":
        with estate.login(role) as connection:
            for table in PROFILE.views[:2] if role == "gateway" else (*PROFILE.tenant_tables, *PROFILE.views):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(f"SELECT FROM {table}")


@pytest.mark.own_org(projects=[f"p{number}" for number in range(50)])
def test_interleaved_requests_of_fifty_tenants_never_cross(estate, gateway, org):
    with as_kind(estate), open_key_store(open_deployment(estate), "knowledge") as keys:
        customers = {
            tenant.id: Customer(
                gateway.url, keys.issue(tenant.id, SCOPES, timedelta(1), "test", datetime.now(UTC)).token
            )
            for tenant in estate.env.tenants(org)
        }

    def work(tenant_id):
        customer = customers[tenant_id]
        chance = random.Random(tenant_id[-2:])
        edits = 0
        customer.add("readme", title=tenant_id)
        for _ in range(20):
            match chance.randrange(5):
                case 0:
                    edits += 1
                    seen = [customer.edit("readme", content=str(edits))]
                case 1:
                    seen = customer.listed()["items"]
                    assert len(seen) == 1
                case 2:
                    seen = customer.get("readme", "/versions")["items"]
                    assert len(seen) == edits
                case 3:
                    # A refusal rolls back on a connection that another tenant gets next.
                    assert customer.outcome("PATCH", "/v1/notes/readme", {"expected_version": 99}) != 200
                    seen = []
                case _:
                    seen = [customer.get("readme")]
            assert {note["title"] for note in seen} <= {tenant_id}

    with ThreadPoolExecutor(25) as executor:
        list(executor.map(work, customers))
