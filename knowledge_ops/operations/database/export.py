"""Reading the migrations out of an installed knowledge package, whose own script needs Bun."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from blueprint.errors import InputError

# The bundle as a whole does not run in Node, so only these declarations are cut out and run.
DECLARATIONS = (
    r"^var PG_MIGRATIONS = \[$.*?^\];$",
    r"^var DEFAULT_API_KEYS_TABLE = .*?^function apiKeyMigrations\(.*?^\}$",
)
PRINT = "console.log(JSON.stringify([PG_MIGRATIONS, apiKeyMigrations()]))"
EXTENSIONS = {"id": "knowledge_pg_000_extensions", "sql": "CREATE EXTENSION IF NOT EXISTS pgcrypto"}


def export(package: Path) -> list[dict[str, str]]:
    """The id and SQL of each migration of the package in this folder, in order."""
    bundle = package / "dist/index.js"
    if not bundle.is_file():
        raise InputError(
            f"There is no {bundle}. Give the package's folder, such as node_modules/@hasna/knowledge."
        )
    if not shutil.which("node"):
        raise InputError("This needs Node.js, and `node` is not on the PATH.")
    script = _script(bundle.read_text(encoding="utf-8"))
    node = subprocess.run(["node", "-"], input=script, capture_output=True, encoding="utf-8", check=False)
    if node.returncode:
        raise InputError(
            f"The migrations are not where version 0.2.98 has them in {bundle}. "
            f"Node said:\n{node.stderr[-500:]}"
        )
    steps, api_keys = json.loads(node.stdout)
    numbered = [{"id": f"knowledge_pg_{number:03}", "sql": sql} for number, sql in enumerate(steps, 1)]
    return [dict(EXTENSIONS), *numbered, *api_keys]


def _script(source: str) -> str:
    """JavaScript that prints the migrations. If a declaration is missing, Node says which."""
    matches = [re.search(pattern, source, re.MULTILINE | re.DOTALL) for pattern in DECLARATIONS]
    declarations = [match[0] for match in matches if match]
    return "\n".join([*declarations, PRINT])
