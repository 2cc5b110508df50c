"""Both stages' epochs, eager and captured, beside a plain loop of the same network. The images are made up."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks.sessions import silence
from benchmarks.tables import Row, hardware
from benchmarks.timing import seconds_of
from cores_star.common.threads import default_threads
from cores_star.data.dataset import TrainingData
from cores_star.data.sources.in_memory import from_memory
from cores_star.engine.objective import Objective
from cores_star.engine.runtime import open_runtime
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.additions.rescoring import Rescored
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Consistency
from cores_star.methods.from_scratch import sieve_of
from cores_star.models.building import build_classifier
from cores_star.run.preparation import open_session, read_data
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.flat import Settings

_CLASSES, _CORRUPTED_SHARE = 10, 0.4
_TIMED_EPOCH = 1  # the one before it warms up, and the one after it is profiled
_PLAIN_WARM_UP = 10


def made_up_data(count: int) -> TrainingData:
    images = np.random.default_rng(0).integers(0, 256, (count, 3, 32, 32), np.uint8)
    labels = np.arange(count) % _CLASSES
    return from_memory(images, labels, (images[: count // 5], labels[: count // 5]), None)


def timed_stages(given: TrainingData, flags: Settings) -> Iterator[Row]:
    """An epoch's time is the log's, which includes scoring, logging and checkpoints."""
    lengths = {"sieve.epochs": _TIMED_EPOCH + 2, "consistency.epochs": _TIMED_EPOCH + 2, "consistency.reviews": 0}
    config = resolve_run({"data.name": "arrays"}, flags | lengths, None, None, False, check_unused=False)
    with open_runtime(config) as runtime, TemporaryDirectory() as out, ExitStack() as stack, silence():
        data, plan = read_data(config, given, None, runtime)
        session, _ = open_session(plan, data, None, Path(out), False, runtime, stack, lambda path: None)
        split = LabelPosterior.from_scores(
            data.labels, np.random.default_rng(0).random(len(data)), 1 - _CORRUPTED_SHARE
        )
        for objective in (sieve_of(session), Consistency(session, partition := Rescored(session, split), None)):
            busy = _fit(session, objective, split)
            first, *_, seconds, _ = [
                own["seconds"] for own in session.trainer.history if own["stage"] == objective.name
            ]
            partition.rescore()
            yield {
                "stage": objective.name,
                "epoch_seconds": round(seconds, 3),
                "busy_share": round(busy / seconds, 2) if busy else "",
                "first_epoch_seconds": round(first, 1),
                "rescoring_seconds": round(seconds_of(partition.rescore), 2),
                "hardware": hardware(torch.get_num_threads(), plan.mixed_precision),
            }


def _fit(session: Session, objective: Objective, split: LabelPosterior) -> float | None:
    """Returns the seconds for which a GPU's kernels ran in one epoch."""
    if session.runtime.device.type != "cuda":
        session.fit(objective, lambda epoch: split)
        return None
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    record = session.trainer.record

    def record_and_profile(stage: str, epoch: int, started: float, figures: dict[str, float]) -> None:
        record(stage, epoch, started, figures)
        if epoch == _TIMED_EPOCH:
            profiler.start()

    def after_epoch(epoch: int) -> LabelPosterior:
        if epoch > _TIMED_EPOCH:
            profiler.stop()
        return split

    session.trainer.record = record_and_profile  # type: ignore[method-assign]
    session.fit(objective, after_epoch)
    del session.trainer.record
    # Summing the raw events takes a fraction of the time of building the profiler's tables.
    events = profiler.profiler.kineto_results.events()  # type: ignore[union-attr]
    return sum(event.duration_ns() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA) / 1e9


class _Augmented(Dataset[tuple[list[Tensor], int]]):
    def __init__(self, data: TrainingData, rows: np.ndarray, views: list[v2.Compose]) -> None:
        self.images, self.labels, self.views = data.images[rows].transpose(0, 2, 3, 1).copy(), data.labels[rows], views

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[list[Tensor], int]:
        return [view(Image.fromarray(self.images[row])) for view in self.views], self.labels[row]


def plain_stages(data: TrainingData, flags: Settings, most_steps: int = 60) -> Iterator[Row]:
    """As the authors' code works: float32, SGD, and torchvision's views in a DataLoader, here with a worker a core.

    The network and batch sizes are ours. An epoch's time follows from the pace of its first steps.
    """
    config = resolve_run({"data.name": "arrays"}, flags | {"mixed_precision": "no"}, None, None, False)
    plan, rows = make_plan(config, len(data), _CLASSES), np.arange(len(data))
    to_floats = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]
    weak = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), *to_floats])
    strong = v2.Compose([v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10), weak, v2.RandomErasing(1)])
    corrupted, clean = np.split(rows, [int(_CORRUPTED_SHARE * len(rows))])
    stages = {
        "sieve": [(rows, [weak], plan.sieve.batch_size)],
        "consistency": [
            (clean, [weak], plan.consistency.batch_size),
            (corrupted, [weak, strong], plan.consistency.batch_size // 2),
        ],
    }
    with open_runtime(config) as runtime:
        device, workers = runtime.device, default_threads()
        network = build_classifier(plan, data, "sieve").network.to(device).train()
        optimiser = torch.optim.SGD([part for part in network.parameters() if part.requires_grad], 0.01, 0.9)
        for stage, parts in stages.items():
            loaders = [
                DataLoader(
                    _Augmented(data, own, views),
                    size,
                    shuffle=True,
                    num_workers=workers,
                    pin_memory=device.type == "cuda",
                    multiprocessing_context="fork",
                )
                for own, views, size in parts
            ]
            ended = []
            for _, ((clean_views, labels), *others) in zip(range(most_steps), zip(*loaders), strict=False):  # noqa: B905
                views = [*clean_views, *(view for other_views, _ in others for view in other_views)]
                logits, *pair = network(torch.cat(views).to(device)).split([len(view) for view in views])
                loss = F.cross_entropy(logits, labels.to(device))
                if pair:
                    loss += F.kl_div(pair[1].log_softmax(1), pair[0].detach().softmax(1), reduction="batchmean")
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                loss.item()
                ended.append(time.perf_counter())
            pace = np.diff(ended[min(_PLAIN_WARM_UP, len(ended) // 2) :]).mean()
            yield {
                "stage": stage,
                "epoch_seconds": round(pace * len(loaders[0]), 3),
                **dict.fromkeys(("busy_share", "first_epoch_seconds", "rescoring_seconds"), ""),
                "hardware": hardware(workers, "no"),
            }
