"""The `aliases` block of the environment file: legacy names, and what they are now called."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from blueprint.base import Section, shaped

WORKSPACE = "workspace"
MAX_CHAIN = 32
SECRET_ARN = re.compile(r"arn:aws:secretsmanager:[^:]*:\d{12}:secret:(.+)")
RANDOM_SUFFIX = re.compile(r"-[A-Za-z0-9]{6}$")
SecretName = Annotated[str, shaped(r"[\w/+=.@-]{1,512}", "use a secret's name, not its ARN, with no spaces")]


def _normalise_place(location: str) -> str:
    bare = location.removeprefix("s3://").rstrip("/")
    if bare == ".hasna/knowledge":
        return WORKSPACE
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,62}(/.+)?", bare):
        raise ValueError(
            f"{location!r} is not valid: use bucket or bucket/prefix on the left, "
            f"and org/project or {WORKSPACE} on the right"
        )
    return bare


Place = Annotated[str, AfterValidator(_normalise_place)]
"""`bucket`, `bucket/prefix`, `org/project` or `workspace`, with no scheme and no closing slash."""


def follow(links: Mapping[str, str], name: str) -> str | None:
    """The end of the chain that starts at this name, or None if it runs in a circle or is too long."""
    for _ in range(MAX_CHAIN + 1):
        if name not in links:
            return name
        name = links[name]
    return None


class Aliases(Section):
    secrets: dict[SecretName, SecretName] = Field({}, description="Legacy secret name: canonical name.")
    buckets: dict[Place, Place] = Field(
        {}, description="Legacy `bucket` or `bucket/prefix`: `org/project`, or `workspace`."
    )

    def legacy_secret(self, text: str) -> str | None:
        """The declared legacy name that this name or ARN spells."""
        spellings = [text]
        if arn := SECRET_ARN.fullmatch(text):
            # A full ARN ends in six random characters, and a partial one does not.
            spellings = [RANDOM_SUFFIX.sub("", arn[1]), arn[1]]
        return next((name for name in spellings if name in self.secrets), None)

    def secret(self, text: str) -> str | None:
        """The canonical name, if this is a legacy one."""
        legacy = self.legacy_secret(text)
        return follow(self.secrets, legacy) if legacy else None

    def legacy_place(self, text: str) -> str | None:
        """The declared bucket or prefix that holds this URI."""
        path = text.removeprefix("s3://") + "/"
        return next((place for place in self.buckets if path.startswith(f"{place}/")), None)
