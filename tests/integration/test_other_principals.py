"""Callers that AWS gives more than a name, and roles that the file lists as readers or not at all."""

import json
from contextlib import contextmanager

import pytest

from policies.documents import allow, document
from tests.support.estate import refused, run_ops, unique
from tests.support.legacy import alias, legacy_secret
from tests.support.tampering import bucket_setting

ROLES = "arn:aws:iam::123456789012:role"
POD_TAGS = [
    *("eks-cluster-arn", "eks-cluster-name", "kubernetes-namespace"),
    *("kubernetes-pod-name", "kubernetes-pod-uid", "kubernetes-service-account"),
]
READER = f"{ROLES}/service-role/backup"


@contextmanager
def allowed(estate, role, actions):
    policy = json.dumps(document(allow("", actions, "*")))
    estate.client("iam").put_role_policy(RoleName=role, PolicyName="own", PolicyDocument=policy)
    try:
        yield
    finally:
        estate.client("iam").delete_role_policy(RoleName=role, PolicyName="own")


@pytest.fixture
def stranger(estate):
    """The ARN of a role that may do anything, and is not in the file."""
    iam = estate.client("iam")
    name = unique("stranger-")
    iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps(document()))
    with allowed(estate, name, "*"):
        yield f"{ROLES}/{name}"
    iam.delete_role(RoleName=name)


@pytest.mark.parametrize(
    "session", [{"source_identity": "someone"}, {"transitive_tags": dict.fromkeys(POD_TAGS, "x")}]
)
def test_a_server_with_a_source_identity_or_a_pods_tags_gets_credentials(estate, session):
    key = estate.sandbox.control("access-key", arn=f"{ROLES}/knowledge-server", **session)
    environ = estate.environ("servers") | {"AWS_ACCESS_KEY_ID": key}
    assert run_ops("credentials", "acme/wiki", folder=estate.project, environ=environ).json["SessionToken"]


def test_an_inherited_org_tag_still_gets_nowhere(estate):
    sts = estate.client_as(f"{ROLES}/knowledge-server", "sts", transitive_tags={"org": "acme2"})
    with refused():
        sts.assume_role(
            RoleArn=estate.env.names.org_role_arn("acme"),
            RoleSessionName="test",
            Tags=[{"Key": "project", "Value": "wiki"}],
        )


def test_an_admin_that_is_listed_without_its_path_is_refused_before_it_is_locked_out(estate):
    iam = estate.client("iam")
    name = unique("deployer-")
    arn = iam.create_role(RoleName=name, Path="/team/", AssumeRolePolicyDocument=json.dumps(document()))[
        "Role"
    ]["Arn"]
    environ = estate.environ() | {"AWS_ACCESS_KEY_ID": estate.sandbox.control("access-key", arn=arn)}

    with (
        allowed(estate, name, "*"),
        estate.edited(lambda file: file["principals"]["admins"].append(f"{ROLES}/{name}")),
    ):
        assert f"Write {arn}" in run_ops("deploy", folder=estate.project, environ=environ, status=2).err
    iam.delete_role(RoleName=name)


def test_a_reader_reads_every_org_and_changes_nothing(estate):
    acme = estate.tenant("acme/wiki")
    page = f"wiki/{unique()}"
    acme.put(page)
    s3 = estate.client_as(READER, "s3")
    with allowed(estate, "backup", "s3:*"):
        assert s3.get_object(**acme.at(page))["Body"].read() == b"page"
        assert s3.list_objects_v2(Bucket=acme.bucket, Prefix=acme.prefix + page)["KeyCount"] == 1
        with refused():
            acme.put(page, s3=s3)
        with refused():
            s3.delete_object(**acme.at(page))


def test_a_stranger_can_neither_read_a_secret_nor_remove_its_policy(estate, stranger):
    secrets = estate.client_as(stranger, "secretsmanager")
    for name in (
        estate.instance()["MasterUserSecret"]["SecretArn"],
        estate.env.names.secret("api-signing-key"),
    ):
        with refused():
            secrets.get_secret_value(SecretId=name)
        with refused():
            secrets.delete_resource_policy(SecretId=name)
        with refused():
            secrets.put_resource_policy(SecretId=name, ResourcePolicy=json.dumps(document()))


def test_a_stranger_has_no_other_way_to_key_names(estate, stranger):
    s3 = estate.client_as(stranger, "s3")
    bucket = estate.env.names.bucket()
    with refused():
        s3.list_multipart_uploads(Bucket=bucket)
    with refused():
        s3.put_bucket_logging(Bucket=bucket, BucketLoggingStatus={})
    with refused():
        s3.put_bucket_notification_configuration(Bucket=bucket, NotificationConfiguration={})


def test_usage_role_lists_and_reads_nothing_and_a_stranger_cannot_assume_it(estate, stranger, tenant):
    tenant.put("wiki/page.md")
    request = {"RoleArn": estate.env.names.role_arn(estate.env.names.usage_role), "RoleSessionName": "test"}
    with refused():
        estate.client_as(stranger, "sts").assume_role(**request)
    keys = estate.client("sts", by="servers").assume_role(**request)["Credentials"]
    s3 = estate.client("s3", keys=keys)
    assert len(s3.list_object_versions(Bucket=tenant.bucket, Prefix=tenant.prefix)["Versions"]) == 1
    for call in s3.get_object, s3.delete_object:
        with refused():
            call(**tenant.at("wiki/page.md"))
    with refused():
        tenant.put("wiki/page.md", s3=s3)
    with refused():
        estate.client("kms", keys=keys).generate_data_key(KeyId=tenant.key_arns[-1], KeySpec="AES_256")
    with refused():
        tenant.s3.list_multipart_uploads(Bucket=tenant.bucket, Prefix=tenant.prefix)


def test_a_server_can_tell_absent_from_denied_and_lists_no_tenant(estate):
    s3 = estate.client("s3", by="servers")
    bucket = estate.env.names.bucket()
    with refused("NoSuchKey"):
        s3.get_object(Bucket=bucket, Key=f".hasna/knowledge/wiki/{unique()}")
    for prefix in ".hasna/knowledge/", ".hasna/knowledge/or", ".hasna/knowledge/orgs/acme/":
        with refused():
            s3.list_objects_v2(Bucket=bucket, Prefix=prefix)


def test_an_operator_rotates_where_the_bucket_and_a_legacy_secret_have_keys_of_their_own(estate, org):
    key = estate.client("kms").create_key()["KeyMetadata"]["Arn"]
    path = f"orgs/{org}/webhooks/hook"
    rule = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key}}
    with (
        bucket_setting(
            estate, estate.env.names.bucket(), "bucket_encryption", "ServerSideEncryptionConfiguration"
        ) as (_, write),
        legacy_secret(estate, estate.env.names.secret(path), SecretString="first", KmsKeyId=key) as old_name,
    ):
        write({"Rules": [rule]})
        alias(estate, "sync")
        estate.change("rotate-keys", "--only=webhooks", f"--org={org}")
    legacy = estate.client("secretsmanager").get_secret_value(SecretId=old_name)["SecretString"]
    assert legacy == estate.secret(path) != "first"
