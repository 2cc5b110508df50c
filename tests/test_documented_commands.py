"""The commands in the docs are parsed, and their settings resolved, as if they were run."""

import inspect
import re
import shlex
from importlib import import_module

import pytest
import tyro
from helpers import ROOT

from cores_star.cli import main as command_line
from cores_star.cli.flags import parse_flags
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import given_settings
from cores_star.settings.presets import usual_preset


def documented():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        for block in re.findall(r"```bash\n(.*?)```", page.read_text(), re.DOTALL):
            for line in block.replace("\\\n", " ").splitlines():
                if re.match(r"(accelerate launch|cores-star|python -m benchmarks)\b", line):
                    yield pytest.param(shlex.split(line, comments=True), id=f"{page.name}: {line[:70]}")


def check_recipe(name, words, more=None):
    recipe = given_settings(import_module(f"cores_star.recipes.{name}").CONFIG)
    flags = parse_flags(recipe, words, "")[1] | (more or {})
    if "split" not in flags:  # its settings are in a file that an earlier command writes
        assert resolve_run(recipe, {"preset": usual_preset(recipe | flags)} | flags, None, None, False).preset


@pytest.mark.parametrize("words", list(documented()))
def test_a_documented_command_is_accepted(words):
    if words[2:3] == ["--config_file"]:  # the launcher's own flag
        assert (ROOT / words[3]).is_file()
        words = words[:2] + words[4:]
    if words[0] == "python":
        module = import_module(words[2])
        main, flags = (module.main, words[3:]) if hasattr(module, "main") else (getattr(module, words[3]), words[4:])

        def parsed(*_, **__):
            return True

        parsed.__signature__, parsed.__annotations__ = inspect.signature(main), main.__annotations__
        assert tyro.cli(parsed, args=flags)
    elif words[0] == "cores-star" or words[2:4] == ["-m", "cores_star"]:
        command, *rest = command_line.parse(words[1 if words[0] == "cores-star" else 4 :])
        if rest:
            source = {"data.root": str(command.path)} if words[1] == "audit" else {}
            check_recipe("images_star" if source else command.recipe, rest[0], source)
    else:
        check_recipe(re.search(r"\w+_star\b", words[2])[0], words[3:])
