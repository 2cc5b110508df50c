"""The thorough effort: unfrozen blocks, their guard, and the re-scoring of the labels half way."""

import shutil
import signal

import numpy as np
import pytest
import torch
from helpers import frozen, metrics_of, refusal, run_recipe, same_weights
from safetensors.torch import load_file
from stepping import prepare

from cores_star import load_split
from cores_star.cli.main import main
from cores_star.common.stopping import request_stop
from cores_star.engine import loop
from cores_star.engine.inputs import FrozenInputs
from cores_star.labels.posterior import UNLABELLED
from cores_star.methods import fine_tuning, on_backbone
from cores_star.run.resolve import resolve_run

THOROUGH = ("--model.fine_tune", True)
NOISY = ("--noise.kind", "symmetric", "--noise.rate", 0.3)


@pytest.mark.parametrize("wins", [True, False])
def test_fine_tuning_is_kept_only_if_it_wins_and_resumes(wins, tiny_vit, photos, monkeypatch, capsys):
    monkeypatch.setattr(fine_tuning._Guarded, "wins", wins)
    flags = (*frozen(tiny_vit, photos), "--model.fine_tune", True, "--model.thawed_blocks", 1)
    run = run_recipe("images", *flags, "--out", "whole")
    quick = load_file(run_recipe("images", *frozen(tiny_vit, photos), "--method", "cores") / "model.safetensors")
    moved = {name for name, value in load_file(run / "model.safetensors").items() if not value.equal(quick[name])}
    assert bool(moved) == wins == metrics_of(run)["head"]["fine_tuned"] == (run / "frozen.safetensors").exists()
    assert all(".1." in name for name in moved if name.startswith("encoder"))
    main(["evaluate", str(run), str(photos)])
    assert "0 of these labels look wrong" in capsys.readouterr().out

    shutil.rmtree("run")
    with monkeypatch.context() as patch:
        patch.setattr(loop, "say", lambda line: line.startswith("consistency 2/3") and request_stop(signal.SIGTERM))
        refusal(capsys, "images", *flags)
    assert same_weights(run, run_recipe("images", "--resume"))


@pytest.mark.parametrize("thorough", [True, False])
def test_a_restart_with_the_other_effort_gets_that_efforts_stage_two(thorough, tiny_vit, photos):
    first = run_recipe("images", *frozen(tiny_vit, photos), "--model.fine_tune", not thorough)
    flags = {"model.fine_tune": thorough}
    fresh = resolve_run(
        {"data.name": "arrays"}, flags | {"preset": "pretrained", "consistency.epochs": 3}, None, None, False
    )
    restarted = resolve_run({"data.name": "images"}, flags | {"split": str(first / "split.npz")}, None, None, False)
    configured = resolve_run({"data.name": "images"}, flags, first / "config.json", None, False)
    assert restarted.consistency == configured.consistency == fresh.consistency


def given_labels(work, views, runtime, rows):
    return 20 * torch.eye(len(load_split("run").class_names))[load_split("run").labels[rows]]


def test_the_guard_scores_both_models_by_the_given_labels(tiny_vit, photos, monkeypatch):
    monkeypatch.setattr(fine_tuning, "per_image", given_labels)
    figures = metrics_of(run_recipe("images", *frozen(tiny_vit, photos), *THOROUGH, *NOISY))["stages"]["consistency"]
    assert figures["fine_tuned"] and figures["aside_frozen"] < figures["aside_fine_tuned"] == 1


@pytest.mark.parametrize("average", [0, 0.1])
def test_fine_tuning_that_spoils_the_features_loses(tiny_vit, photos, average):
    flags = ("--model.fine_tune", True, "--consistency.optimiser.learning_rate", 3)
    run = run_recipe("images", *frozen(tiny_vit, photos), *flags, "--consistency.optimiser.average", average)
    assert not metrics_of(run)["head"]["fine_tuned"] and metrics_of(run)["estimated_accuracy"] > 0.9
    quick = run_recipe("images", *frozen(tiny_vit, photos), "--out", "quick")
    assert same_weights(run, quick)


def bearing_out_every_label(inputs):
    return np.eye(8)[load_split("run").labels] + np.random.default_rng(0).normal(0, 0.1, (37, 8))


@pytest.fixture
def learnt(monkeypatch):
    """The frozen output and the features that each review judges by."""
    seen, fine_tuned_features = [], FrozenInputs.fine_tuned_features

    def noted(inputs):
        seen.append((np.asarray(inputs.output_features()[:]), fine_tuned_features(inputs)))
        return seen[-1][1]

    monkeypatch.setattr(FrozenInputs, "fine_tuned_features", noted)
    return seen


