import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    assert_same_result,
    contents,
    events_of,
    metrics_of,
    read_csv,
    refusal,
    run_recipe,
    same_weights,
)

from cores_star import load_model, load_split
from cores_star.cli.main import main
from cores_star.data import loading
from cores_star.data.sources.digits import load_digits
from cores_star.run.resolve import make_plan, resolve_run


def test_a_run_leaves_files_that_agree_with_each_other(digits_run):
    metrics, split, issues = metrics_of(digits_run), load_split(digits_run), read_csv(digits_run / "label_issues.csv")
    digits = load_digits()
    predicted = load_model(digits_run)(torch.from_numpy(digits.held_out.images)).argmax(1).numpy()
    assert metrics["test_accuracy"] == (predicted == digits.held_out.labels).mean()
    assert list(issues[0]) == [
        "id",
        "given_label",
        "suggested_label",
        "score",
        "flagged",
        "alternative_label",
        "review",
        "folder",
    ]
    assert all(row["alternative_label"] != row["given_label"] for row in issues)
    by_class = [(predicted == k)[digits.held_out.labels == k].mean() for k in range(10)]
    assert [entry["accuracy"] for entry in metrics["classes"].values()] == by_class
    assert metrics["test_balanced_accuracy"] == pytest.approx(np.mean(by_class))
    assert sorted(int(row["id"]) for row in issues) == split.ids.tolist()
    scores = [float(row["score"]) for row in issues]
    assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] < scores[0] <= 1
    flagged = np.array([row["flagged"] == "true" for row in issues])
    assert flagged.tolist() == [score > 0.5 for score in scores]
    assert flagged.tolist() == [row["suggested_label"] != row["given_label"] for row in issues]
    wrong = np.array([int(row["given_label"]) != digits.labels[int(row["id"])] for row in issues])
    assert metrics["detection"]["precision"] == wrong[flagged].mean()
    assert metrics["detection"]["recall"] == flagged[wrong].mean()
    assert len(list((digits_run / "checkpoints").iterdir())) == 2


def test_tensorboard_covers_both_stages(digits_run):
    events = events_of(digits_run)
    tags = events.Tags()
    for stage, steps in (("sieve", [1, 2, 3]), ("consistency", [4, 5, 6])):
        for name in ("loss", "loss_cross_entropy", "learning_rate", "accuracy", "images_per_second"):
            assert [event.step for event in events.Scalars(f"{stage}/{name}")] == steps
        assert f"{stage}_scores/truly_corrupted" in tags["histograms"]
        assert "clean_f1" in metrics_of(digits_run)["stages"][stage]
    assert [event.step for event in events.Scalars("at_a_glance/accuracy")] == [1, 2, 3, 4, 5, 6]
    assert tags["images"] == ["views/original_weak_strong"] and tags["tensors"] == ["settings/text_summary"]


def test_star_beats_cross_entropy_on_noisy_digits():
    flags = ("--model.width", 16, "--sieve.epochs", 6, "--consistency.epochs", 6, "--sieve.batch_size", 64)
    star, plain = (metrics_of(run_recipe("digits", *flags, "--method", m, "--out", m)) for m in ("star", "ce"))
    assert star["test_accuracy"] > plain["test_accuracy"] + 0.03 and star["detection"]["f1"] > 0.8
    assert star["audit"]["overlapping_classes"] == []  # wrong labels mix the classes, but do not make them one


@pytest.mark.parametrize(
    "flags", [(), ("--sieve.rule", "paper", "--sieve.split_at", 0.5, "--consistency.no_warm_start")]
)
def test_the_split_alone_gives_the_whole_runs_weights(flags):
    whole = run_recipe("digits", *TINY, *flags, "--seed", 3, "--noise.kind", "pair", "--out", "whole")
    again = run_recipe("digits", "--split", whole / "split.npz")
    assert_same_result(whole, again)
    assert list(metrics_of(again)["stages"]) == ["consistency"]


@pytest.mark.parametrize(
    ("method", "labelled", "unlabelled", "epochs", "batch"),
    [
        ("star", 2000, 0, 8, 32),
        ("star", 2000, 2000, 3, 16),
        ("star", 400, 3600, 6, 6),
        ("star", 100, 50_000, 10, 6),
        ("clean-only", 2000, 2000, 8, 32),
    ],
)
def test_fine_tuning_keeps_to_its_hour_beside_unlabelled_images(method, labelled, unlabelled, epochs, batch):
    flags = {"preset": "pretrained", "model.fine_tune": True, "model.input_size": 224, "method": method}
    config = resolve_run({"data.name": "arrays"}, flags, None, None, False)
    stage_two = make_plan(config, labelled, 10, unlabelled).consistency
    assert (stage_two.epochs, stage_two.batch_size) == (epochs, batch)


def test_training_on_the_split_does_not_narrow_its_range(digits_run):
    (low, high), split = metrics_of(digits_run)["noise_rate_range"], load_split(digits_run)
    assert low <= split.noise_rate_range[0] < split.noise_rate_range[1] <= high


