"""Pass this folder to each deploy: `pulumi up --policy-pack guardrails`. Add rules of your own here."""

from infra.policy_pack import serve

serve()
