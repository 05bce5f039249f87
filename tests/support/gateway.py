"""The gateway's customers, and a stand-in for the package's server behind it."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, cycle
from operator import itemgetter
from urllib.parse import quote

import urllib3

from knowledge_ops.postgres.profiles.knowledge import tokens
from tests.support.estate import unique
from tests.support.parallel import in_parallel

HTTP = urllib3.PoolManager(retries=False, maxsize=32, timeout=30)
PAGE_SIZE = 200
EMPTY_LIST = {"items": [], "total": 0, "next_cursor": None}
NO_RATE_LIMIT = {"requests_per_minute": 10**9}


@dataclass(frozen=True)
class Customer:
    url: str
    token: str
    kid: str = ""

    @classmethod
    def issued(cls, estate, gateway, project, *options):
        key = estate.change("api-key", "issue", project, *options).json
        return cls(gateway.url, key["token"], key["kid"])

    def with_token(self, token):
        return replace(self, token=token)

    def with_gateway(self, gateway):
        return replace(self, url=gateway.url)

    def request(self, method, path, json=None, headers=None, **options):
        headers = urllib3.HTTPHeaderDict(headers)
        headers.setdefault("x-api-key", self.token)
        return HTTP.request(method, self.url + path, json=json, headers=headers, **options)

    def call(self, method, path, json=None, status=200, headers=None):
        """The reply's JSON, if it has any."""
        reply = self.request(method, path, json, headers)
        assert reply.status == status, reply.data
        return reply.json() if reply.data else None

    def outcome(self, method="GET", path="/v1/notes", json=None, **options):
        """The status, and for a refusal its code."""
        reply = self.request(method, path, json, **options)
        return reply.status if reply.status < 400 else f"{reply.status} {reply.json()['error']}"

    def add(self, note_id=None, **fields):
        return self.call("POST", "/v1/notes", {"id": note_id, "title": "Title"} | fields, 201)

    def get(self, note_id, more=""):
        return self.call("GET", path_of(note_id) + more)

    def edit(self, note_id, **fields):
        return self.call("PATCH", path_of(note_id), fields)

    def delete(self, note_id):
        self.call("DELETE", path_of(note_id), status=204)

    def listed(self, query=""):
        return self.call("GET", f"/v1/notes?{query}")

    def ids(self, query=""):
        return [note["id"] for note in self.listed(query)["items"]]

    def session(self):
        keys = self.call("GET", "/v1/storage/credentials")
        return keys | {"SessionToken": keys["Token"]}


class ScanError(Exception):
    """A page of an offset scan failed. The argument is its status and error code."""


def scan_pages(*customers):
    """Yield the pages that the CLI's requests return, sending each to the next of `customers`."""
    for offset, customer in zip(count(0, PAGE_SIZE), cycle(customers)):
        page = read_scan_page(customer, offset)
        yield page
        if len(page) < PAGE_SIZE:
            return


def read_scan_page(customer, offset):
    response = customer.request("GET", f"/v1/notes?limit={PAGE_SIZE}&offset={offset}&includeArchived=true")
    if response.status != 200:
        raise ScanError(f"{response.status} {response.json()['error']}")
    return response.json()["items"]


def list_ids(pages):
    return [note["id"] for page in pages for note in page]


def add_notes(customer, note_count):
    """Add small notes, and return their ids, newest first."""
    notes = in_parallel(lambda index: customer.add(f"note-{index:04}"), range(note_count))
    return [note["id"] for note in sorted(notes, key=itemgetter("created_at", "id"), reverse=True)]


def execute_as_tenant(estate, tenant_id, statement, parameters=None):
    """Run `statement` as the owner under the tenant's row security, and return its cursor."""
    with estate.master(role="knowledge_owner") as owner:
        owner.execute("SELECT set_config('knowledge_ops.tenant', %s, false)", [tenant_id])
        return owner.execute(statement, parameters)


def count_lock_waits(connection):
    return connection.execute("SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'").rowcount


def path_of(note_id):
    return f"/v1/notes/{quote(note_id, safe='')}"


def every_route(note_id="readme"):
    """A request for each route that needs a key."""
    note = path_of(note_id)
    return [
        ("GET", "/v1/notes", None),
        ("GET", "/v1/notes?search=title", None),
        ("GET", note, None),
        ("GET", f"{note}/versions", None),
        ("GET", f"{note}/versions/1", None),
        ("GET", "/v1/registry", None),
        ("GET", "/v1/storage/credentials", None),
        ("GET", "/v1/guarded-writes/receipts/key", None),
        ("GET", "/v1/guarded-writes/items/id", None),
        ("GET", "/v1/guarded-manifests/id", None),
        ("POST", "/v1/notes", {"id": note_id, "title": "Replaced"}),
        ("PATCH", note, {"title": "Edited"}),
        ("POST", "/v1/guarded-writes", {}),
        ("POST", "/v1/guarded-manifests", {}),
        ("DELETE", note, None),
    ]


def outcomes(customer, methods=("GET", "POST", "PATCH", "DELETE")):
    return {customer.outcome(*request) for request in every_route() if request[0] in methods}


def resigned(token, secret, **changes):
    return tokens.sign(json.loads(tokens.unverified_body(token)) | changes, secret)


def log_of(gateway, request_id):
    """Every line so far, once that of this request is written."""
    wait_until(lambda: request_id in gateway.log.read_text())
    return [json.loads(line) for line in gateway.log.read_text().splitlines()]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def add_package_item(estate, tenant_id=None, **columns):
    """A row as the package's server writes it: guarded, or with no tenant unbound. Returns its id."""
    row = {"id": unique("item"), "title": "Of the package", "created_at": "2020-01-01T00:00:00.000Z"}
    if tenant_id:
        row |= {"tenant_id": tenant_id, "authority_classification": "hasna_saas"}
    row = {name: value for name, value in (row | columns).items() if value is not None}
    with estate.master(role="knowledge_owner") as owner, owner.transaction():
        owner.execute("ALTER TABLE knowledge_items DISABLE TRIGGER ops_no_unbound_notes")
        values = ", ".join(["%s"] * len(row))
        owner.execute(f"INSERT INTO knowledge_items ({', '.join(row)}) VALUES ({values})", list(row.values()))
        owner.execute("ALTER TABLE knowledge_items ENABLE ALWAYS TRIGGER ops_no_unbound_notes")
    return row["id"]


class GuardedServer(ThreadingHTTPServer):
    """It records what it gets. With a `secret` it checks keys, as the package's server does."""

    REPLY = b'{ "odd":   "spacing \xc3\xa9" }'

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.reset()

    def reset(self):
        self.requests = []
        self.secret = None
        self.status = 200
        self.before_reply = lambda: None

    @classmethod
    @contextmanager
    def running(cls):
        with cls() as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            yield server
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status = 200
        if "guarded" in self.path:
            server.requests.append((self.command, self.path, self.headers, body))
            server.before_reply()
            status = server.status
        if (
            server.secret
            and self.path != "/health"
            and not tokens.is_signed_by(self.headers["x-api-key"], server.secret)
        ):
            status = 401
        if status is None:
            return  # It hangs up.
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(server.REPLY)

    do_POST = do_GET

    def log_message(self, *_):
        pass
