"""`/v1/notes`. The shapes and statuses are those that the package's own server was seen to give."""

import hashlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import urllib3
from urllib3.exceptions import ProtocolError

from tests.support.gateway import (
    EMPTY_LIST,
    Customer,
    add_package_item,
    execute_as_tenant,
    outcomes,
    path_of,
    wait_until,
)

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def at_once(estate, function, count):
    """No write goes on until eight are inside the database."""
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with estate.master() as blocker, estate.master() as watcher, ThreadPoolExecutor(count) as executor:
        with blocker.transaction():
            blocker.execute("LOCK knowledge_ops.notes IN EXCLUSIVE MODE")
            results = executor.map(function, range(count))
            wait_until(lambda: watcher.execute(waiting).rowcount >= 8)
        return list(results)


def test_a_notes_life(customer):
    name = "ideas/ü 100%?"
    first = customer.add(name, content="é", url="u", tags=["a"], metadata={"deep": {"n": 1.5}})
    assert re.fullmatch(TIME, first["created_at"])
    assert first == {
        "id": name,
        "short_id": name,
        "title": "Title",
        "content": "é",
        "url": "u",
        "tags": ["a"],
        "metadata": {"deep": {"n": 1.5}},
        "archived": False,
        "created_at": first["created_at"],
        "updated_at": first["created_at"],
        "version": 1,
    }
    assert customer.get(name) == first
    assert customer.edit(name, content="é", unknown=1) == first

    archived = customer.edit(name, archived=True)
    assert (archived["version"], archived["content"]) == (2, "é")
    assert customer.listed() == EMPTY_LIST
    assert customer.listed("includeArchived=true") == EMPTY_LIST | {"items": [archived], "total": 1}

    replaced = customer.add(name, title="New", tags=None)
    emptied = {"title": "New", "content": "", "url": None, "tags": [], "metadata": {}, "version": 3}
    assert replaced == archived | emptied | {"updated_at": replaced["updated_at"]}

    history = customer.get(name, "/versions")
    assert (history["item_id"], history["current_version"], history["total"]) == (name, 3, 2)
    assert [version["version"] for version in history["items"]] == [2, 1]
    oldest = customer.get(name, "/versions/1")
    assert oldest == history["items"][1]
    assert oldest["content_hash"] == hashlib.sha256("é".encode()).hexdigest()
    assert (oldest["content_bytes"], oldest["actor"]) == (2, f"key:{customer.kid}")
    assert (oldest["valid_from"], oldest["valid_to"]) == (first["updated_at"], archived["updated_at"])
    assert customer.outcome("GET", f"{path_of(name)}/versions/3") == "404 not_found"

    customer.delete(name)
    for method, more in (
        ("GET", ""),
        ("GET", "/versions"),
        ("GET", "/versions/1"),
        ("DELETE", ""),
        ("PATCH", ""),
    ):
        assert customer.outcome(method, path_of(name) + more, {}) == "404 not_found"
    assert customer.add(name)["version"] == 4
    assert customer.get(name, "/versions")["items"] == []
    assert customer.listed("includeArchived=true")["total"] == 1


def test_chosen_id_never_resolves_to_another_note(customer):
    others = [
        customer.add("meeting-notes-2027"),
        customer.add("k_meeting-note"),
        customer.add("k_meetings_000001"),
    ]
    for name in "meeting-note", "meetings_000":
        assert [customer.outcome(method, path_of(name), {}) for method in ("GET", "PATCH", "DELETE")] == [
            "404 not_found"
        ] * 3
    customer.add("meeting-note")
    assert [customer.outcome("DELETE", path_of("meeting-note")) for _ in range(2)] == [204, "404 not_found"]
    assert [customer.get(note["short_id"]) for note in others] == others


def test_short_id_resolves_to_generated_id_until_it_is_used_as_an_id(customer):
    generated = customer.add()
    short_id = generated["short_id"]
    assert (len(short_id), customer.get(short_id)) == (12, generated)
    assert customer.add(short_id)["id"] == customer.get(short_id)["id"] == short_id
    assert [customer.outcome("DELETE", path_of(short_id)) for _ in range(2)] == [204, "404 not_found"]
    assert customer.get(generated["id"]) == generated


def test_short_id_of_two_items_resolves_to_neither(estate, tenant, customer):
    for suffix in "aaa", "bbb":
        add_package_item(estate, tenant.id, id=f"k_m{tenant.org[-6:]}0_123{suffix}", short_id="m0000000_123")
        expected = 200 if suffix == "aaa" else "404 not_found"
        assert customer.outcome("GET", path_of("m0000000_123")) == expected


