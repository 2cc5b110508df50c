"""The adaptive rule without one mechanism or prior at a time. Finished figures are kept, so it resumes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import tyro

from benchmarks.frozen_cases import Case, Sources
from benchmarks.frozen_runs import Figures, ours
from benchmarks.pretrained import mean_figures
from cores_star.cli.process import tune_process
from cores_star.methods.adaptive.rule import adaptive_rule
from cores_star.methods.adaptive.tuning import TUNING
from cores_star.methods.registry import RULES, Entry

# Changes to the rule's table, or flags.
CHANGES: dict[str, dict[str, Any]] = {
    "nothing": {},
    "no whitening": {"shrinkage": 1e4},
    "no kernel regression": {"ridge": 1e4},
    "no distrustful start": {"distrust": 0.0},
    "no separation": {"separation": 0.0},
    "free pairs": {"pair_spread": 100.0},
    "fixed pair prior": {"trusted_images": 1e9},
    "free class sizes": {"free_growth": 100.0},
    "no innocence": {"innocence": 0.0},
    "no lookalike allowance": {"lookalike_power": 0.0},
    "allowance always": {"lookalike_share": 1e-9},
    "no consistency": {"method": "clean-only"},
    "strong views": {"augment.cached_views": 1},
}
_CASES = (
    "clothing/random5",
    "grocery/alike25",
    "clothing/random10/two",
    "clothing/published/200",
    "clothing@42/published",
    "cifar100/human/10000",
    "cifar100/pair/10000",
)


def _cell(figures: Figures) -> str:
    found = f"{figures['f1']:.2f}" if "f1" in figures else f"{figures['flagged']:.1%} flagged"
    return f"{100 * figures['accuracy']:.1f}, {found}"


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    cases: tuple[str, ...] = _CASES,
    changes: tuple[str, ...] = tuple(CHANGES),
    seeds: tuple[int, ...] = (0,),
    threads: int = 1,
    out: Path = Path("runs/ablation"),
) -> None:
    """Each cell is the accuracy in per cent, then the wrong-label F1."""
    tune_process()
    torch.set_num_threads(threads)
    print(f"| Change | {' | '.join(cases)} |\n" + "|---" * (len(cases) + 1) + "|")
    for name in changes:
        change = CHANGES[name]
        numbers = {key: value for key, value in change.items() if hasattr(TUNING, key)}
        RULES["ablated"] = Entry(name, adaptive_rule(replace(TUNING, **numbers)))

        def measure(case: Case, seed: int, flags: Any = {} if numbers else change) -> Figures:
            return ours(case, flags | {"sieve.rule": "ablated", "seed": seed})

        cells = [_cell(mean_figures(measure, case, seeds, sources, out / name)) for case in cases]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
