"""Policies of KMS keys. Like the bucket's, they deny whoever is not listed."""

from blueprint.environment import Environment
from policies.documents import (
    Document,
    Statement,
    Strings,
    account,
    allow,
    deny,
    deny_all_but,
    resource_policy,
)

KEY_USE = ["kms:CreateGrant", "kms:Decrypt", "kms:Encrypt", "kms:GenerateDataKey*", "kms:ReEncrypt*"]
KEY_HARM = ["kms:DisableKey", "kms:DisableKeyRotation", "kms:ScheduleKeyDeletion"]


def org_key(env: Environment, org: str) -> Document:
    """Only staff, the org's role and the roles that copy or measure its objects use the key."""
    names = env.names
    replication_role = names.replication_role(env.orgs[org].bucket)
    roles = [names.org_role(org), names.batch_role, replication_role, names.usage_role]
    staff = env.arns("admins", "operators")
    readers = env.reader_arns
    is_reader: dict[str, Strings] = {"aws:PrincipalArn": readers}
    all_but_decrypt = [action for action in KEY_USE if action != "kms:Decrypt"]
    # A service-linked role's own policy cannot be added to, so the key's must allow it.
    for_readers = [
        {"Principal": {"AWS": "*"}}
        | allow(
            "Readers",
            "kms:Decrypt",
            "*",
            ArnLike=is_reader,
            StringEquals={"kms:CallerAccount": env.account_id},
        ),
        deny("ReadersOnlyDecrypt", all_but_decrypt, "*", ArnLike=is_reader),
    ]
    return resource_policy(
        _leave_it_to_iam(env),
        deny_all_but([*staff, *map(names.role_arn, roles), *readers], "ListedUse", KEY_USE, "*"),
        *(for_readers if readers else []),
        deny_all_but(staff, "StaffRotate", "kms:RotateKeyOnDemand", "*"),
        _only_admins_delete(env),
    )


def database_key(env: Environment) -> Document:
    """IAM decides who uses the key, and only admins can disable or delete it."""
    return resource_policy(_leave_it_to_iam(env), _only_admins_delete(env))


def _leave_it_to_iam(env: Environment) -> Statement:
    # Without this, a recreated admin role would be locked out for good.
    return account(env.account_id) | allow("Account", "kms:*", "*")


def _only_admins_delete(env: Environment) -> Statement:
    return deny_all_but(env.arns("admins"), "AdminsDelete", KEY_HARM, "*")
