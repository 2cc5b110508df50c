"""The dataclasses that hold settings. Each keeps its overrides: the values that were spelt out when it was made."""

from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field
from functools import wraps
from itertools import takewhile
from types import MappingProxyType
from typing import Annotated, Any, dataclass_transform

from tyro.conf import Suppress


@dataclass(frozen=True, kw_only=True)
class Section:
    overrides: InitVar[Annotated[Mapping[str, Any], Suppress]] = MappingProxyType({})
    """A recipe's beat the preset, even where they equal a default."""

    def __post_init__(self, overrides: Mapping[str, Any]) -> None:
        self._check()

    def _check(self) -> None:
        pass


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def section[SectionType: type](kind: SectionType) -> SectionType:
    made: Any = dataclass(frozen=True, kw_only=True)(kind)
    assign = made.__init__

    @wraps(assign)
    def initialise(self: Section, **values: Any) -> None:
        assign(self, **values)
        # dataclasses.replace passes its changes, then the original's overrides, then the fields that it copies.
        spelt = {name: values[name] for name in takewhile("overrides".__ne__, values)}
        object.__setattr__(self, "overrides", {**values.get("overrides", {}), **spelt})

    made.__init__ = initialise
    return made
