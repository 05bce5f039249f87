"""An org's KMS keys in one region."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class OrgKeys:
    region: str
    arns: Sequence[str]
    """One for each generation, oldest first."""
    retired_generations: Sequence[int] = ()

    @property
    def current(self) -> str:
        """The key for new data."""
        return self.arns[-1]

    @property
    def by_generation(self) -> dict[int, str]:
        """The ARNs, numbered from 1."""
        return dict(enumerate(self.arns, 1))

    @property
    def usable(self) -> list[str]:
        """The keys that are not retired."""
        return [arn for number, arn in self.by_generation.items() if number not in self.retired_generations]

    def generation_of(self, arn: str | None) -> int | None:
        """None for a key that is not this org's."""
        return next((number for number, own in self.by_generation.items() if own == arn), None)
