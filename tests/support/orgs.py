"""An org that exists for one test, made in milliseconds where a deploy would take many seconds.

It gets the keys, alias, role and policy that a deploy gives, and `ops verify` holds it to that. It gets no
lifecycle or replication rules, so only in the bucket `older`, which has none, is it free of findings.
"""

import secrets
from contextlib import ExitStack, contextmanager

from blueprint.org_keys import OrgKeys
from blueprint.register import Register
from blueprint.tenants import fold
from knowledge_ops.postgres.profiles.knowledge import pauses
from policies import keys, org_role
from policies.documents import to_json
from tests.support.controls import policies_of

DEFAULT_SETTINGS = {"bucket": "older", "projects": ["wiki"]}
WITH_SERVICE_ACCOUNT = {"service_accounts": ["indexer"]}


@contextmanager
def temporary_org(estate, settings, name=None):
    """Yields its name. Meanwhile it is in the local file and in the published one."""
    org = name or f"own-{secrets.token_hex(3)}"
    with ExitStack() as cleanup:
        cleanup.callback(estate.reload)
        cleanup.enter_context(
            estate.edited(lambda file: file["orgs"].update({org: DEFAULT_SETTINGS | settings}))
        )
        estate.reload()
        key_arns = {}
        for bucket in estate.env.buckets_of(org):
            key_arns[bucket.region] = cleanup.enter_context(_keys(estate, org, bucket.region))
        cleanup.enter_context(_role(estate, org, key_arns))
        cleanup.callback(_delete_secrets, estate, org)
        cleanup.callback(_end_rows, estate, org, [tenant.id for tenant in estate.env.tenants(org)])
        if estate.env.orgs[org].offboarded:
            with estate.master() as master:
                pauses.follow(master, Register().including(estate.env))

        def add_org(published):
            published["environment"]["orgs"][org] = estate.env.orgs[org].model_dump(mode="json")
            published["keys"][org] = key_arns

        cleanup.enter_context(estate.republished(add_org))
        if any(project.service_accounts for project in estate.env.orgs[org].projects.values()):
            estate.change("api-key", "deliver", f"--org={org}")
        yield org


@contextmanager
def _keys(estate, org, region):
    env = estate.env
    kms = estate.client("kms", region)
    tags = [{"TagKey": key, "TagValue": value} for key, value in env.tags_for(org).items()]
    made = []
    for generation in env.orgs[org].generations:
        key = kms.create_key(Policy=to_json(keys.org_key(env, org)), Tags=tags)["KeyMetadata"]
        kms.enable_key_rotation(KeyId=key["KeyId"])
        if generation in env.orgs[org].retired_generations:
            kms.disable_key(KeyId=key["KeyId"])
        made.append(key)
    kms.create_alias(AliasName=env.names.key_alias(org), TargetKeyId=made[-1]["KeyId"])
    try:
        yield [key["Arn"] for key in made]
    finally:
        # A key cannot be deleted at once. With no alias and no tags, it is no longer the environment's.
        kms.delete_alias(AliasName=env.names.key_alias(org))
        for key in made:
            kms.untag_resource(KeyId=key["KeyId"], TagKeys=list(env.tags_for(org)))


@contextmanager
def _role(estate, org, key_arns):
    env = estate.env
    iam = estate.client("iam")
    role = env.names.org_role(org)
    iam.create_role(
        RoleName=role,
        AssumeRolePolicyDocument=to_json(org_role.trust(env, org)),
        PermissionsBoundary=env.names.policy_arn("boundary"),
        MaxSessionDuration=org_role.SESSION_SECONDS,
        Tags=[{"Key": key, "Value": value} for key, value in env.tags_for(org).items()],
    )
    try:
        retired = env.orgs[org].retired_generations
        org_keys = [OrgKeys(region, arns, retired) for region, arns in key_arns.items()]
        access = to_json(org_role.access(env, org, org_keys))
        iam.put_role_policy(RoleName=role, PolicyName="access", PolicyDocument=access)
        yield
    finally:
        for name in policies_of(estate, org):
            iam.delete_role_policy(RoleName=role, PolicyName=name)
        iam.delete_role(RoleName=role)


def _end_rows(estate, org, ids):
    """Or `ops verify` would find keys of a tenant that it does not know."""
    with estate.master() as master:
        master.execute("UPDATE api_keys SET revoked_at = now() WHERE tid = ANY (%s)", [list(map(fold, ids))])
        master.execute("DELETE FROM knowledge_ops.pauses WHERE scope ~ %s", [f"^(offboarded )?{org}([/#]|$)"])


def _delete_secrets(estate, org):
    client = estate.client("secretsmanager", estate.env.region_of(org))
    prefix = estate.env.names.secret(f"orgs/{org}/")
    pages = client.get_paginator("list_secrets").paginate(Filters=[{"Key": "name", "Values": [prefix]}])
    for name in [secret["Name"] for page in pages for secret in page["SecretList"]]:
        if name.startswith(prefix):
            client.delete_secret(SecretId=name, ForceDeleteWithoutRecovery=True)
