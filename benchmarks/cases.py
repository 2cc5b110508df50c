"""The noisy CIFAR label sets on which the sieve is measured, as recipe settings."""

from pathlib import Path

from cores_star.settings.flat import Settings

# A label file, or a kind of synthetic noise at rate 0.4.
CASES = {
    "cifar10-aggregate": "CIFAR-10_human.pt:aggre_label",
    **{f"cifar10-worker{number}": f"CIFAR-10_human.pt:random_label{number}" for number in (1, 2, 3)},
    "cifar10-worst": "CIFAR-10_human.pt:worse_label",
    "cifar100-human": "CIFAR-100_human.pt",
    "cifar10-idn": "IDN_0.4_C10.pt",
    "cifar100-idn": "IDN_0.4_C100.pt",
    "cifar10-classwise": "instance-classwise",
    "cifar100-symmetric": "symmetric",
    "cifar100-pair": "pair",
    "cifar10-original": "none",
    "cifar100-original": "none",
}


def case_settings(case: str, labels: Path, root: str | None, limit: int | None = None) -> Settings:
    """`labels` is the folder of the label files. The data's seed is fixed, so that all runs share cached features."""
    source = CASES[case]
    noise: Settings = {"data.labels": str(labels / source)} if ".pt" in source else {"noise.kind": source}
    return {"data.name": case.partition("-")[0], "data.root": root, "data.limit": limit, "data.seed": 0} | noise