def test_stage_one_alone_can_be_continued(digits_run):
    first = run_recipe("digits", *TINY, "--method", "cores", "--out", "first")
    assert same_weights(run_recipe("digits", "--split", first / "split.npz"), digits_run)


def test_absent_stage_one_weights_are_announced(digits_run, capsys):
    shutil.copy(digits_run / "split.npz", "moved.npz")
    assert not same_weights(run_recipe("digits", "--split", "moved.npz"), digits_run)
    assert "stage two starts from fresh weights" in capsys.readouterr().err


def test_config_json_replays_the_run(digits_run):
    assert (
        json.loads((digits_run / "config.json").read_text())["versions"]["torch"] == torch.__version__.partition("+")[0]
    )
    again = run_recipe("digits", "--config", digits_run / "config.json")
    assert_same_result(again, digits_run)
    assert (again / "model.safetensors").read_bytes() == (digits_run / "model.safetensors").read_bytes()


def test_true_labels_and_test_data_do_not_steer_the_run(digits_run, monkeypatch):
    load = loading._with_noise

    def scrambled(data, config):
        data = load(data, config)
        object.__setattr__(data, "true_labels", data.true_labels[::-1])
        object.__setattr__(data.held_out, "labels", data.held_out.labels[::-1])
        return data

    monkeypatch.setattr(loading, "_with_noise", scrambled)
    run = run_recipe("digits", *TINY)
    assert_same_result(run, digits_run)
    assert metrics_of(run)["test_accuracy"] < metrics_of(digits_run)["test_accuracy"]


def test_the_posters_comparisons_are_settings():
    def regulariser(*flags):
        run = run_recipe(
            "digits", *TINY, "--method", "cores", "--sieve.rule", "paper", *flags, "--out", f"r{len(flags)}{flags}"
        )
        return metrics_of(run)["stages"]["sieve"]["loss_regulariser"]

    assert regulariser() < regulariser("--sieve.beta", 0) == 0 < regulariser("--sieve.regulariser", "entropy")


def test_the_paper_preset_steps_through_both_stages():
    run = run_recipe("digits", "--preset", "paper", "--data.limit", 20, "--sieve.epochs", 2, "--consistency.epochs", 1)
    stages = metrics_of(run)["stages"]
    assert load_model(run).spec.architecture == "resnet34" and list(stages) == ["sieve", "consistency"]
    assert stages["sieve"]["learning_rate"] == pytest.approx(0.01 / 3)
    shutil.rmtree(run)


def test_an_existing_run_is_not_overwritten(digits_run, capsys):
    before = contents(digits_run)
    assert "already holds a run" in refusal(capsys, "digits", "--out", digits_run)
    run_recipe("digits", "--out", digits_run, "--resume")
    assert "already finished" in capsys.readouterr().out and contents(digits_run) == before


def test_compare_tabulates_resumes_and_equalises_compute():
    methods = ["ce", "ce-adjusted", "cores", "clean-only"]
    command = ["compare", "digits_star", "--methods", *methods, "--seeds", "0", "1", *map(str, TINY), "--out", "all"]
    main(command)
    before = contents(Path("all/cores-seed1"))
    shutil.rmtree("all/ce-seed0")
    main(command)
    assert contents(Path("all/cores-seed1")) == before and Path("all/comparison.png").stat().st_size
    runs = {method: metrics_of(Path(f"all/{method}-seed0")) for method in methods}
    assert len({metrics["noise_rate"] for metrics in runs.values()}) == 1
    assert runs["cores"]["stages"]["sieve"]["epochs"] == runs["ce"]["stages"]["supervised"]["epochs"] == 8
    assert runs["clean-only"]["stages"]["consistency"]["loss_consistency"] == 0
    assert load_model("all/ce-adjusted-seed0").logit_shift.std() > 0 == load_model("all/ce-seed0").logit_shift.std()
    plain, adjusted = (read_csv(Path(f"all/{name}-seed0/label_issues.csv")) for name in ("ce", "ce-adjusted"))
    assert plain == adjusted  # one network, so one posterior
    mean = 50 * sum(metrics_of(Path(f"all/ce-seed{seed}"))["test_accuracy"] for seed in (0, 1))
    assert f"| `ce` | {mean:.1f} ± " in Path("all/comparison.md").read_text()


def test_tensorboard_shows_only_curves_that_move_and_leads_with_those_that_matter(digits_run):
    events = events_of(digits_run)
    curves = {tag: [point.value for point in events.Scalars(tag)] for tag in sorted(events.Tags()["scalars"])}
    assert next(iter(curves)).startswith("at_a_glance/") and len(curves["at_a_glance/loss"]) == 6
    assert all(len(set(values)) > 1 for values in curves.values())
    assert {"sieve/beta", "sieve/kept_share", "consistency/loss_consistency"} <= set(curves)
