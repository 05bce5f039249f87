"""One org within its limits cannot take another's connections or memory, and an outage is a 503."""

import os
import select
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest
import urllib3

from knowledge_ops.gateway.database import EXPENSIVE_MARK_SECONDS
from knowledge_ops.gateway.transport import SEND_TIMEOUT_SECONDS
from knowledge_ops.postgres.row_security import transaction_of
from tests.support.gateway import NO_RATE_LIMIT, Customer, count_lock_waits, execute_as_tenant, wait_until

RATE_LIMITED = "429 rate_limited"
UNAVAILABLE = "503 unavailable"
SECONDS_UNTIL_FULL = (
    "SELECT full_at - date_part('epoch', now()) FROM knowledge_ops.rate_limits WHERE bucket = %s"
)
GATEWAY_BACKENDS = "SELECT pid FROM pg_stat_activity WHERE application_name = 'knowledge-gateway'"


def issue_keys(estate, gateway, tenant, key_count):
    return [Customer.issued(estate, gateway, tenant.name) for _ in range(key_count)]


def open_unread_response(customer, path):
    """Send a request on a new socket with a small receive buffer, and return the socket."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", urllib3.util.parse_url(customer.url).port))
    connection.sendall(
        f"GET {path} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {customer.token}\r\n\r\n".encode()
    )
    return connection


def add_large_notes(customer):
    for index in range(10):
        customer.add(metadata={"filler": str(index) * 1_000_000})


@contextmanager
def lock_notes(estate, tenant):
    with estate.master() as blocker, transaction_of(blocker, tenant.id):
        blocker.execute("SELECT FROM knowledge_ops.notes FOR UPDATE")
        yield


@contextmanager
def freeze_processes(pids):
    """Stop these processes of the sandbox's PostgreSQL for the duration of the block."""
    with ExitStack() as cleanup:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
            cleanup.callback(os.kill, pid, signal.SIGCONT)
        yield


def test_unread_responses_hold_only_their_orgs_share_of_memory(estate, gateway, tenant, neighbour):
    customers = issue_keys(estate, gateway, tenant, 4)
    add_large_notes(customers[0])
    neighbour.add("readme")
    process = psutil.Process(gateway.process.pid)
    initial_bytes = process.memory_info().rss
    with ExitStack() as cleanup:
        connections = [
            cleanup.enter_context(open_unread_response(one, "/v1/notes")) for one in customers * 10
        ]
        statuses = Counter(connection.recv(12)[-3:] for connection in connections)
        assert statuses == {b"200": 16, b"429": 24}
        assert process.memory_info().rss - initial_bytes < 64 * 2**20
        assert neighbour.get("readme")
    assert customers[0].listed("limit=1")["total"] == 10


@pytest.mark.full
def test_send_timeout_closes_an_unread_response_and_frees_its_slot(gateway, customer):
    add_large_notes(customer)
    with ExitStack() as cleanup:
        for _ in range(8):
            cleanup.enter_context(open_unread_response(customer, "/v1/notes")).recv(12)
        assert customer.outcome("GET", "/v1/notes?limit=1") == RATE_LIMITED
        wait_until(lambda: customer.outcome("GET", "/v1/notes?limit=1") == 200, SEND_TIMEOUT_SECONDS + 10)
        wait_until(lambda: "read nothing for 30 s" in gateway.log.read_text())


def test_requests_past_the_queue_limit_are_rejected_at_once(customer, neighbour):
    add_large_notes(customer)
    with ExitStack() as cleanup:
        connections = [cleanup.enter_context(open_unread_response(customer, "/v1/notes")) for _ in range(260)]

        def count_statuses():
            readable, *_ = select.select(connections, [], [], 0)
            return Counter(connection.recv(12, socket.MSG_PEEK)[-3:] for connection in readable)

        wait_until(lambda: count_statuses() == {b"200": 8, b"429": 4})  # The other 248 are queued.
        assert neighbour.outcome() == 200


def test_many_keys_of_one_org_leave_connections_for_other_orgs(estate, gateway, tenant, neighbour):
    customers = issue_keys(estate, gateway, tenant, 3)
    customers[0].add("readme")
    neighbour.add("readme")
    with estate.master() as watcher, ThreadPoolExecutor(24) as executor:
        with lock_notes(estate, tenant):
            edits = [executor.submit(one.edit, "readme", title="Edited") for one in customers * 8]
            wait_until(lambda: count_lock_waits(watcher) >= 9)
            assert neighbour.get("readme")
            assert count_lock_waits(watcher) == 9
        assert {edit.result()["title"] for edit in edits} == {"Edited"}


def test_org_is_limited_to_two_connections_after_a_large_response(estate, tenant, customer):
    customer.add("readme", content="x" * 1_000_000)
    with estate.master() as watcher, ThreadPoolExecutor(8) as executor, lock_notes(estate, tenant):
        for _ in range(8):
            executor.submit(customer.edit, "readme")
        wait_until(lambda: count_lock_waits(watcher) >= 2)
        assert customer.outcome("GET", "/ready") == 200
        assert count_lock_waits(watcher) == 2