def test_version_from_before_a_delete_never_matches(customer):
    stale_version = customer.add("readme")["version"]
    customer.delete("readme")
    recreated = customer.add("readme")
    assert recreated["version"] == stale_version + 1
    headers = {"If-Match": str(stale_version)}
    assert (
        customer.outcome("PATCH", path_of("readme"), {"title": "x"}, headers=headers)
        == "409 version_conflict"
    )
    assert customer.get("readme") == recreated


def test_each_precondition_is_honoured_or_rejected(customer):
    note = customer.add("readme")
    bodies = {"POST": {"id": "readme", "title": "Changed"}, "PATCH": {"title": "Changed"}, "DELETE": {}}
    cases = [
        ({"expected_version": 9}, [], "409 version_conflict"),
        ({}, [("If-Match", "9")], "409 version_conflict"),
        ({}, [("If-None-Match", "*")], "412 already_exists"),
        ({"expected_version": 9}, [("If-Match", "1")], "400 bad_request"),
        ({}, [("If-Match", "9"), ("If-Match", "1")], "400 bad_request"),
        ({}, [("If-Match", "*"), ("If-None-Match", "*")], "400 bad_request"),
        ({}, [("If-Range", "1")], "400 bad_request"),
        ({}, [("Idempotency-Key", "")], "400 bad_request"),
        ({}, [("If-Match", "")], "400 bad_request"),
        ({}, [("If-None-Match", '"1"')], "400 bad_request"),
        ({}, [("If-Unmodified-Since", "Sat, 01 Jan 2000 00:00:00 GMT")], "400 bad_request"),
    ]
    for method, body in bodies.items():
        path = "/v1/notes" if method == "POST" else path_of("readme")
        for fields, headers, expected in cases:
            outcome = customer.outcome(method, path, body | fields, headers=urllib3.HTTPHeaderDict(headers))
            assert outcome == expected, (method, fields, headers)
        assert customer.outcome(method, f"{path}?expected_version=9", body) == "400 bad_request"
    assert customer.get("readme") == note

    new_note = {"id": "new", "title": "New"}
    assert customer.outcome("POST", json=new_note, headers={"If-Match": "*"}) == "404 not_found"
    assert customer.outcome("POST", json=new_note, headers={"If-None-Match": "*"}) == 201
    assert customer.outcome("POST", json=new_note | {"expected_version": 1}, headers={"If-Match": "*"}) == 201


def test_values_are_stored_exactly_or_rejected(customer):
    def post(value):
        return customer.request("POST", "/v1/notes", body=f'{{"title":"n","metadata":{{"v":{value}}}}}')

    for literal in "0.12345678901234567890123", "123456789012345678901234567890", "1.5e300", "5e-324":
        stored = json.loads(post(literal).data, parse_float=Decimal)["metadata"]["v"]
        assert stored == Decimal(literal)
    assert post('"1e400 NaN"').json()["metadata"] == {"v": "1e400 NaN"}
    assert {post(literal).status for literal in ("NaN", "-Infinity", "1e400", "2e308", "1e-400")} == {400}
    assert post("1" + "0" * 309).status == post("0." + "0" * 400 + "1").status == 400
    assert post("[" + ",".join(["1e300"] * 100_000) + "]").status == 413
    assert post("[" + ",".join(["{}"] * 20_000) + "]").status == 413
    for note_id in " readme", ".", "..":
        assert customer.outcome("POST", json={"id": note_id, "title": "n"}) == "400 bad_request"
    assert customer.add("imported", archived=True)["archived"] is True
    assert customer.listed()["total"] == 5
    assert [customer.listed(f"includeArchived={text}")["total"] for text in ("True", "1", "0")] == [6, 6, 5]
    assert customer.outcome("GET", "/v1/notes?includeArchived=x") == "400 bad_request"


def test_search_treats_a_run_of_hyphens_as_punctuation(customer):
    customer.add("readme", content="Summary text")
    for rule in "---", "-" * 80, "-+" * 40:
        assert customer.ids(f"search=Summary+{rule}+text") == ["readme"]
    assert customer.ids("search=Summary+-text") == []
    assert customer.outcome("GET", f"/v1/notes?search={'-(' * 40}text") == "400 search_too_complex"


