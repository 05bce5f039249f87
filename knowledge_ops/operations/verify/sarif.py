"""Findings in SARIF, which code scanning services read."""

from knowledge_ops.aws.calls import Json
from knowledge_ops.operations.verify.finding import Finding

LEVELS = {"critical": "error", "high": "error", "medium": "warning"}


def as_sarif(findings: list[Finding], file: str) -> Json:
    """SARIF wants a place in a file for each, so all point at the top of this one."""
    rules = [{"id": name} for name in sorted({finding.id for finding in findings})]
    run = {
        "tool": {"driver": {"name": "knowledge-ops", "rules": rules}},
        "results": [_result(finding, file) for finding in findings],
    }
    return {"version": "2.1.0", "runs": [run]}


def _result(finding: Finding, file: str) -> Json:
    location = {
        "physicalLocation": {"artifactLocation": {"uri": file}, "region": {"startLine": 1}},
        "logicalLocations": [{"fullyQualifiedName": finding.resource, "kind": "resource"}],
    }
    return {
        "ruleId": finding.id,
        "level": LEVELS[finding.severity],
        "message": {"text": f"{finding.resource}: {finding.message} {finding.fix}"},
        "locations": [location],
        "partialFingerprints": {"resource/v1": f"{finding.id}:{finding.resource}"},
    }
