"""The API keys that the file asks for, which `ops` delivers to secrets and rotates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from blueprint.environment import Environment, Tenant
from blueprint.hosted import AGENT_SCHEMA, KNOWLEDGE
from blueprint.secrets import AGENT_TOKENS, SERVICE_ACCOUNT_KEYS


@dataclass(frozen=True)
class DeliveredKey:
    schema: str
    holder: str
    """A tenant id, or an agent's name."""
    secret: str
    scopes: Sequence[str] = ()
    tenant: Tenant | None = None


def delivered_keys(env: Environment, only_org: str | None = None) -> Iterator[DeliveredKey]:
    """One for each service account of an active org, and for each agent. Agents belong to no org."""
    for org in [only_org] if only_org else env.active_orgs:
        for tenant in env.tenants(org):
            for name, account in tenant.settings.service_accounts.items():
                secret = SERVICE_ACCOUNT_KEYS.path_of(name, org, tenant.project)
                yield DeliveredKey(KNOWLEDGE, tenant.id, secret, account.scopes, tenant)
    if env.database and not only_org:
        for agent in env.database.schemas.agents:
            yield DeliveredKey(AGENT_SCHEMA, agent, AGENT_TOKENS.path_of(agent))
