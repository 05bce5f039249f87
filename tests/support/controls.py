"""The pauses, quarantines and revocations on org roles, read and lifted without `ops`."""


def policies_of(estate, org):
    reply = estate.client("iam").list_role_policies(RoleName=estate.env.names.org_role(org))
    return set(reply["PolicyNames"])


def paused_in_iam(estate, org):
    """The names of its single pauses, without their ids."""
    return {name.rpartition(".")[0] for name in policies_of(estate, org) if name.startswith("pause")}


def lift_controls(estate, orgs):
    """Clears these orgs' roles, and every pause in the database but those of offboarded orgs."""
    for org in orgs:
        for name in policies_of(estate, org) - {"access"}:
            estate.client("iam").delete_role_policy(RoleName=estate.env.names.org_role(org), PolicyName=name)
    # As the master, because a failed test may have left the other logins broken.
    with estate.master() as master:
        master.execute("DELETE FROM knowledge_ops.pauses WHERE scope NOT LIKE 'offboarded %'")
        master.execute(
            "UPDATE api_keys SET revoked_at = NULL WHERE kid IN (TABLE knowledge_ops.suspended_keys)"
        )
