"""`cores-star audit`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from cores_star.cli.flags import parse_flags
from cores_star.common.errors import CoresStarError
from cores_star.run.resolve import resolve_run

_RECIPE = {"data.name": "images"}


@dataclass(frozen=True)
class Audit:
    """Find wrong labels, duplicates, foreign images and poor pictures, without stage two.

    The flags of images_star apply, --out DIR and --resume among them.
    """

    path: Positional[Path]
    """What you would give to --data.root."""

    def execute(self, recipe_flags: list[str]) -> None:
        flags, given = parse_flags(_RECIPE, recipe_flags, "", "cores-star audit")
        if clashing := sorted({"method", "split", "data.root"} & set(given)):
            raise CoresStarError(f"audit does not take --{clashing[0]}. Drop it, or launch images_star.")
        given |= {"data.root": str(self.path), "method": "cores"}
        config = resolve_run(_RECIPE, given, flags.config, flags.out, flags.resume)
        from cores_star.run.pipeline import run

        run(config, flags.out, flags.resume)
