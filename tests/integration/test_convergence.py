"""Deploys that are killed, lose their state, or are destroyed. Each test has a sandbox of its own."""

import json
import random
import subprocess
from contextlib import contextmanager, suppress

import pytest
from botocore.exceptions import ClientError

from blueprint.names import DEPLOY_KEY, PUBLISHED_KEY
from tests.support.edits import edit_orgs
from tests.support.estate import Estate
from tests.support.kills import kill_deploy

pytestmark = pytest.mark.full
HEAD = """
namespace: example
account_id: "123456789012"
region: us-east-1
authority_id: a
principals:
  admins: [arn:aws:iam::123456789012:role/platform-admin]
  servers: [arn:aws:iam::123456789012:role/knowledge-server]
  operators: ["sso:OnCall"]
  auditors: [arn:aws:iam::123456789012:role/auditor]
orgs:
  acme: {projects: [wiki]}
"""
# An adopted bucket spares the provider's long wait for lifecycle rules.
QUICK = f"{HEAD}adopt: {{buckets: {{default: {{lifecycle: keep}}}}}}\n"
EVERYTHING = f"""{HEAD}
  globex: {{bucket: eu, projects: [wiki]}}
disposable: true
audit: {{mode: governance, data_events: true}}
queues: [import]
buckets:
  default: {{replicate_to: us-west-2, object_lock: {{mode: governance, days: 1}}}}
  eu: {{region: eu-west-1}}
database:
  subnet_ids: [subnet-0a1b2c3d, subnet-4e5f6a7b]
  security_group_ids: [sg-0a1b2c3d]
  schemas: {{knowledge: {{migrations: knowledge-migrations.json}}}}
"""
PAGE = "wiki/page.md"
WITH_A_BAD_POLICY = """
import pulumi
from infra.program import deploy

def spoil(args):
    if args.type_.endswith(":RolePolicy") and args.name == "acme":
        return pulumi.ResourceTransformationResult(args.props | {"role": "absent"}, args.opts)

deploy(pulumi.ResourceOptions(transformations=[spoil]))
"""
OWN_CODE_FAILS = """
from infra.program import deploy

deploy()
raise RuntimeError("a slip of my own")
"""
OWN_RESOURCE_FAILS_LAST = """
import pulumi
from pulumi_aws import iam
from infra.program import deploy

ours = deploy()
iam.RolePolicyAttachment(
    "mine",
    role="absent",
    policy_arn=ours.access.policies["servers"].arn,
    opts=pulumi.ResourceOptions(provider=ours.provider, depends_on=[ours.published]),
)
"""
OUTCOME_CANNOT_BE_WRITTEN = """
from unittest.mock import Mock
from blueprint.errors import OpsError
from infra.program import deploy
from knowledge_ops.operations.deploys import recording

recording.end = Mock(side_effect=OpsError("The trail is out of reach."))
deploy()
"""


@contextmanager
def own_estate(folder, text):
    estate = Estate(folder)
    try:
        estate.create(text)
        yield estate
    finally:
        estate.sandbox.down()


def succeeds(call, **arguments):
    with suppress(ClientError):
        return call(**arguments)
    return None


def live_keys(estate, region=None):
    kms = estate.client("kms", region)
    keys = [kms.describe_key(KeyId=one["KeyId"])["KeyMetadata"] for one in kms.list_keys()["Keys"]]
    return [key for key in keys if key["KeyState"] != "PendingDeletion" and "example/" in key["Description"]]


def moments(estate, org):
    names = estate.env.names
    iam = estate.client("iam")
    role = names.org_role(org)
    lock = {"Bucket": names.bucket(), "Key": ".ops/state/deploy.lock"}
    return {
        "it holds the lock": lambda _: succeeds(estate.client("s3").head_object, **lock),
        "it previews": lambda said: "Loading policy packs" in said,
        "its intent is recorded": lambda _: json.loads(estate.stored(DEPLOY_KEY))["unfinished"],
        "the key exists": lambda _: any(f"/{org}," in key["Description"] for key in live_keys(estate)),
        "the role exists": lambda _: succeeds(iam.get_role, RoleName=role),
        "an older role has changed": lambda _: (
            org in str(iam.list_role_tags(RoleName=names.org_role("acme")))
        ),
        "the key is in the state": lambda said: f"{org}.1 created" in said,
        "the alias exists": lambda _: succeeds(estate.client("kms").describe_key, KeyId=names.key_alias(org)),
        "the role has access": lambda _: succeeds(iam.get_role_policy, RoleName=role, PolicyName="access"),
        "the file is published": lambda _: org in json.loads(estate.stored(PUBLISHED_KEY))["keys"],
    }


