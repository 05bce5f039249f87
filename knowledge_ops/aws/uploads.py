"""Measuring incomplete multipart uploads, which S3 bills and an object listing does not show."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from knowledge_ops.aws.calls import code_of

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client


def list_upload_sizes(s3: S3Client, bucket: str, prefix: str) -> Iterator[tuple[str, int]]:
    """Yield the key of each incomplete upload under `prefix`, and the total size of its parts in bytes."""
    for page in s3.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=prefix):
        for upload in page.get("Uploads", []):
            key = upload["Key"]
            pages = s3.get_paginator("list_parts").paginate(
                Bucket=bucket, Key=key, UploadId=upload["UploadId"]
            )
            try:
                yield key, sum(part["Size"] for parts in pages for part in parts.get("Parts", []))
            except ClientError as error:
                if code_of(error) != "NoSuchUpload":  # It was completed or aborted after the listing.
                    raise
