"""The noisy data sets on which the sieve is measured, as recipe settings."""

from pathlib import Path

from cores_star.settings.flat import Settings

# A label file, or a kind of synthetic noise at rate 0.4.
CASES = {
    "cifar100-idn": "IDN_0.4_C100.pt",
    "cifar100-human": "CIFAR-100_human.pt",
    "cifar100-symmetric": "symmetric",
    "cifar100-pair": "pair",
    "cifar100-original": "none",
    "cifar10-idn": "IDN_0.4_C10.pt",
    "cifar10-human": "CIFAR-10_human.pt:worse_label",
    "cifar10-classwise": "instance-classwise",
    "cifar10-original": "none",
}


def case_settings(case: str, labels: Path, root: str | None, limit: int | None = None) -> Settings:
    """`labels` is the folder of the label files. The data's seed is fixed, so that all runs share cached features."""
    source = CASES[case]
    noise: Settings = {"data.labels": str(labels / source)} if ".pt" in source else {"noise.kind": source}
    return {"data.name": case.partition("-")[0], "data.root": root, "data.limit": limit, "data.seed": 0} | noise