@pytest.mark.parametrize("wins", [True, False])
def test_the_review_stands_only_if_fine_tuning_does(wins, tiny_vit, photos, monkeypatch):
    monkeypatch.setattr(fine_tuning._Guarded, "wins", wins)
    monkeypatch.setattr(FrozenInputs, "fine_tuned_features", bearing_out_every_label)
    run = run_recipe("images", *frozen(tiny_vit, photos), *THOROUGH, *NOISY)
    split = load_split(run)
    assert split.flagged.any()
    assert metrics_of(run)["flagged_share"] == pytest.approx(0 if wins else split.flagged.mean())
    assert metrics_of(run)["noise_rate_range"][1] >= split.noise_rate_range[1]


def test_a_model_is_not_scored_by_its_own_review(tiny_vit, photos, monkeypatch):
    monkeypatch.setattr(fine_tuning, "per_image", given_labels)
    monkeypatch.setattr(FrozenInputs, "fine_tuned_features", bearing_out_every_label)
    metrics = metrics_of(run_recipe("images", *frozen(tiny_vit, photos), *THOROUGH, *NOISY))
    assert metrics["flagged_share"] == 0 and metrics["estimated_accuracy"] < 0.9


@pytest.mark.parametrize(("flags", "after"), [((), [3]), (("--consistency.reviews", 2), [2, 4])])
def test_reviews_leave_epochs_that_learn_from_them(flags, after, tiny_vit, photos, learnt, monkeypatch):
    so_far = []
    monkeypatch.setattr(loop, "say", lambda line: line.startswith("consistency") and so_far.append(len(learnt)))
    run_recipe("images", *frozen(tiny_vit, photos), *THOROUGH, "--consistency.epochs", 6, *flags)
    assert (np.diff([0, *so_far]).nonzero()[0] + 1).tolist() == after


@pytest.mark.parametrize(("embedding", "features"), [("fp32", "layers"), ("bf16", "raw"), ("int8", "output")])
def test_a_review_reads_the_output_as_it_has_been_trained(embedding, features, tiny_vit, photos, learnt, capsys):
    flags = ("--model.embedding", embedding, "--model.features", features)
    rate = ("--consistency.optimiser.learning_rate", 0.01)
    run_recipe("images", *frozen(tiny_vit, photos), *flags, "--method", "cores", "--out", "cached")
    run_recipe("images", *frozen(tiny_vit, photos), *flags, *THOROUGH, *rate)
    ((before, after),) = learnt
    assert before.shape == after.shape and np.abs(before - after[:]).mean() > 0.1
    assert "cannot run in" not in "".join(capsys.readouterr())


def test_rejected_labels_wait_for_the_first_rescoring_and_unlabelled_images_do_not():
    with prepare("consistency", "ours", extra={"consistency.epochs": 6, "consistency.reviews": 1}) as step:
        split = step.objective.partition.posterior
        corrupted = np.flatnonzero(~split.clean)
        split.labels[corrupted[:3]] = UNLABELLED
        partition = fine_tuning._RescoredByFeatures(step.objective.session, split, None, None)
    assert np.flatnonzero(partition.corrupted(2)).tolist() == corrupted[:3].tolist()
    assert np.flatnonzero(partition.corrupted(3)).tolist() == corrupted.tolist()


@pytest.mark.parametrize("flags", [("--consistency.reviews", 2), ("--sieve.optimiser.learning_rate", 0.5)])
def test_a_solved_head_refuses_the_flags_of_training(flags, tiny_vit, photos, capsys):
    assert f"{flags[0]} can have no effect" in refusal(capsys, "images", *frozen(tiny_vit, photos), *flags)


@pytest.mark.parametrize("thorough", [True, False])
def test_the_head_is_chosen_once_and_reported(thorough, tiny_vit, photos, monkeypatch):
    chosen, choose_head = [], on_backbone.choose_head
    monkeypatch.setattr(fine_tuning._Guarded, "wins", True)
    monkeypatch.setattr(on_backbone, "choose_head", lambda *a, **k: chosen.append(choose_head(*a, **k)) or chosen[-1])
    run = run_recipe("images", *frozen(tiny_vit, photos), *NOISY, "--model.fine_tune", thorough)
    assert [choice.penalty for choice in chosen] == [metrics_of(run)["head"]["penalty"]]
