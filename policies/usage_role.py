"""The list-only role that measures orgs' S3 bytes. It can read no object."""

from collections.abc import Iterator

from blueprint.environment import Environment
from blueprint.names import ORGS_PREFIX
from blueprint.principals import KINDS
from policies.documents import Statement, account, allow, document, s3_arn
from policies.org_role import ASSUME
from policies.services import ServiceRole, allow_on_org_keys


def build_role(env: Environment) -> ServiceRole:
    """Return the role. Staff may assume it, and so may servers if they can run a gateway."""
    kinds = [kind for kind in KINDS if kind != "servers" or env.hosts_knowledge]
    assume = allow("", ASSUME, [], ArnLike={"aws:PrincipalArn": env.arns(*kinds)})
    buckets = [env.home_bucket(label).name for label in env.buckets]
    bucket_arns = list(map(s3_arn, buckets))
    # ListParts requires kms:Decrypt for an upload that is encrypted with a KMS key.
    decrypt = allow_on_org_keys(env, "Keys", "kms:Decrypt")
    decrypt["Condition"]["StringLike"] = {"kms:ViaService": "s3.*.amazonaws.com"}
    access = document(
        allow("Versions", "s3:ListBucketVersions", bucket_arns, StringLike={"s3:prefix": f"{ORGS_PREFIX}*"}),
        allow("Uploads", "s3:ListBucketMultipartUploads", bucket_arns),
        allow("Parts", "s3:ListMultipartUploadParts", [s3_arn(name, f"{ORGS_PREFIX}*") for name in buckets]),
        decrypt,
    )
    return ServiceRole(env.names.usage_role, document(account(env.account_id) | assume), access)


def allow_assuming(env: Environment) -> Statement:
    return allow("Usage", ASSUME, env.names.role_arn(env.names.usage_role))


def allow_quota_monitoring(env: Environment) -> Iterator[Statement]:
    """Yield what a gateway needs to measure S3 usage and to publish the quota metric."""
    if env.hosts_knowledge:
        yield allow_assuming(env)
        if env.alerts:
            namespace = env.names.metric_namespace
            yield allow(
                "Metrics", "cloudwatch:PutMetricData", "*", StringEquals={"cloudwatch:namespace": namespace}
            )
