"""`cores-star compare`."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from cores_star.cli.flags import parse_flags
from cores_star.common.errors import CoresStarError
from cores_star.methods.registry import METHODS
from cores_star.run.resolve import resolve_run
from cores_star.run.unused_flags import refuse_unused, unused_flags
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
        recipe = given_settings(config)
        flags, given = parse_flags(recipe, recipe_flags, "", "cores-star compare")
        if clashing := sorted({"method", "seed", "split"} & set(given)):
            raise CoresStarError(f"compare does not take --{clashing[0]}. Use --methods and --seeds.")
        methods = list(dict.fromkeys(self.methods))
        unused = []
        for method in methods:
            chosen = given | {"seed": min(self.seeds), "method": method}
            resolved = resolve_run(recipe, chosen, flags.config, None, False, check_unused=False)
            unused.append(unused_flags(resolved, given, settings_of(config)))
        always = {name: reason for name, reason in unused[0].items() if all(name in found for found in unused)}
        refuse_unused(always, {})
        from cores_star.commands.compare import compare

        out = flags.out or Path("runs") / f"compare-{self.recipe}"
        compare(recipe, given, flags.config, methods, list(dict.fromkeys(self.seeds)), out)
