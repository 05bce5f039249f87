"""Buckets and secrets under legacy names, and the `ops alias` commands."""

from contextlib import contextmanager

from tests.support.estate import unique


def alias(estate, *arguments, **options):
    return estate.change("alias", *arguments, by="admins", **options)


def alias_state(estate):
    [row] = estate.ops("alias", "list", "--json", by="admins").json
    return row["state"]


class LegacyBucket:
    """A new bucket, whose objects lie in a folder that no other test uses."""

    def __init__(self, estate):
        self.estate = estate
        self.s3 = estate.client("s3")
        self.bucket = unique("old-")
        self.folder = f"wiki/{unique()}/"
        self.s3.create_bucket(Bucket=self.bucket)

    def aliased_to(self, project):
        return self.estate.publishing(aliases={"buckets": {self.bucket: project}})

    def put(self, name, body=b"old", **more):
        self.s3.put_object(Bucket=self.bucket, Key=self.folder + name, Body=body, **more)

    def get(self, name):
        return self.s3.get_object(Bucket=self.bucket, Key=self.folder + name)["Body"].read()


@contextmanager
def legacy_secret(estate, target, **value):
    """Yields the name of a new secret, which is aliased to `target` meanwhile."""
    name = unique("prod/old/")
    estate.client("secretsmanager").create_secret(Name=name, **value)
    with estate.publishing(aliases={"secrets": {name: target}}):
        yield name
