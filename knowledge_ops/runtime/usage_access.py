"""S3 clients with the list-only usage role."""

import threading
import time
from typing import TYPE_CHECKING

from blueprint.names import Names
from knowledge_ops.aws.session import APP_ID, Aws

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

CLIENT_REUSE_SECONDS = 300
"""A session lasts one hour, so a listing has at least 55 minutes."""


class UsageAccess:
    def __init__(self, aws: Aws, names: Names) -> None:
        self._aws = aws
        self._role_arn = names.role_arn(names.usage_role)
        self._clients: dict[str, tuple[S3Client, float]] = {}
        self._lock = threading.Lock()

    def get_client(self, region: str) -> S3Client:
        """Return a client for `region`, and assume the role again if the cached session is not recent."""
        with self._lock:
            if region not in self._clients or time.monotonic() > self._clients[region][1]:
                response = self._aws.sts().assume_role(RoleArn=self._role_arn, RoleSessionName=APP_ID)
                client = self._aws.s3_as(response["Credentials"], region)
                self._clients[region] = client, time.monotonic() + CLIENT_REUSE_SECONDS
            return self._clients[region][0]
