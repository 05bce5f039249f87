"""An operator's commands, beside the `aws` calls that do the same."""

import time
from datetime import UTC, datetime

from benchmarks.world import World, world
from blueprint.names import PUBLISHED_KEY, project_prefix
from knowledge_ops.aws.published import read_published
from knowledge_ops.runtime.clock import iso_time
from policies.controls import Control, pause_named
from policies.documents import to_json

DAMAGED = 50


def small() -> None:
    with world(10) as here:
        here.set_up("ops deploy --yes")
        restore(here)
        pause(here)
        here.race("Start", "ops --help", {"aws --version": "aws --version"}, runs=9)


def pause(here: World) -> None:
    env = here.env
    role = env.names.org_role("org0")
    audit = env.names.audit_bucket
    bucket = env.names.bucket()
    same_calls = f"""
        aws sts get-caller-identity
        aws s3api get-object --bucket {bucket} --key {PUBLISHED_KEY} published.json
        aws iam list-role-policies --role-name {role}
        aws iam get-role-policy --role-name {role} --policy-name access
        aws iam put-role-policy --role-name {role} --policy-name pause.support \
            --policy-document '{to_json(Control("pause", "support").policy(env, "org0"))}'
        read -r key _ < <(aws sts assume-role --role-arn {env.names.role_arn(role)} --role-session-name b1 \
            --tags Key=project,Value=support --query Credentials.AccessKeyId --output text)
        AWS_ACCESS_KEY_ID=$key aws s3api list-objects-v2 --bucket {bucket} \
            --prefix {project_prefix("org0", "support")} 2>&1 | grep 'explicit deny'
        head=$(aws s3api list-object-versions --bucket {audit} --prefix events/ --max-keys 1 --no-paginate \
            --query 'Versions[0].Key' --output text)
        aws s3api get-object --bucket {audit} --key $head event.json
        aws s3api put-object --bucket {audit} --key peer/event --body event.json
    """

    def afresh() -> str:
        for name in here.iam().list_role_policies(RoleName=role)["PolicyNames"]:
            if pause_named(name):
                here.iam().delete_role_policy(RoleName=role, PolicyName=name)
        return "ops pause-project org0/wiki --yes"

    here.race(f"Pause a project, {here.orgs:,} orgs", afresh, {"aws": same_calls})


def restore(here: World) -> None:
    """The peer copies back each first version, and keeps no record."""
    s3 = here.s3()
    bucket = here.env.names.bucket()
    folder = project_prefix("org1", "wiki") + "wiki/"
    published = read_published(s3, here.env)
    assert published
    key = published.org_keys("org1").current
    names = [f"{folder}{number}.md" for number in range(DAMAGED)]

    def write(body: bytes) -> None:
        for name in names:
            s3.put_object(Bucket=bucket, Key=name, Body=body, ServerSideEncryption="aws:kms", SSEKMSKeyId=key)

    def require_sound() -> None:
        for name in names:
            assert s3.get_object(Bucket=bucket, Key=name)["Body"].read() == b"sound", (
                f"{name} is not restored"
            )

    def overwritten(script: str) -> str:
        require_sound()  # After the run before this one.
        write(b"damaged")
        return script

    write(b"sound")
    time.sleep(1)
    as_of = iso_time(datetime.now(UTC))
    time.sleep(1)
    copy = f"aws s3api copy-object --bucket {bucket} --key $0 --copy-source {bucket}/$0?versionId=$1"
    peer = f"""
        aws s3api list-object-versions --bucket {bucket} --prefix {folder} --output text \
            --query "Versions[?LastModified<'{as_of}'].[Key,VersionId]" |
        xargs -L1 -P16 bash -ec '{copy} --server-side-encryption aws:kms --ssekms-key-id {key}'
    """
    ours = f"ops restore org1/wiki wiki/ --as-of {as_of} --yes"
    here.race(
        f"Restore {DAMAGED} objects", lambda: overwritten(ours), {"xargs aws": lambda: overwritten(peer)}
    )
    require_sound()


def rotate(here: World) -> None:
    """The peer rotates OpenTofu's keys."""
    verbs = ("list-key-rotations", "rotate-key-on-demand", "list-key-rotations")
    calls = "; ".join(f"aws kms {verb} --key-id $0" for verb in verbs)
    query = "Aliases[?contains(AliasName, '/peer/')].TargetKeyId"
    keys = f'aws kms list-aliases --output text --query "{query}"'
    peer = f"{keys} | xargs -n1 -P16 bash -ec '{calls}'"
    here.race(f"Rotate keys, {here.orgs:,} orgs", "ops rotate-keys --yes", {"xargs aws": peer})
