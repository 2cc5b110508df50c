"""The checks, in the order in which they run and are shown."""

from cores_star.audit import duplicates, leakage, outliers, overlap, quality
from cores_star.audit.material import Material
from cores_star.report.finding import Finding

# Each is given the material and the findings of those before it.
CHECKS = {
    "duplicates": duplicates.check,
    "leakage": leakage.check,
    "quality": quality.check,
    "outliers": outliers.check,
    "overlap": overlap.check,
}


def audit(material: Material) -> dict[str, Finding]:
    findings: dict[str, Finding] = {}
    for name, check in CHECKS.items():
        findings[name] = check(material, findings)
    return findings
