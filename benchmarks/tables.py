"""The results. Each goes to stderr as it comes, and the tables to stdout at the end."""

import sys
from dataclasses import dataclass

BESIDE_PEERS = ["| Job | Ours | Peer | Its figure | Ratio | MB, ours / its |", "|---|--:|---|--:|--:|--:|"]
GROWTH = ["| Job | Seconds | Calls | MB |", "|---|--:|--:|--:|"]
NEIGHBOUR = [
    "| One org's load | Its responses | Other org's p99, ms | Other org's errors | Peak RSS, MB |",
    "|---|---|--:|--:|--:|",
]
HEADING_LINES = 2


@dataclass(frozen=True)
class Sample:
    seconds: float
    megabytes: float
    calls: int
    moto_seconds: float
    """Local AWS's own CPU time. It answers one call at a time, so no client can be quicker."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.calls} calls, moto busy for {self.moto_seconds:.2f} s"


def add_race(job: str, ours: Sample, peers: dict[str, Sample]) -> None:
    for name, peer in peers.items():
        memory = f"{ours.megabytes:.0f} / {peer.megabytes:.0f}"
        ratio = peer.seconds / ours.seconds
        add_comparison(job, _seconds(ours), f"`{name}`", _seconds(peer), ratio, memory)


def add_comparison(job: str, ours: str, peer: str, its: str, ratio: float | None, memory: str = "") -> None:
    _add(BESIDE_PEERS, job, ours, peer, its, f"{ratio:.1f}x" if ratio else "", memory)


def add_growth(job: str, ours: Sample) -> None:
    _add(GROWTH, job, f"{ours.seconds:.1f}", f"{ours.calls:,}", f"{ours.megabytes:.0f}")


def add_neighbour(load: str, statuses: str, p99_ms: float, error_count: int, rss_mb: float) -> None:
    _add(NEIGHBOUR, load, statuses, f"{p99_ms:.0f}", str(error_count), f"{rss_mb:.0f}")


def print_all() -> None:
    for table in BESIDE_PEERS, GROWTH, NEIGHBOUR:
        if len(table) > HEADING_LINES:
            print("\n".join(table), end="\n\n")


def _seconds(sample: Sample) -> str:
    return f"{sample.seconds:.3g} s"


def _add(table: list[str], *cells: str) -> None:
    table.append(f"| {' | '.join(cells)} |")
    print(table[-1], file=sys.stderr, flush=True)