def assert_whole(estate, pages):
    estate.reload()
    assert estate.ops("verify", "--json", by="auditors", status=None).json == []
    for name in pages:
        assert estate.tenant(name).get(PAGE) == b"page"
    published = json.loads(estate.stored(PUBLISHED_KEY))["keys"]
    in_use = {arn for regions in published.values() for arn in regions.get("us-east-1", [])}
    assert {key["Arn"] for key in live_keys(estate) if "/orgs/" in key["Description"]} == in_use
    estate.pulumi("preview", "--refresh", "--expect-no-changes", "--parallel=100")


def wipe_state(estate):
    for file in estate.sandbox.folder.glob("state/.pulumi/stacks/*/test.json*"):
        file.unlink()
    estate.sandbox.prepare(estate.env)


def test_after_a_kill_at_any_moment_the_same_file_or_the_previous_one_deploys(tmp_path):
    with own_estate(tmp_path, QUICK) as estate:
        estate.client("s3").create_bucket(Bucket=estate.env.names.bucket())
        kill_deploy(estate, lambda _: live_keys(estate))
        estate.sandbox.up(estate.env)
        pages = ["acme/wiki"]
        estate.tenant("acme/wiki").put(PAGE)
        assert_whole(estate, pages)

        for number, moment in enumerate(moments(estate, "any")):
            print(moment)
            org = f"new{number}"
            previous = estate.file.read_text()
            estate.edit(lambda file, org=org: file["orgs"].update({org: {"projects": ["wiki"]}}))
            if moment == "an older role has changed":
                estate.edit(lambda file, org=org: file.update(tags={"by": org}))
            kill_deploy(estate, moments(estate, org)[moment])
            is_published = org in json.loads(estate.stored(PUBLISHED_KEY))["keys"]
            goes_back = number % 2 and not is_published
            if goes_back:
                estate.file.write_text(previous)
            if moment == "the role exists":
                estate.pulumi("cancel", "--yes")
                estate.up()
            else:
                estate.change("deploy", by="admins")
            estate.reload()
            if not goes_back:
                pages.append(f"{org}/wiki")
                estate.tenant(pages[-1]).put(PAGE)
            assert_whole(estate, pages)
            tags = estate.client("iam").list_role_tags(RoleName=estate.env.names.org_role("acme"))["Tags"]
            assert "by" not in [tag["Key"] for tag in tags]
        assert "unfinished" in [event["outcome"] for event in estate.events("--limit=0")]


def test_a_resource_that_fails_ends_the_deploy_with_its_cause_and_the_next_one_finishes(tmp_path):
    with own_estate(tmp_path, QUICK) as estate:
        estate.client("s3").create_bucket(Bucket=estate.env.names.bucket())
        program = estate.project / "stacks/__main__.py"
        whole = program.read_text()
        program.write_text(WITH_A_BAD_POLICY)
        said = estate.change("deploy", by="admins", status=1).text
        assert "NoSuchEntity" in said
        assert estate.stored(PUBLISHED_KEY) == b"{}"

        program.write_text(whole)
        estate.sandbox.up(estate.env)
        assert_whole(estate, [])


