"""What an alias may point at, and what a legacy name is now called."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from blueprint import secrets
from blueprint.aliases import MAX_CHAIN, WORKSPACE, follow
from blueprint.base import Problem, nearest
from blueprint.environment import Environment, PhysicalBucket, Tenant
from blueprint.errors import InputError
from blueprint.names import WORKSPACE_PREFIX


@dataclass(frozen=True)
class Destination:
    """Where a legacy bucket's objects belong."""

    bucket: PhysicalBucket
    prefix: str
    tenant: Tenant | None
    """None for the package's own workspace."""

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket.name}/{self.prefix}"


def resolve(env: Environment, name: str) -> str:
    """The canonical name of a legacy secret's name or ARN, or the canonical URI of an `s3://` one."""
    if not name.startswith("s3://") and (canonical := env.aliases.secret(name)):
        return canonical
    if place := env.aliases.legacy_place(name):
        rest = name.removeprefix("s3://").removeprefix(place).removeprefix("/")
        return destination(env, place).uri + rest
    if name in env.aliases.secrets.values():
        return name
    hint = nearest(name, [*env.aliases.secrets, *env.aliases.buckets])
    raise InputError(f"{name!r} is not a legacy name. {hint}")


def destination(env: Environment, place: str) -> Destination:
    """Follow a legacy `bucket` or `bucket/prefix` to the end of its chain."""
    target = str(follow(env.aliases.buckets, place))
    if target == WORKSPACE:
        return Destination(env.home_bucket("default"), WORKSPACE_PREFIX, None)
    tenant = env.tenant(target)
    return Destination(tenant.bucket, tenant.prefix, tenant)


def problems(env: Environment) -> Iterator[Problem]:
    """Everything that is wrong in the file's `aliases` block."""
    yield from _link_problems(env, "secrets", env.aliases.secrets, _secret_problem)
    yield from _link_problems(env, "buckets", env.aliases.buckets, _bucket_problem)
    for outer, inner in pairwise(sorted(f"{place}/" for place in env.aliases.buckets)):
        if inner.startswith(outer):
            message = f"this lies inside {outer[:-1]}, so its objects would have two homes: remove one"
            yield ("aliases", "buckets", inner[:-1]), message


def _link_problems(
    env: Environment,
    kind: str,
    links: Mapping[str, str],
    problem_of: Callable[[Environment, str, str], str | None],
) -> Iterator[Problem]:
    first_source: dict[str, str] = {}
    for legacy, target in links.items():
        path = ("aliases", kind, legacy)
        if follow(links, legacy) is None:
            yield (
                path,
                f"this chain runs in a circle, or is over {MAX_CHAIN} long: end it at a canonical name",
            )
        elif (first := first_source.setdefault(target, legacy)) != legacy:
            yield path, f"{first} also points at {target}, and one would overwrite the other: change one"
        elif problem := problem_of(env, legacy, target):
            yield path, problem


def _secret_problem(env: Environment, legacy: str, target: str) -> str | None:
    for name in legacy, target:
        path = env.names.secret_path(name) or ""
        if any(spec.path == path for spec in secrets.DEPLOYED):
            return f"the deploy owns {name}: choose another name, or use `adopt`"
        org = secrets.org_of(path)
        if org is not None and org not in env.orgs:
            return f"there is no org {org!r}. {nearest(org, env.orgs)}"
    return None


def _bucket_problem(env: Environment, legacy: str, target: str) -> str | None:
    ours = [bucket.name for bucket in env.all_buckets]
    if legacy == WORKSPACE or legacy.partition("/")[0] in ours:
        return "this bucket is ours, not a legacy one: use `adopt` for it"
    try:
        destination(env, legacy)
    except InputError as error:
        return str(error)
    return None
