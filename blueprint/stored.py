"""What a deploy stores in S3 for `ops` to read."""

from typing import Self

from pydantic import ValidationError

from blueprint.base import Section
from blueprint.errors import OpsError


class Stored(Section):
    @classmethod
    def from_json(cls, text: bytes) -> Self:
        try:
            # A later release may have deployed, and an older `ops` must still be able to pause.
            return cls.model_validate_json(text, extra="ignore")
        except ValidationError as error:
            first = error.errors()[0]
            raise OpsError(
                f"The deploy's record cannot be read ({cls.__name__} {first['loc']}: {first['msg']}). "
                "Upgrade knowledge-ops to the release that deployed it."
            ) from None
