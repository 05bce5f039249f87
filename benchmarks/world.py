"""A sandbox with an environment of some size, and a way to time a command against it."""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import boto3
import psutil

from benchmarks import tables
from benchmarks.tables import Sample
from blueprint import loader
from blueprint.environment import Environment
from knowledge_ops.sandbox import tools
from knowledge_ops.sandbox.sandbox import Sandbox
from ops_cli import scaffold

if TYPE_CHECKING:
    from types_boto3_iam import IAMClient
    from types_boto3_logs import CloudWatchLogsClient
    from types_boto3_s3 import S3Client

PEERS = ("opentofu ==1.11.5", "s5cmd ==2.3.0", "awscli 2.*")
DELAY_MS = 20
"""Added to each call, as no AWS is as near as loopback."""
RUNS = 3
LONG_SECONDS = 60
"""A job that takes this long runs once."""
ORGS_PER_BUCKET = 250
HEAD = """namespace: example
account_id: "123456789012"
region: us-east-1
authority_id: bench
principals:
  admins: [arn:aws:iam::123456789012:role/platform-admin]
  servers: [arn:aws:iam::123456789012:role/knowledge-server]
"""


Script = str | Callable[[], str]
"""For a shell, or a function that prepares a run and returns its script."""


class World:
    def __init__(self, folder: Path, orgs: int, *, with_stack: bool = True) -> None:
        self.folder = folder
        self.orgs = orgs
        self.sandbox = Sandbox(folder)
        self.file = folder / "stacks/bench.yaml"
        self.calls_elsewhere: Callable[[], int] = lambda: 0
        """A running count of those that another server than moto has answered."""
        scaffold.init(folder, "bench")
        self.write(orgs)
        start = self.sandbox.prepare if with_stack else self.sandbox.start
        start(self.env, output=sys.stderr)
        self.peers = tools.install(PEERS, output=sys.stderr) / "bin"
        self.read_environ()
        self._session = boto3.Session(self.environ["AWS_ACCESS_KEY_ID"], "sandbox", region_name="us-east-1")

    def read_environ(self) -> None:
        self.environ = self.sandbox.environ(self.env)
        # After the sandbox's scripts and our Python, and before any `aws` that the machine has.
        path = self.environ["PATH"].split(":")
        path.insert(2, str(self.peers))
        self.environ["PATH"] = ":".join(path)
        # Containers set these. `aws` would compile its source at each start, and take several times as long.
        for name in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED":
            self.environ.pop(name, None)

    @property
    def env(self) -> Environment:
        return loader.load(self.file)

    def write(self, orgs: int, more: str = "") -> None:
        """Write the file with this many orgs. The first size decides the buckets, so that no org moves."""
        bucket_count = math.ceil(self.orgs / ORGS_PER_BUCKET)
        buckets = ["default", *(f"b{number}" for number in range(1, bucket_count))]
        lines = ["buckets:", *(f"  {bucket}: {{}}" for bucket in buckets), "orgs:"]
        for number in range(orgs):
            bucket = buckets[number % len(buckets)]
            retention = ", retention: {logs: 30}" if number == 0 else ""
            lines.append(f"  org{number}: {{bucket: {bucket}, projects: [wiki, support]{retention}}}")
        self.file.write_text(HEAD + more + "\n".join(lines) + "\n")

    def iam(self) -> IAMClient:
        return self._session.client("iam", endpoint_url=self.sandbox.url)

    def logs(self) -> CloudWatchLogsClient:
        return self._session.client("logs", endpoint_url=self.sandbox.url)

    def s3(self) -> S3Client:
        return self._session.client("s3", endpoint_url=self.sandbox.url)

    def set_up(self, script: str) -> None:
        """Run a script that is not measured."""
        self._time(script, delay_ms=0)

    def race(self, job: str, ours: Script, peers: Mapping[str, Script], runs: int = RUNS) -> Sample:
        """Add a row for each peer, and return our own figures."""
        our_median, *medians = self.medians([ours, *peers.values()], runs)
        tables.add_race(job, our_median, dict(zip(peers, medians, strict=True)))
        return our_median

    def alone(self, job: str, ours: Script, runs: int = RUNS) -> None:
        tables.add_growth(job, *self.medians([ours], runs))

    def medians(self, scripts: list[Script], runs: int) -> list[Sample]:
        """They take turns."""
        samples: list[list[Sample]] = [[] for _ in scripts]
        for _ in range(runs):
            for script, so_far in zip(scripts, samples, strict=True):
                if not so_far or so_far[0].seconds < LONG_SECONDS:
                    so_far.append(self._time(script if isinstance(script, str) else script(), DELAY_MS))
        return list(map(_median, samples))

    def _time(self, script: str, delay_ms: int) -> Sample:
        """A failure ends the benchmarks."""
        before = self.sandbox.control("meter", delay_seconds=delay_ms / 1000)
        calls_before = self.calls_elsewhere()
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            process = psutil.Popen(
                ["bash", "-ec", script],
                cwd=self.folder,
                env=self.environ,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
            )
            peak_bytes = _peak_memory_until_exit(process, started)
            seconds = time.perf_counter() - started
            if process.returncode:
                log.seek(0)
                sys.exit(f"{script}\nfailed:\n{log.read().decode()[-3000:]}")
        after = self.sandbox.control("meter", delay_seconds=0)
        sample = Sample(
            seconds=seconds,
            megabytes=peak_bytes / 1e6,
            calls=sum(after["calls"].values()) + self.calls_elsewhere() - calls_before,
            moto_seconds=after["cpu_seconds"] - before["cpu_seconds"],
        )
        print(f"{' '.join(script.split())[-70:]}: {sample}", file=sys.stderr, flush=True)
        return sample


def _median(samples: list[Sample]) -> Sample:
    """By time. Of two in the middle, the faster."""
    by_time = sorted(samples, key=lambda sample: sample.seconds)
    return by_time[(len(by_time) - 1) // 2]


def _peak_memory_until_exit(process: psutil.Popen, started: float) -> int:
    """In bytes, summed over the process and its descendants."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        # Sampling takes CPU from the command, so a long run is sampled less often.
        is_young = time.perf_counter() - started < 2
        _wait(process, 0.05 if is_young else 0.5)
    return peak


def _wait(process: psutil.Popen, seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    while process.poll() is None and time.perf_counter() < deadline:
        time.sleep(0.003)


@contextmanager
def world(orgs: int, *, with_stack: bool = True) -> Iterator[World]:
    """A throwaway project with this many orgs, and its sandbox with nothing deployed yet."""
    with tempfile.TemporaryDirectory(prefix="knowledge-ops-bench-") as folder:
        try:
            yield World(Path(folder), orgs, with_stack=with_stack)
        finally:
            Sandbox(Path(folder)).down()
