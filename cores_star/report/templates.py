"""Filling in HTML. Every value is escaped, so users' text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(loader=PackageLoader("cores_star.report", ""), autoescape=True, undefined=StrictUndefined)


def fill(template: str, **values: object) -> str:
    return _TEMPLATES.from_string(template).render(values)