@pytest.mark.parametrize(
    ("failing", "cause"),
    [
        (OWN_CODE_FAILS, "a slip of my own"),
        (OWN_RESOURCE_FAILS_LAST, "NoSuchEntity"),
        (OUTCOME_CANNOT_BE_WRITTEN, "The trail is out of reach."),
    ],
    ids=["code", "resource", "outcome"],
)
def test_plain_pulumi_is_unfinished_if_it_fails_after_our_resources_are_built(tmp_path, failing, cause):
    with own_estate(tmp_path, QUICK) as estate:
        estate.client("s3").create_bucket(Bucket=estate.env.names.bucket())
        estate.sandbox.up(estate.env)
        program = estate.project / "stacks/__main__.py"
        whole = program.read_text()

        program.write_text(failing)
        assert cause in estate.pulumi("up", "--yes", "--skip-preview", "--parallel=100", succeeds=False)
        assert "has not finished" in estate.ops("status", status=1).text

        program.write_text(whole)
        estate.up()
        estate.ops("status")
        deploys = [event["outcome"] for event in estate.events("--limit=0") if event["action"] == "deploy"]
        assert deploys == ["done", "unfinished", "done"]


def test_with_its_state_lost_an_environment_is_taken_back_and_can_be_destroyed_and_made_again(tmp_path):
    with own_estate(tmp_path, EVERYTHING) as estate:
        (tmp_path / "policies").mkdir()  # A user's folder with the name of one of our packages.
        (tmp_path / "policies/__init__.py").touch()
        estate.sandbox.up(estate.env)
        pages = ["acme/wiki", "globex/wiki"]
        for name in pages:
            estate.tenant(name).put(PAGE)
        estate.change("secrets", "put", "orgs/globex/connectors/drive", stdin=b"token")
        login = estate.secret("rds")

        wipe_state(estate)
        assert "database example-knowledge-test" in estate.change("deploy", by="admins").json["taken_back"]
        assert_whole(estate, pages)
        assert estate.secret("rds") == login

        kill_deploy(
            estate, lambda _: not estate.client("rds").describe_db_instances()["DBInstances"], "destroy"
        )
        estate.change("destroy", by="admins")
        assert estate.client("s3").list_buckets()["Buckets"] == []
        assert estate.client("iam").list_policies(Scope="Local")["Policies"] == []
        assert "example-" not in str(estate.client("iam").list_roles()["Roles"])
        assert estate.client("rds").describe_db_instances()["DBInstances"] == []
        assert "QueueUrls" not in estate.client("sqs").list_queues()
        for region in "us-east-1", "us-west-2", "eu-west-1":
            assert live_keys(estate, region) == []
            assert "example/" not in str(estate.client("secretsmanager", region).list_secrets()["SecretList"])
        estate.sandbox.up(estate.env)
        assert_whole(estate, [])


def test_after_random_edits_a_narrowed_deploy_leaves_a_full_preview_nothing_to_do(tmp_path):
    text = f"{QUICK}buckets: {{default: {{replicate_to: us-west-2}}}}\n"
    with own_estate(tmp_path, text) as estate:
        estate.client("s3").create_bucket(Bucket=estate.env.names.bucket())
        estate.edit(lambda file: file["orgs"].update(globex={"projects": ["wiki"]}))
        estate.edit(lambda file: [org.update(bucket="default") for org in file["orgs"].values()])
        estate.sandbox.up(estate.env)
        estate.change("secrets", "put", "orgs/acme/connectors/drive", stdin=b"token")
        for seed in range(6):
            estate.edit(lambda file, seed=seed: edit_orgs(file, random.Random(seed)))
            assert len(estate.change("deploy", by="admins").json["registered_orgs"]) <= 1
            estate.pulumi("preview", "--expect-no-changes", "--parallel=100")

        # Two at once, with a new on-call who must be able to change what `ops` made.
        estate.edit(lambda file: file["principals"].update(operators=["sso:SRE"]))
        estate.reload()
        estate.sandbox.prepare(estate.env)
        both = [estate.start("deploy", "--yes", by="admins") for _ in range(2)]
        said = [process.communicate()[0] for process in both]
        assert sorted(process.returncode for process in both) == [0, 1], said
        estate.sandbox.attach_policies(estate.env)
        environ = estate.sandbox.environ(estate.env, "operators")
        put = ["ops", "secrets", "put", "orgs/acme/connectors/drive", "--yes"]
        subprocess.run(put, cwd=tmp_path, env=environ, input=b"another", check=True)
        assert_whole(estate, [])
