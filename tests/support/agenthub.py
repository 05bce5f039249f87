"""AgentHub's own audit events."""

from contextlib import contextmanager

INSERT_OLD_EVENT = """
    INSERT INTO audit_events (type, payload_hash, ts)
    VALUES ('login', sha256(''), now() - interval '367 days')
    RETURNING id
"""


def add_old_event(estate):
    """One that is due for the archive. Returns its id."""
    with estate.login(schema="agenthub") as app:
        return app.execute(INSERT_OLD_EVENT).fetchone()[0]


def count_old_events(estate):
    with estate.login("auditor", "agenthub") as connection:
        return connection.execute("SELECT FROM audit_events WHERE ts < now() - interval '1 year'").rowcount


@contextmanager
def leaving_no_old_events(estate):
    try:
        yield
    finally:
        if count_old_events(estate):
            estate.change("db", "archive-audit", by="admins")
