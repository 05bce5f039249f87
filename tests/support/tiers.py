"""What keeps `make test` short."""

import pytest


def first_few_always(cases, count):
    """The other cases run only in `make test-full`."""
    cases = list(cases)
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.full) for case in cases[count:])]
