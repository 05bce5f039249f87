"""What the gateway keeps of its requests: a line in the log for each, and sums for `ops usage`."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass
from datetime import UTC, datetime

from pydantic_core import to_json

from knowledge_ops.gateway.callers import Caller
from knowledge_ops.gateway.database import Database
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.postgres.profiles.knowledge.tokens import PREFIX

SECONDS_PER_DAY = 86400
FLUSH_SECONDS = 0.02
MAX_HEADER_LENGTH = 200
TOKEN = re.compile(rf"{PREFIX}\S*")
# Gateways add rows in one order, so that they cannot deadlock. A key that a pause has locked is skipped.
SAVE = """
    WITH used AS (
        UPDATE api_keys SET last_used_at = now()
        WHERE kid IN (SELECT kid FROM api_keys WHERE kid = ANY ($1::text[]) FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO knowledge_ops.traffic AS so_far
    SELECT tenant_id, date '1970-01-01' + day, requests, bytes_in, bytes_out
    FROM unnest($2::text[], $3::integer[], $4::bigint[], $5::bigint[], $6::bigint[])
        AS more (tenant_id, day, requests, bytes_in, bytes_out)
    ORDER BY 1, 2
    ON CONFLICT (tenant_id, day) DO UPDATE
    SET requests = so_far.requests + excluded.requests,
        bytes_in = so_far.bytes_in + excluded.bytes_in,
        bytes_out = so_far.bytes_out + excluded.bytes_out
"""


class Log:
    """JSON lines. They are written a few at a time, which is much quicker."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._lines: list[dict[str, object]] = []

    def add(self, fields: dict[str, object]) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)
        fields["time"] = datetime.now(UTC)
        self._lines.append(fields)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            self._write(b"\n".join(map(to_json, lines)) + b"\n")


def without_tokens(text: str) -> str:
    """A caller's own text, cut to length."""
    if PREFIX in text:
        text = TOKEN.sub("[token]", text)
    return text[:MAX_HEADER_LENGTH]


@dataclass(slots=True)
class Traffic:
    requests: int = 0
    bytes_in: int = 0
    bytes_out: int = 0

    def add(self, requests: int, bytes_in: int, bytes_out: int) -> None:
        self.requests += requests
        self.bytes_in += bytes_in
        self.bytes_out += bytes_out


class Meter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._kids: set[str] = set()
        self._unsaved: defaultdict[tuple[str, int], Traffic] = defaultdict(Traffic)
        """By tenant and day."""

    def count(self, caller: Caller, bytes_in: int, bytes_out: int) -> None:
        self._kids.add(caller.kid)
        self._unsaved[caller.project.id, int(time.time() // SECONDS_PER_DAY)].add(1, bytes_in, bytes_out)

    async def save(self) -> None:
        """Add the sums to the database. If that fails they wait for the next time."""
        if not self._unsaved:
            return
        kids, self._kids = self._kids, set()
        sums, self._unsaved = self._unsaved, defaultdict(Traffic)
        rows = [(*place, *astuple(traffic)) for place, traffic in sums.items()]
        try:
            await self._database.fetch_row_as("(traffic)", SAVE, list(kids), *zip(*rows, strict=True))
        except ApiError:
            self._kids |= kids
            for place, traffic in sums.items():
                self._unsaved[place].add(*astuple(traffic))
            raise
