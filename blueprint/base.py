"""What every section of the environment file shares."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_NAMES_IN_HINT = 12
SLUG = r"(?=.{1,63}\Z)[a-z0-9]+(-[a-z0-9]+)*"


class Section(BaseModel):
    # Validators are built on first use, which keeps the start of `ops` short.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: object) -> object:
        """Treat `key:` with nothing after it as if the key were left out."""
        if given is None:
            return {}
        if not isinstance(given, dict) or None not in given.values():
            return given
        # An unknown key is kept, so that it is still reported.
        fields = cls.model_fields
        return {
            key: value
            for key, value in given.items()
            if value is not None or key not in fields or fields[key].default is None
        }


def shaped(pattern: str, fix: str) -> AfterValidator:
    """Accept only text that matches, and say what to write instead."""
    expression = re.compile(pattern, re.ASCII)

    def check(text: str) -> str:
        if not expression.fullmatch(text):
            raise ValueError(f"{text!r} is not valid: {fix}")
        return text

    return AfterValidator(check)


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint that names the known words closest to a mistyped one."""
    names = sorted(known)
    if close := get_close_matches(name.lower(), names):
        return f"Did you mean {' or '.join(close)}?"
    shown = ", ".join(names[:MAX_NAMES_IN_HINT]) or "none"
    if len(names) > MAX_NAMES_IN_HINT:
        shown += ", ..."
    return f"Known: {shown}."


def is_slug(text: str) -> bool:
    return bool(re.fullmatch(SLUG, text))


Slug = Annotated[
    str,
    shaped(
        SLUG,
        "use up to 63 lower-case letters and digits, with single hyphens inside, such as acme-eu",
    ),
]
Region = Annotated[str, shaped(r"[a-z]{2}-[a-z]+-\d", "use a commercial AWS region, such as eu-west-1")]
Days = Annotated[int, Field(ge=1, le=36500)]

Problem = tuple[tuple[str | int, ...], str]
"""The key path of something wrong in the file, and a message with the fix."""


def repeated(names: Iterable[str]) -> list[str]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def _list_as_mapping(given: object) -> object:
    if isinstance(given, str):
        raise ValueError(f"write a list, such as [{given}]")
    if not isinstance(given, list):
        return given
    if not all(isinstance(name, str) for name in given):
        raise ValueError("write a list of names, or a mapping from each name to its settings")
    if twice := repeated(given):
        raise ValueError(f"{twice[0]!r} is listed twice: remove one")
    return {name: {} for name in given}


ListOrMapping = BeforeValidator(_list_as_mapping)
"""Accepts `[a, b]` as short for `{a: {}, b: {}}`."""
