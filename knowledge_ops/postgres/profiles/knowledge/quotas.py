"""Byte accounting in the knowledge database: its triggers, its backfill, and the query of orgs' usage."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from blueprint.environment import Environment
from blueprint.tenants import fold
from knowledge_ops.postgres.sql import Connection
from policies.quotas import Quota, QuotaUsage

TRIGGERS = {
    "ops_count_insert": ("INSERT", "NEW", 1),
    "ops_count_delete": ("DELETE", "OLD", -1),
    "ops_count_update_new": ("UPDATE", "NEW", 1),
    "ops_count_update_old": ("UPDATE", "OLD", -1),
}
"""By name: the event, the transition table, and the sign with which its rows are counted."""
INSERT_ACTIONS = {
    "knowledge_ops.notes": None,
    "knowledge_ops.note_replies": (
        "FOR EACH ROW WHEN (NEW.note_id IS NULL) EXECUTE FUNCTION knowledge_ops.count_released_reply()"
    ),
}
"""The tables whose inserts are counted without the usual trigger, which would slow each add by a tenth."""
MARK_BACKFILLED = """
    INSERT INTO knowledge_ops.settings VALUES ('is_usage_backfilled', 'true') ON CONFLICT DO NOTHING
"""
EXEMPT_ORGS = "INSERT INTO knowledge_ops.org_quotas (org, is_exempt) SELECT unnest(%s::text[]), true"
END_EXEMPTIONS = "UPDATE knowledge_ops.org_quotas SET is_exempt = false WHERE is_exempt AND org = ANY (%s)"
READ_USAGE = """
    SELECT
        (
            SELECT coalesce(jsonb_object_agg(tenant_id, bytes), '{}')
            FROM (SELECT tenant_id, sum(bytes) AS bytes FROM knowledge_ops.note_counts GROUP BY 1) sums
        ) AS database_bytes,
        (SELECT coalesce(jsonb_object_agg(org, stored), '{}') FROM knowledge_ops.org_quotas stored) AS orgs
"""
"""One row of two JSON objects, by tenant id and by org. The gateway and an auditor may run it."""


def render_triggers(own_tables: Sequence[str], package_tables: Sequence[str]) -> dict[tuple[str, str], str]:
    """Return the statement that creates each trigger which counts these tables, by table and trigger name."""
    statements = {}
    for table, name in product([*own_tables, *package_tables], TRIGGERS):
        event, transition_table, sign = TRIGGERS[name]
        function = "knowledge_ops.count_usage" if table in own_tables else "knowledge_ops.count_package_usage"
        usual = f"REFERENCING {transition_table} TABLE AS changed_rows EXECUTE FUNCTION {function}('{sign}')"
        if action := INSERT_ACTIONS.get(table, usual) if event == "INSERT" else usual:
            statements[table, name] = f"CREATE OR REPLACE TRIGGER {name} AFTER {event} ON {table} {action};"
    return statements


def configure_quotas(connection: Connection, env: Environment, package_tables: Sequence[str]) -> None:
    """Count existing rows once, and exempt the orgs that then exceed the default database limit."""
    if connection.execute(MARK_BACKFILLED).rowcount:
        connection.execute("SELECT knowledge_ops.backfill_usage(%s)", [list(package_tables)])
        usages = build_usages(env, *read_usage(connection))
        over = [usage.quota.org for usage in usages if usage.database_bytes > usage.quota.database_bytes]
        connection.execute(EXEMPT_ORGS, [over])
    with_own_limit = [name for name, org in env.orgs.items() if org.limits.database_gb is not None]
    connection.execute(END_EXEMPTIONS, [with_own_limit])


def read_usage(connection: Connection) -> tuple[dict[str, int], dict[str, Any]]:
    """Return the database bytes by tenant id, and the row of `org_quotas` by org."""
    [(database_bytes, org_rows)] = connection.execute(READ_USAGE).fetchall()
    return database_bytes, org_rows


def build_usages(
    env: Environment, database_bytes: dict[str, int], org_rows: dict[str, Any]
) -> list[QuotaUsage]:
    """Return each active org's usage from the result of READ_USAGE. Offboarded projects do not count."""
    return [
        QuotaUsage(
            Quota.from_limits(org, env.orgs[org].limits),
            sum(database_bytes.get(fold(tenant.id), 0) for tenant in env.tenants(org)),
            org_rows.get(org, {}).get("s3_bytes", 0),
            org_rows.get(org, {}).get("is_exempt", False),
        )
        for org in env.active_orgs
    ]
