"""A deployment on moto inside this process, with a clock that never waits. It enforces no policy."""

import json
from datetime import UTC, datetime, timedelta

import boto3

from blueprint.names import PUBLISHED_KEY
from blueprint.published import Published
from knowledge_ops.runtime.clock import Clock
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.progress import Progress
from policies import org_role


class FakeClock(Clock):
    """Time passes only when someone sleeps."""

    def __init__(self):
        self.started = datetime.now(UTC)
        self.slept = 0.0

    def set(self, now):
        pass

    def now(self):
        return self.started + timedelta(seconds=self.slept)

    def monotonic(self):
        return self.slept

    def sleep(self, seconds):
        self.slept += seconds


class Said(Progress):
    def __init__(self):
        self.messages = []

    def say(self, message):
        self.messages.append(message)


def publish(env):
    """What a deploy leaves that the library reads: two buckets, the org roles and the published file."""
    s3 = boto3.client("s3", env.region)
    for bucket in env.names.bucket(), env.names.audit_bucket:
        s3.create_bucket(Bucket=bucket)
        s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    iam = boto3.client("iam", env.region)
    keys = {}
    for org, settings in env.orgs.items():
        trust = json.dumps(org_role.trust(env, org))
        iam.create_role(RoleName=env.names.org_role(org), AssumeRolePolicyDocument=trust)
        arn = f"arn:aws:kms:{env.region}:{env.account_id}:key/{org}"
        keys[org] = {env.region: [f"{arn}-{generation}" for generation in settings.generations]}
    published = Published(environment=env, keys=keys, kept_statements={})
    s3.put_object(Bucket=env.names.bucket(), Key=PUBLISHED_KEY, Body=published.to_json())


def deployed(env):
    publish(env)
    return Deployment.open(env, clock=FakeClock(), progress=Said())
