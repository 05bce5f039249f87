"""What exists before the shared deploy, for test.yaml to adopt or to alias."""

import json

OLDER_BUCKET = "example-knowledge-test-older"
OLDER_STATEMENT = {
    "Sid": "TheirOwn",
    "Effect": "Deny",
    "Principal": "*",
    "Action": "s3:DeleteObject",
    "Resource": f"arn:aws:s3:::{OLDER_BUCKET}/precious/*",
}


def create(estate):
    policy = {"Version": "2012-10-17", "Statement": [OLDER_STATEMENT]}
    rule = {"ID": "theirs", "Status": "Enabled", "Filter": {"Prefix": "tmp/"}, "Expiration": {"Days": 3}}
    s3 = estate.client("s3")
    s3.create_bucket(Bucket=OLDER_BUCKET)
    s3.put_object(Bucket=OLDER_BUCKET, Key="precious/page.md", Body=b"from before")
    s3.put_bucket_tagging(Bucket=OLDER_BUCKET, Tagging={"TagSet": [{"Key": "owner", "Value": "them"}]})
    s3.put_bucket_policy(Bucket=OLDER_BUCKET, Policy=json.dumps(policy))
    s3.put_bucket_lifecycle_configuration(Bucket=OLDER_BUCKET, LifecycleConfiguration={"Rules": [rule]})
    secrets = estate.client("secretsmanager")
    secrets.create_secret(Name="example/knowledge/test/s3", SecretString="their value", Description="theirs")
    secrets.create_secret(Name="prod/connect/rds/master", SecretString="legacy password")
