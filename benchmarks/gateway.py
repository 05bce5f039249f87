"""The gateway, beside the package's own server on the same PostgreSQL. docs/performance.md has the set-up."""

import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import urllib3

from benchmarks import tables
from blueprint import loader
from blueprint.environment import Environment
from knowledge_ops.aws.parallel import parallel_map
from knowledge_ops.postgres.profiles.knowledge import notes
from knowledge_ops.sandbox import gateway as local
from knowledge_ops.sandbox import tools
from knowledge_ops.sandbox.postgres import Postgres
from knowledge_ops.sandbox.sandbox import Sandbox
from ops_cli import scaffold

HERE = Path(__file__).parent
NOTES = int(os.environ.get("NOTES", "20000"))
WORDS = int(os.environ.get("WORDS", "40"))
RUNS = 5
WRK_OPTIONS = ["--threads=1", "--connections=16", "--duration=3s", f"--script={HERE / 'notes.lua'}"]
TITLE = "Benchmark"


def gateway() -> None:
    """Reading a note, adding one, and downloading all. PEER is a URL, and PROJECT its sandbox's folder."""
    peer = os.environ.get("PEER")
    if peer and not os.environ.get("PROJECT"):
        sys.exit("A peer must share our PostgreSQL, so give its sandbox's folder as PROJECT.")
    with (
        deploy_project() as (sandbox, env),
        local.running(sandbox, env, sandbox.folder / "gateway.log") as ours,
    ):
        token = issue_token(sandbox, env, "bench/notes")
        urls = [ours.url, peer] if peer else [ours.url]
        _fill(sandbox, urls, token)
        _compare(f"Gateway: download {NOTES:,} notes", "s", urls, partial(_download, token))
        _compare("Gateway: read a note", "a second", urls, partial(_per_second, "read", token))
        _compare("Gateway: add a note", "a second", urls, partial(_per_second, "add", token))


@contextmanager
def deploy_project() -> Iterator[tuple[Sandbox, Environment]]:
    if project := os.environ.get("PROJECT"):
        sandbox = Sandbox(Path(project).resolve())
        yield sandbox, loader.load(sandbox.project / f"stacks/{sandbox.selected}.yaml")
        return
    with tempfile.TemporaryDirectory(prefix="knowledge-ops-bench-") as folder:
        sandbox = Sandbox(Path(folder))
        scaffold.init(sandbox.project, "bench")
        for file in HERE / "bench.yaml", HERE.parent / "stacks/knowledge-migrations.json":
            shutil.copy(file, sandbox.project / "stacks")
        env = loader.load(sandbox.project / "stacks/bench.yaml")
        try:
            sandbox.up(env)
            yield sandbox, env
        finally:
            sandbox.down()


def issue_token(sandbox: Sandbox, env: Environment, project: str) -> str:
    command = [sys.executable, "-m", "ops_cli", "api-key", "issue", project, "--yes", "--json"]
    result = subprocess.run(
        command, cwd=sandbox.project, env=sandbox.environ(env), capture_output=True, check=True
    )
    return str(json.loads(result.stdout)["token"])


def generate_content(number: int) -> str:
    chance = random.Random(number)
    return " ".join(f"word{int(chance.paretovariate(0.3)) % 50_000}" for _ in range(WORDS))


def _fill(sandbox: Sandbox, urls: list[str], token: str) -> None:
    """Each server gets the same notes, through its API, in place of those of an earlier run."""
    http = urllib3.PoolManager(maxsize=4, headers={"x-api-key": token})

    def add(url: str, number: int) -> None:
        note = {"id": f"n{number}", "title": TITLE, "content": generate_content(number), "tags": ["a", "b"]}
        assert http.request("POST", f"{url}/v1/notes", json=note).status == 201

    with Postgres.all_in(sandbox.folder)[0].superuser("knowledge") as database:
        notes.erase(database, "bench.notes")
        database.execute("DELETE FROM knowledge_items WHERE title = %s AND tenant_id IS NULL", [TITLE])
        database.execute("VACUUM FULL")
        for url in urls:
            list(parallel_map(partial(add, url), range(NOTES), 4))
        database.execute("VACUUM ANALYZE")  # As autovacuum would within a minute.


def _compare(job: str, unit: str, urls: list[str], measure: Callable[[str], float]) -> None:
    """The servers take turns, and each figure is a median."""

    def shown(figure: float) -> str:
        return f"{figure:.2f} s" if unit == "s" else f"{figure:,.0f} {unit}"

    runs = [[measure(url) for url in urls] for _ in range(RUNS)]
    ours, *peers = map(statistics.median, zip(*runs, strict=True))
    if not peers:
        tables.add_comparison(job, shown(ours), "", "", None)
    for peer in peers:
        ratio = peer / ours if unit == "s" else ours / peer
        tables.add_comparison(job, shown(ours), "The package's server", shown(peer), ratio)


def _download(token: str, url: str) -> float:
    """The CLI's requests, one after another. The client's own parsing is not timed."""
    pages = []
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        started = time.perf_counter()
        for offset in range(0, NOTES + 1, 200):
            path = f"/v1/notes?includeArchived=true&limit=200&offset={offset}"
            connection.request("GET", path, headers={"x-api-key": token})
            pages.append(connection.getresponse().read())
        seconds = time.perf_counter() - started
    if sum(len(json.loads(page)["items"]) for page in pages) != NOTES:
        sys.exit(f"{url} did not give exactly {NOTES} notes. Use a sandbox that holds no others.")
    return seconds


def _per_second(job: str, token: str, url: str) -> float:
    body = json.dumps({"title": TITLE, "content": generate_content(0), "url": None, "tags": ["a", "b"]})
    settings = {"JOB": job, "TOKEN": token, "NOTES": str(NOTES), "BODY": body, "RUN": os.urandom(4).hex()}
    wrk = tools.install(("wrk 4.*",), output=sys.stderr) / "bin/wrk"
    said = subprocess.check_output([wrk, *WRK_OPTIONS, url], env=os.environ | settings, text=True)
    if "Non-2xx" in said or "Socket errors" in said:
        sys.exit(f"Some requests to {url} failed:\n{said}")
    return float(re.findall(r"Requests/sec:\s+(\S+)", said)[0])
