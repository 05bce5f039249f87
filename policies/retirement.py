"""The deny that retires a legacy name. It keeps the bucket or secret, and the statements that it had."""

import hashlib

from policies.documents import Document, Statement, deny, document, literal, s3_arn, statements_of
from policies.secrets import SECRET_WRITES


def of_secret() -> Statement:
    """The statement that retires a legacy secret."""
    actions = ["secretsmanager:GetSecretValue", "secretsmanager:DeleteSecret", *SECRET_WRITES]
    return {"Principal": "*"} | deny("OpsRetired", actions, "*")


def of_objects(bucket: str, prefix: str) -> Statement:
    """The statement that retires a prefix of a legacy bucket. Each prefix has a Sid of its own."""
    # DeleteBucket too, because anyone can take a deleted bucket's name.
    actions = ["s3:GetObject*", "s3:PutObject*", "s3:DeleteObject*", "s3:DeleteBucket"]
    sid = f"OpsRetired{hashlib.sha256(prefix.encode()).hexdigest()[:12]}"
    return {"Principal": "*"} | deny(sid, actions, [s3_arn(bucket), s3_arn(bucket, f"{literal(prefix)}*")])


def is_retired(policy: Document | None, denial: Statement) -> bool:
    return any(statement.get("Sid") == denial["Sid"] for statement in statements_of(policy))


def switched(policy: Document | None, denial: Statement, *, retired: bool) -> Document | None:
    """The policy with the deny added or removed. None if no statement is left, as AWS refuses that."""
    statements = [statement for statement in statements_of(policy) if statement.get("Sid") != denial["Sid"]]
    if retired:
        statements.append(denial)
    if not statements:
        return None
    return (policy or document()) | {"Statement": statements}
