"""Running one command again and again, with a fault at each of its calls to AWS."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

from knowledge_ops.aws.session import READ_VERBS
from tests.support.faults import KINDS, failing, recording


@dataclass
class Case:
    """A command, what undoes its job before each run, and how to tell that the job is done."""

    line: str
    undo: Callable
    is_done: Callable
    by: str = "operators"
    stdin: bytes = b""
    only: str = ""
    """Part of the names of the calls to try. A key has too few rotations for them all."""


def try_faults(estate, case, depth):
    """Returns how many faults it tried."""

    def undo():
        case.undo()
        assert not case.is_done(), "this case would pass with a command that does nothing"

    def attempt(status):
        return estate.change(*case.line.split(), by=case.by, stdin=case.stdin, status=status)

    undo()
    with recording() as calls:
        attempt(0)
    assert case.is_done()

    faults = _faults(_points(case, calls), depth)
    for fault in faults:
        undo()
        with failing(*fault):
            result = attempt(None)  # A traceback would end the test here.
        assert result.status in (0, 1), (fault, result.text)
        if result.status:
            assert result.err.strip(), fault
            attempt(0)
        assert case.is_done(), (fault, result.text)
    assert estate.ops("audit", "list", "--limit=1", "--json").json[0]["outcome"] == "done"
    return len(faults)


def _points(case, calls):
    """Pairs of an operation and which of its calls to fail: the first and the last."""

    def first(operation):
        return operation, 0

    def last(operation):
        return operation, calls.count(operation) - 1

    operations = {operation for operation in calls if case.only in operation}
    points = set(map(first, operations)) | set(map(last, operations))
    # All commands open and record alike. These two try those reads for the rest.
    if not case.line.startswith(("pause-project", "secrets put")):
        points -= {first("GetCallerIdentity"), first("GetObject")}
        points -= {last("ListObjectVersions"), last("GetObject")}
    return sorted(points)


def _faults(points, depth):
    """`every` tries each kind of fault at each point, and `some` one kind at the first of each write."""
    if depth == "every":
        return [(operation, nth, kind) for operation, nth in points for kind in KINDS]
    writes = [operation for operation, nth in points if nth == 0 and not operation.startswith(READ_VERBS)]
    return [(operation, 0, kind) for operation, kind in zip(writes, cycle(reversed(KINDS)))]
