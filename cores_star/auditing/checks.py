"""The checks, in the order in which they run and are shown."""

from cores_star.auditing import duplicates, leakage, outliers, overlap, quality
from cores_star.auditing.inputs import AuditInputs
from cores_star.report.finding import Finding

# Each is given the audit inputs and the findings of those before it.
CHECKS = {
    "quality": quality.check,
    "duplicates": duplicates.check,
    "leakage": leakage.check,
    "outliers": outliers.check,
    "overlap": overlap.check,
}


def audit(inputs: AuditInputs) -> dict[str, Finding]:
    findings: dict[str, Finding] = {}
    for name, check in CHECKS.items():
        findings[name] = check(inputs, findings)
    return findings
