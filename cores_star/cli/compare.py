"""`cores-star compare`."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from cores_star.cli.flags import parse_flags
from cores_star.common.errors import CoresStarError
from cores_star.methods.registry import METHODS
from cores_star.run.idle_flags import idle_flags, refuse_idle
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import given_settings, settings_of


@dataclass(frozen=True)
class Compare:
    """Run methods by seeds on the same data and compute. Run it again to resume.

    All of the recipe's flags apply. --out defaults to runs/compare-RECIPE.
    """

    recipe: Positional[
        Literal["digits_star", "cifar10_star", "cifar100_star", "images_star", "clothing1m_star", "webvision_star"]
    ]
    """Where the data and noise come from."""
    methods: tuple[str, ...] = field(default_factory=lambda: tuple(METHODS))
    """The table's rows."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """Each draws the noise and the weights for all methods."""

    def execute(self, recipe_flags: list[str]) -> None:
        if not self.methods or not self.seeds:
            raise CoresStarError("--methods and --seeds each need at least one value.")
        config = import_module(f"cores_star.recipes.{self.recipe}").CONFIG
        flags, given = parse_flags(config, recipe_flags, "", "cores-star compare")
        if clashing := sorted({"method", "seed", "split"} & set(given)):
            raise CoresStarError(f"compare does not take --{clashing[0]}. Use --methods and --seeds.")
        recipe, methods = given_settings(config), list(dict.fromkeys(self.methods))
        idle = []
        for method in methods:
            chosen = given | {"seed": min(self.seeds), "method": method}
            resolved = resolve_run(recipe, chosen, flags.config, None, False, idle="allow")
            idle.append(idle_flags(resolved, given, settings_of(config)))
        always = {name: reason for name, reason in idle[0].items() if all(name in found for found in idle)}
        refuse_idle(always, {}, strict=True)
        from cores_star.run.compare import compare

        out = flags.out or Path("runs") / f"compare-{self.recipe}"
        compare(recipe, given, flags.config, methods, list(dict.fromkeys(self.seeds)), out)