def test_timeout_behind_the_orgs_own_write_is_not_an_outage(estate, tenant, customer):
    customer.add("readme")
    with estate.master() as other_writer, other_writer.transaction():
        other_writer.execute("SELECT knowledge_ops.lock_id(%s, 'readme')", [tenant.id])
        assert customer.outcome("DELETE", "/v1/notes/readme") == "429 write_conflict"


def test_searches_of_one_org_use_two_connections(estate, customer):
    with estate.master() as blocker, estate.master() as watcher, ThreadPoolExecutor(8) as executor:
        customer.add("readme")
        with blocker.transaction():
            blocker.execute("LOCK knowledge_items")
            searches = [executor.submit(customer.ids, "search=title") for _ in range(6)]
            wait_until(lambda: count_lock_waits(watcher) >= 2)
            assert customer.get("readme")
            assert count_lock_waits(watcher) == 2
        assert [search.result() for search in searches] == [["readme"]] * 6


@pytest.mark.own_org(limits={"requests_per_minute": 6, "requests_per_minute_per_key": 4})
def test_rate_limits_hold_across_gateways(estate, gateway, second_gateway, tenant):
    first, second = issue_keys(estate, gateway, tenant, 2)
    for customer, allowed_count in (first, 4), (second, 2):
        outcomes = [client.outcome() for client in [customer, customer.with_gateway(second_gateway)] * 3]
        assert outcomes == [200] * allowed_count + [RATE_LIMITED] * (6 - allowed_count)
    limits = [customer.call("GET", "/v1/notes", status=429)["limit"] for customer in (first, second)]
    assert limits == ["requests_per_minute_per_key", "requests_per_minute"]


@pytest.mark.own_org(limits={"requests_per_minute": 3000})
def test_org_is_charged_for_database_time(estate, tenant, customer, neighbour):
    customer.add("readme")

    def hold_connections():
        with ThreadPoolExecutor(8) as executor, lock_notes(estate, tenant):
            for _ in range(8):
                executor.submit(customer.outcome, "PATCH", "/v1/notes/readme", {})
            time.sleep(1.8)
        return customer.outcome()

    # The org has 30 s a minute, and a round uses 3 s or more.
    assert any(hold_connections() == RATE_LIMITED for _ in range(20))
    [[seconds_until_full]] = execute_as_tenant(estate, tenant.id, SECONDS_UNTIL_FULL, [f"work:{tenant.org}"])
    assert seconds_until_full > 55  # Every gateway leases from this bucket.
    assert neighbour.outcome() == 200


@pytest.mark.full
def test_search_past_its_time_limit_is_a_client_error(estate, customer):
    customer.add("readme")
    with estate.master(role="knowledge_owner") as owner:
        owner.execute(
            "CREATE POLICY slow ON knowledge_ops.notes AS RESTRICTIVE USING (pg_sleep(6)::text = '')"
        )
        try:
            assert customer.outcome("GET", "/v1/notes?search=title") == "422 search_timeout"
        finally:
            owner.execute("DROP POLICY slow ON knowledge_ops.notes")


def test_head_has_the_status_of_get(customer):
    customer.add("readme")
    for path in "/health", "/ready", "/v1/notes", "/v1/notes/readme", "/v1/notes/missing":
        response = customer.request("HEAD", path)
        assert (response.status, response.data) == (customer.request("GET", path).status, b"")


@pytest.mark.parametrize("table", ["knowledge_ops.notes", pytest.param("api_keys", marks=pytest.mark.full)])
def test_ready_fails_and_queued_reads_get_503_while_a_table_is_locked(estate, customer, table):
    customer.add("readme")
    with estate.master() as blocker, blocker.transaction(), ThreadPoolExecutor(31) as executor:
        blocker.execute(f"LOCK {table}")
        paths = ["/ready", *["/v1/notes/readme"] * 30]
        assert set(executor.map(lambda path: customer.outcome("GET", path), paths)) == {UNAVAILABLE}
    assert customer.outcome("GET", "/ready") == customer.outcome() == 200


@pytest.mark.own_org(limits=NO_RATE_LIMIT)
def test_frozen_database_gives_503_and_its_dead_connections_are_evicted_together(estate, tenant, customer):
    def send_reads(request_count):
        with ThreadPoolExecutor(request_count) as executor:
            return set(executor.map(lambda _: customer.outcome(timeout=12), range(request_count)))

    with estate.master() as master:

        def list_backends():
            return [pid for (pid,) in master.execute(GATEWAY_BACKENDS)]

        postmaster = psutil.Process(master.info.backend_pid).ppid()
        assert send_reads(30) == {200}
        with freeze_processes([postmaster, *list_backends()]):
            assert send_reads(30) == {UNAVAILABLE}

        wait_until(lambda: customer.outcome() == 200)
        time.sleep(EXPENSIVE_MARK_SECONDS)
        customer.add("readme")
        with ThreadPoolExecutor(8) as executor, lock_notes(estate, tenant):  # This opens eight connections.
            for _ in range(8):
                executor.submit(customer.edit, "readme")
            wait_until(lambda: count_lock_waits(master) == 8)
        with freeze_processes(list_backends()):
            assert [customer.outcome() for _ in range(3)][1:] == [200, 200]