def test_pages_and_searches(customer):
    notes = [customer.add(content="dogs " * (number % 3)) for number in range(7)]
    ids = [
        note["id"] for note in sorted(notes, key=lambda note: (note["created_at"], note["id"]), reverse=True)
    ]
    assert customer.ids("limit=3") + customer.ids("limit=3&offset=3") + customer.ids("offset=6") == ids
    assert customer.listed("offset=99999999999") == EMPTY_LIST | {"items": [], "total": 7}
    assert customer.ids("limit=0&offset=-1") == ids[:1]

    customer.add("best", title="Running dog")
    customer.add("hidden", title="Dog")
    customer.edit("hidden", archived=True)
    assert customer.listed("search=dog&offset=50") == EMPTY_LIST | {"items": [], "total": 5}
    assert customer.ids("search=dog")[0] == "best"
    assert customer.ids("search=dog+runs") == ["best"]
    assert "hidden" in customer.ids("search=dog&includeArchived=true")
    assert customer.ids("search=%27);+DROP+TABLE+notes;--") == []


def test_a_page_too_large_for_one_query_is_whole(customer):
    for number in range(11):
        customer.add(f"n{number:02}", metadata={"filler": str(number % 10) * 900_000})
        customer.add("edited", content=str(number))
    assert customer.ids("limit=10") == [f"n{number:02}" for number in range(10, 0, -1)]
    assert len(set(customer.ids())) == 12
    assert [one["version"] for one in customer.get("edited", "/versions")["items"]] == list(range(10, 0, -1))
    assert len(customer.get("edited", "/versions?limit=9")["items"]) == 9


def test_a_page_that_fails_half_way_is_cut_off_and_never_looks_short(estate, customer):
    for number in range(30):
        customer.add(metadata={"filler": str(number % 10) * 1_000_000})
    # Left to itself, the kernel may buffer the whole page before the key is revoked.
    slow = urllib3.PoolManager(retries=False, socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)])
    headers = {"x-api-key": customer.token}
    reply = slow.request("GET", f"{customer.url}/v1/notes", headers=headers, preload_content=False)
    assert reply.status == 200
    estate.change("api-key", "revoke", customer.kid)
    with pytest.raises(ProtocolError):
        reply.read()


def test_of_many_edits_of_one_version_one_wins(estate, customer):
    customer.add("readme")

    def edit(number):
        return customer.request("PATCH", "/v1/notes/readme", {"title": str(number)}, {"If-Match": 'W/"1"'})

    won, *lost = sorted(at_once(estate, edit, 8), key=lambda reply: reply.status)
    assert won.json() == customer.get("readme")
    for reply in lost:
        assert reply.status == 409
        assert reply.json().items() >= {"error": "version_conflict", "expected": 1, "current": 2}.items()
    assert customer.outcome("PATCH", "/v1/notes/readme", {"expected_version": 1}) == "409 version_conflict"
    assert customer.outcome("DELETE", "/v1/notes/readme", headers={"If-Match": "1"}) == "409 version_conflict"
    assert customer.outcome("PATCH", "/v1/notes/readme", {}, headers={"If-Match": "x"}) == "400 bad_request"

    versions = at_once(estate, lambda number: customer.add("new", content=str(number))["version"], 8)
    assert sorted(versions) == list(range(1, 9))
    assert customer.listed()["total"] == 2


def test_a_write_with_an_idempotency_key_happens_once(estate, customer):
    def add(_, title="Once"):
        return customer.request("POST", "/v1/notes", {"title": title}, {"Idempotency-Key": "k1"})

    [(status, body)] = {(reply.status, reply.data) for reply in at_once(estate, add, 8)}
    assert status == 201
    [note_id] = customer.ids()
    assert add(0, title="Another").status == 422

    for _ in range(2):
        customer.call("DELETE", path_of(note_id), status=204, headers={"Idempotency-Key": "k2"})
    assert add(0).data == body
    assert customer.ids() == []


def test_idempotent_retry_ignores_key_order_and_outlives_edits(estate, tenant, customer):
    def post(body):
        return customer.request("POST", "/v1/notes", body=body, headers={"Idempotency-Key": "k"})

    first = post(b'{"title":"Zebra","metadata":{"a":1,"b":{"c":2,"d":3}}}')
    customer.edit(first.json()["id"], title="Edited")
    assert post(b'{"metadata": {"b": {"d": 3, "c": 2}, "a": 1}, "title": "Zebra"}').data == first.data
    assert post(b'{"title":"Zebra","metadata":{"a":2,"b":{"c":2,"d":3}}}').status == 422
    [[record]] = execute_as_tenant(
        estate, tenant.id, "SELECT stored::text FROM knowledge_ops.note_replies stored"
    )
    assert "Zebra" not in record


