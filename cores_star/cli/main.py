"""The `cores-star` command."""

import sys
from collections.abc import Sequence
from typing import Any

import tyro

from cores_star.cli.audit import Audit
from cores_star.cli.clean import Clean
from cores_star.cli.compare import Compare
from cores_star.cli.evaluate import Evaluate
from cores_star.cli.exits import short_exits
from cores_star.cli.export import Export
from cores_star.cli.inspect import Inspect
from cores_star.cli.predict import Predict
from cores_star.cli.process import leave_process_group, tune_process
from cores_star.cli.selftest import Selftest

_DESCRIPTION = "To train, launch a recipe: accelerate launch -m cores_star.recipes.digits_star"
_HOW_TO_CONTINUE = {
    "compare": "Run the same command again to continue.",
    "audit": "Run the same command with --resume to continue.",
}


def parse(arguments: list[str]) -> tuple[Any, ...]:
    """The command and, for one that takes a recipe's flags too, those."""
    training = arguments[0] in _HOW_TO_CONTINUE
    parsed = tyro.cli(  # type: ignore[call-overload]
        Inspect | Audit | Clean | Predict | Evaluate | Export | Compare | Selftest,
        args=arguments,
        prog="cores-star",
        description=_DESCRIPTION,
        use_underscores=True,
        return_unknown_args=training,
    )
    return parsed if training else (parsed,)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with short_exits(lambda: _HOW_TO_CONTINUE.get(arguments[0], "")):
        command, *recipe_flags = parse(arguments)
        tune_process()
        command.execute(*recipe_flags)
        leave_process_group()


if __name__ == "__main__":
    main()
