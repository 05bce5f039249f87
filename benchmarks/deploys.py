"""Plans, deploys and `verify`, beside OpenTofu."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks import daily, tables
from benchmarks.tofu import APPLY, PLAN, Tofu
from benchmarks.world import Script, World, world

DEPLOY = "ops deploy --yes"
NO_CHECKPOINTS = "PULUMI_EXPERIMENTAL=true PULUMI_SKIP_CHECKPOINTS=true"
QUICK_PLAN = {"tofu plan -refresh=false": f"{PLAN} -refresh=false"}
Edit = Callable[[Path], str]
"""It changes a file, and returns the options that confine OpenTofu to that change."""


def medium() -> None:
    with world(200) as here:
        tofu = Tofu(here)
        here.race("First deploy, 200 orgs", DEPLOY, {"tofu apply": APPLY})
        here.race("Full preview, 200 orgs", "pulumi preview --parallel 100 --expect-no-changes", QUICK_PLAN)
        _at_each_size(here, tofu)
        here.race("Add a project, 200 orgs", _ours(here, _add_project), _peers(tofu, _add_project))
        here.race("Change an org's retention, 200 orgs", _ours(here, _keep_logs), _peers(tofu, _keep_logs))
        daily.rotate(here)


def large() -> None:
    with world(1000) as here:
        tofu = Tofu(here)
        here.set_up(f"{NO_CHECKPOINTS} {DEPLOY} & ours=$!; {APPLY}; wait $ours")
        _at_each_size(here, tofu)


def state_in_s3() -> None:
    """The others keep Pulumi's state in a folder, as OpenTofu's is."""
    with world(200, with_stack=False) as here:
        here.set_up("ops bootstrap --yes")
        here.read_environ()
        here.alone("First deploy with the state in S3, 200 orgs", DEPLOY)
        here.alone("Add an org with the state in S3, 200 orgs", _ours(here, _add_org))


def _at_each_size(here: World, tofu: Tofu) -> None:
    def race(name: str, ours: Script, peers: Mapping[str, Script]) -> None:
        job = f"{name}, {here.orgs:,} orgs"
        tables.add_growth(job, here.race(job, ours, peers))

    with _one_more_org(here, tofu):
        race("Review a change", "ops plan", QUICK_PLAN)
    race("Verify", "ops verify", {"tofu plan": PLAN})
    race("Add an org", _ours(here, _add_org), _peers(tofu, _add_org))
    here.alone(f"Measure each org's cost, {here.orgs:,} orgs", "ops cost --actual")
    here.alone(f"Write the report, {here.orgs:,} orgs", "ops report --output report.html")


@contextmanager
def _one_more_org(here: World, tofu: Tofu) -> Iterator[None]:
    """In both files, until the end of the block."""
    texts = {file: file.read_text() for file in (here.file, tofu.file)}
    for file in texts:
        _add_org(file)
    tofu.write()
    yield
    for file, text in texts.items():
        file.write_text(text)
    tofu.write()


def _ours(here: World, edit: Edit) -> Script:
    def prepare() -> str:
        edit(here.file)
        return DEPLOY

    return prepare


def _peers(tofu: Tofu, edit: Edit) -> dict[str, Script]:
    def prepare(*, is_targeted: bool) -> str:
        targets = edit(tofu.file)
        tofu.write()
        return f"{APPLY} {targets}" if is_targeted else APPLY

    return {
        "tofu apply": lambda: prepare(is_targeted=False),
        "tofu apply -target": lambda: prepare(is_targeted=True),
    }


def _add_org(file: Path) -> str:
    text = file.read_text()
    org = f"org{text.count('projects:')}"
    file.write_text(f"{text}  {org}: {{projects: [wiki]}}\n")
    return f"-target=aws_kms_alias.{org} -target=aws_iam_role_policy.{org}"


def _add_project(file: Path) -> str:
    """To an org with no retention. OpenTofu has nothing to change, so its time is that of finding so."""
    text = file.read_text()
    file.write_text(re.sub(r"(  org1: .*?\[)", rf"\1p{len(text)}, ", text))
    return "-target=aws_iam_role_policy.org1"


def _keep_logs(file: Path) -> str:
    """For a day longer each time, which needs no code."""
    text = file.read_text()
    file.write_text(re.sub(r"(?<=logs: )\d+", lambda days: str(int(days[0]) + 1), text, count=1))
    return "-target=aws_s3_bucket_lifecycle_configuration.default"