def test_bad_input_is_named_and_changes_nothing(customer):
    customer.add("readme", content="\\u0000 is six characters")
    bad_bodies = {
        b"": "The body",
        b"[]": "The body",
        b'{"title": "\\ud800"}': "The body",
        b'{"title": ""}': "title",
        b'{"title": "a", "tags": "b"}': "tags",
        b'{"title": "a", "id": "' + b"x" * 300 + b'"}': "id",
        b'{"title": "a", "id": "\\u0000"}': "id",
        b'{"title": "a", "metadata": {"\\u0000": 1}}': "NUL",
        b'{"title": "a", "metadata": ' + b'{"a":' * 5000 + b"1" + b"}" * 5001: "The body",
        b'{"title": "a", "metadata": ' + b'{"a":' * 201 + b"1" + b"}" * 202: "nested",
        b'{"title": "a", "metadata": []}': "metadata",
        b'{"title": "\xff"}': "The body",
        b'{"title": "a", "metadata": {"\xff": 1}}': "",
        b'{"title": "a", "metadata": {"\\ud800": 1}}': "",
    }
    for body, named in bad_bodies.items():
        reply = customer.request("POST", "/v1/notes", body=body)
        assert (reply.status, named in reply.json()["message"]) == (400, True), reply.data
    for path in "?limit=abc", "?offset=1.5", "?search=%00", f"?search={'x' * 501}", "/%00", "/%ff":
        assert customer.outcome("GET", f"/v1/notes{path}") == "400 bad_request"
    assert customer.outcome("PUT", "/v1/notes") == "405 method_not_allowed"

    too_large = b'{"title": "' + b"x" * 2**20 + b'"}'
    assert customer.outcome("POST", body=too_large) == "413 too_large"
    assert customer.outcome("POST", body=iter([too_large]), chunked=True) == "413 too_large"
    customer.edit("readme", content=" ".join(f"w{number:x}-é" for number in range(65_000)))
    customer.edit("readme", url="x" * 1_000_000)
    assert customer.outcome("PATCH", "/v1/notes/readme", {"title": "x" * 1_000_000}) == "413 too_large"
    assert [note["version"] for note in customer.listed()["items"]] == [3]


def test_a_tenant_reads_its_guarded_items_and_cannot_change_them(estate, tenant, customer):
    item = add_package_item(
        estate, tenant.id, content="zebra", short_id="short", version=2, id=f"k_m{tenant.org[-6:]}0_abcdef"
    )
    with estate.master() as master:
        master.execute("INSERT INTO knowledge_item_versions VALUES (%s, 'before', 1)", [item])
    note = customer.add("own")
    assert customer.listed() == EMPTY_LIST | {"items": [note, customer.get(item)], "total": 2}
    assert customer.get("short").keys() == note.keys()
    assert customer.ids("search=zebra") == [item]
    assert customer.get(item, "/versions")["items"] == [customer.get(item, "/versions/1")]
    assert customer.outcome("POST", "/v1/notes", {"id": item, "title": "Mine"}) == "409 guarded"
    for name in item, "short":
        assert customer.outcome("PATCH", path_of(name), {"title": "Mine"}) == "409 guarded"
        assert customer.outcome("DELETE", path_of(name)) == "409 guarded"

    taken = customer.add()
    add_package_item(estate, tenant.id, id=taken["id"])
    assert customer.get(taken["id"]) == taken
    assert customer.listed()["total"] == len(customer.ids()) == 3


@pytest.mark.own_org(projects=["wiki", "docs"], limits={"notes": 5})
def test_an_orgs_projects_share_one_quota_even_all_at_once(estate, gateway, org, customer):
    sibling = Customer.issued(estate, gateway, f"{org}/docs")
    customer.add("readme")
    results = at_once(
        estate, lambda number: (customer, sibling)[number % 2].outcome("POST", json={"title": "a"}), 16
    )
    assert sorted(results, key=str) == [201] * 4 + ["403 quota_exceeded"] * 12
    assert customer.add("readme", title="An upsert needs no room")["version"] == 2
    customer.delete("readme")
    sibling.add()


def test_an_org_outside_the_databases_region_gets_storage_only(estate, gateway):
    customer = Customer.issued(estate, gateway, "globex/research")
    try:
        assert outcomes(customer) == {200, "403 storage_only"}
        assert outcomes(customer, ["POST", "PATCH", "DELETE"]) == {"403 storage_only"}
        assert "notes-read" not in customer.call("GET", "/v1/registry")["capabilities"]
        assert customer.session()
    finally:
        estate.change("api-key", "revoke", customer.kid)
    with estate.login() as server, pytest.raises(Exception, match="keeps no data in this region"):
        server.execute("INSERT INTO knowledge_guarded_write_claims VALUES ('abroad', 'globex.research')")


@pytest.mark.own_org(bucket="eu-locked", database_outside_region="allow")
def test_unless_it_allows_the_database(customer):
    assert customer.add() == customer.listed()["items"][0]
