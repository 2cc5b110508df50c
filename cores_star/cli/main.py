"""The `cores-star` command."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal

import tyro

from cores_star.cli.exits import short_exits
from cores_star.cli.flags import parse_flags
from cores_star.errors import CoresStarError
from cores_star.settings.config import Method
from cores_star.settings.flat import changed_settings
from cores_star.settings.resolve import resolve_run

_USAGE = """usage: cores-star {predict,compare} ...

  predict RUN IMAGES   label images with a trained model
  compare RECIPE       run several methods and seeds, and tabulate them

Each takes --help. To train, launch a recipe: accelerate launch -m cores_star.recipes.digits_star"""


def _predict(
    run: Path,
    images: Path,
    /,
    out: Path = Path("predictions.csv"),
    path_column: str | None = None,
    skip_unreadable: bool = False,
    overwrite: bool = False,
) -> tuple[Path, Path, Path, str | None, bool]:
    """Label images with a trained model.

    Args:
        run: A run's folder, or its model.safetensors.
        images: An image, a folder of images, or a table of paths.
        out: The CSV file to write.
        path_column: The table's column of paths. None: recognised by its name.
        skip_unreadable: Leave out missing and unreadable images instead of stopping.
        overwrite: Replace --out even if it is not a file of predictions.
    """
    if out.is_dir():
        raise CoresStarError(f"{out} is a folder. --out takes the name of a CSV file.")
    if out.is_file() and out.stat().st_size and not overwrite:
        with out.open("rb") as file:
            if b"id,predicted_label," not in file.read(32):
                raise CoresStarError(
                    f"{out} exists and holds no predictions. Choose another --out, or add --overwrite."
                )
    return run, images, out, path_column, skip_unreadable


def _compare(
    recipe: Literal["digits_star", "cifar10_star", "cifar100_star", "images_star"],
    /,
    methods: tuple[Method, ...] = ("ce", "ce-adjusted", "cores", "clean-only", "star"),
    seeds: tuple[int, ...] = (0, 1, 2),
) -> tuple[str, list[Method], list[int]]:
    """Run methods by seeds on the same data and compute. Run it again to resume.

    All of the recipe's flags apply. --out defaults to runs/compare-RECIPE.

    Args:
        recipe: Where the data and noise come from.
        methods: The table's rows.
        seeds: Each draws the noise and the weights for all methods.
    """
    if not methods or not seeds:
        raise CoresStarError("--methods and --seeds each need at least one value.")
    return recipe, list(dict.fromkeys(methods)), list(dict.fromkeys(seeds))


def _run_predict(arguments: Sequence[str]) -> None:
    request = tyro.cli(_predict, args=arguments, prog="cores-star predict", use_underscores=True)
    from cores_star.predict import predict_files

    predict_files(*request)


def _run_compare(arguments: Sequence[str]) -> None:
    program = "cores-star compare"
    (name, methods, seeds), others = tyro.cli(_compare, args=arguments, prog=program, return_unknown_args=True)
    config = import_module(f"cores_star.recipes.{name}").CONFIG
    flags, given = parse_flags(config, others, "", program)
    if clashing := sorted({"method", "seed", "split"} & set(given)):
        raise CoresStarError(f"compare does not take --{clashing[0]}. Use --methods and --seeds.")
    recipe = changed_settings(config)
    resolve_run(recipe, given | {"seed": min(seeds)}, flags.config, None, False)
    from cores_star.compare import compare

    compare(recipe, given, flags.config, methods, seeds, flags.out or Path("runs") / f"compare-{name}")


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    commands = {"predict": _run_predict, "compare": _run_compare}
    with short_exits(lambda: "Run the same command again to continue." if command == "compare" else ""):
        if command in ("-h", "--help"):
            print(_USAGE)
        elif command in commands:
            commands[command](rest)
        else:
            raise CoresStarError(f"There is no command {command!r}.\n\n{_USAGE}")


if __name__ == "__main__":
    main()
