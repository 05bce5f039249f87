"""The policy pack, against what a user might add to the program."""

import pytest

from policies.documents import allow, document, to_json
from tests.support.tiers import first_few_always

PREAMBLE = "import pulumi, pulumi_aws as aws\nprotect = pulumi.ResourceOptions(protect=True)\n"
BAD_PROGRAMS = {
    "no-public-bucket": "aws.s3.BucketAcl('mine', bucket='b', acl='public-read')",
    "no-unversioned-bucket": (
        "aws.s3.BucketVersioning('mine', bucket='b', versioning_configuration={'status': 'Suspended'})"
    ),
    "no-bare-bucket": "aws.s3.Bucket('mine', bucket='b', opts=protect)",
    "no-key-without-rotation": "aws.kms.Key('mine', opts=protect)",
    "no-unprotected-data": "aws.secretsmanager.Secret('mine', name='s')",
    "no-open-database": (
        "aws.rds.Instance('mine', instance_class='db.t4g.micro', publicly_accessible=True, opts=protect)"
    ),
    "no-wildcard-allow": f"aws.iam.Policy('mine', policy={to_json(document(allow('', 's3:*', '*')))!r})",
    "no-secret-in-state": (
        "aws.secretsmanager.SecretVersion('mine', secret_id='s', secret_string='hunter2')"
    ),
}


@pytest.fixture(scope="session")
def empty_stack(estate):
    """On a kept deploy it may exist already, so a failure shows in the preview instead."""
    name = "guardrails"
    estate.sandbox.pulumi(estate.env, "stack", "init", name, "--no-select")
    return name


def preview(estate, stack, text, succeeds=False):
    program = estate.project / "stacks/__main__.py"
    before = program.read_text()
    program.write_text(PREAMBLE + text)
    try:
        return estate.pulumi("preview", f"--stack={stack}", succeeds=succeeds)
    finally:
        program.write_text(before)


@pytest.mark.parametrize("name", first_few_always(BAD_PROGRAMS, 1))
def test_each_guardrail_rejects_a_program(estate, empty_stack, name):
    assert f"[mandatory]  {name} " in preview(estate, empty_stack, BAD_PROGRAMS[name])


def test_a_preview_says_what_it_cannot_check_only_of_a_users_own_resources(estate, empty_stack):
    program = "from infra.component import Component\n"
    program += "key = aws.kms.Key('k', enable_key_rotation=True, opts=protect)\n"
    program += "aws.iam.Policy('mine', policy=key.arn)\n"
    program += "aws.iam.Policy('ours', policy=key.arn, opts=Component('Orgs', 'orgs', None).child())"
    assert preview(estate, empty_stack, program, succeeds=True).count("can't run policy") == 1


@pytest.mark.full
def test_the_rules_for_hosting_bind_our_components_and_not_a_users_own_resources(estate, empty_stack):
    ours = "from infra.component import Component\n"
    ours += "aws.cloudwatch.LogGroup('logs', name='l', opts=Component('Service', 'service', None).child())"
    assert "[mandatory]  no-endless-logs " in preview(estate, empty_stack, ours)
    preview(estate, empty_stack, "aws.cloudwatch.LogGroup('logs', name='l')", succeeds=True)
