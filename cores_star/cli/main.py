"""The `cores-star` command."""

import sys
from collections.abc import Sequence

import tyro

from cores_star.cli.compare import Compare
from cores_star.cli.exits import short_exits
from cores_star.cli.inspect import Inspect
from cores_star.cli.predict import Predict
from cores_star.cli.process import tune_process

_DESCRIPTION = "To train, launch a recipe: accelerate launch -m cores_star.recipes.digits_star"


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    comparing = arguments[0] == "compare"
    with short_exits(lambda: "Run the same command again to continue." if comparing else ""):
        # compare takes the flags of its recipe too, which depend on the recipe.
        parsed = tyro.cli(  # type: ignore[call-overload]
            Inspect | Predict | Compare,
            args=arguments,
            prog="cores-star",
            description=_DESCRIPTION,
            use_underscores=True,
            return_unknown_args=comparing,
        )
        command, *recipe_flags = parsed if comparing else (parsed,)
        tune_process()
        command.execute(*recipe_flags)


if __name__ == "__main__":
    main()
