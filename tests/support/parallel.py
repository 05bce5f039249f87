"""Many calls to the sandbox at once."""

from concurrent.futures import ThreadPoolExecutor


def in_parallel(function, items):
    """The results, in the order of the items."""
    with ThreadPoolExecutor(4) as executor:
        return list(executor.map(function, items))
