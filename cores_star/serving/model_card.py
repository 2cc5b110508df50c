"""The Markdown page that goes with an exported model."""

import inspect
import json
import re
from pathlib import Path, PurePath
from typing import Any

from cores_star.common.errors import reading
from cores_star.data.reading import picture
from cores_star.labels.rates import Rate
from cores_star.models.classifier import ModelSpec
from cores_star.models.operating_point import NEVER
from cores_star.store.config_file import read_config
from cores_star.store.run_folder import RunFolder

_FIGURES = {
    "estimated_noise_rate": "Training labels estimated to be wrong",
    "flagged_share": "Training labels flagged",
}
_CARD = """# {name}

An image classifier for {classes} classes, trained with cores-star. Network: {architecture}.

## Use

The input `images` is uint8, of shape [batch, {channels}, {height}, {width}]. The output `probabilities` has a column
for each class, in the order of the table below and of the file's `class_names` metadata. Normalisation is inside the
file. On four check images it is within {difference:.1g} of the PyTorch model.

The code reads a file exactly as training did, and needs NumPy, Pillow and ONNX Runtime.
Only its last lines need changing.

```python
{reading}

import json

import onnxruntime

session = onnxruntime.InferenceSession({file!r})
names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
reading = {settings!r}
images = network_input(Image.open("photo.jpg"), ({channels}, {height}, {width}), {fit!r}, reading)[None]
probabilities = session.run(None, {{"images": images}})[0][0]
print(names[probabilities.argmax()], probabilities.max())
```
{decisions}{unfamiliar}
## Training

{training}

| Class | Training images | Kept | Held-out accuracy |
|---|---|---|---|
{table}

## Limits

- Every image gets one of these classes, even if it shows none of them.
- {calibration}
- The figures hold for images like those of the run. Check others with `cores-star evaluate`.
- A pretrained backbone's licence, and the training images', may bind this model.
"""
_DECISIONS = """
## Decisions

The output `decision` is a class's position, or -1 for an image that a person should see. It is set to {promises}, by
cross-validation on the training images. A class claims an image from its first threshold on, even if another is
likelier, and is not decided on below its second.

| Class | Claims from | Needs |
|---|---|---|
{thresholds}
{measured}"""
_UNFAMILIAR = "\nThe output `unfamiliar` is true for an image that is like nothing the model was trained on.\n"


def model_card(spec: ModelSpec, run: Path, file: str, difference: float) -> str:
    folder, (channels, height, width) = RunFolder(run if run.is_dir() else run.parent), spec.image_shape
    metrics: dict[str, Any] = {}
    training = ["Only the model's file was at hand, without its run's figures."]
    if folder.metrics.exists() and (run.is_dir() or run.name == folder.model.name):
        with reading(folder.metrics, "metrics file", "Export a copy of model.safetensors instead."):
            metrics = json.loads(folder.metrics.read_bytes())
        settings = read_config(folder.config)[0].values
        training = [f"Method {settings['method']}, {settings['sieve.rule']} rule, seed {settings['seed']}.", ""]
        name = "Validation accuracy" if "validation_accuracy" in metrics else "Test accuracy"
        scores = {"accuracy": f"{name}, on the labels as given", "reviewed_accuracy": "After a review of those labels"}
        rates = metrics.get("held_out") or {}
        training += [f"- **{title}: {Rate(**rates[key])}**" for key, title in scores.items() if rates.get(key)]
        if not rates and (accuracy := metrics.get("validation_accuracy", metrics.get("test_accuracy"))) is not None:
            training.append(f"- **{name}: {accuracy:.1%}**")
        if limits := metrics.get("estimated_accuracy_range"):
            training.append("- Accuracy estimated by cross-validation: {:.1%} to {:.1%}".format(*limits))
        training += [
            f"- {title}: {metrics[name]:.1%}" for name, title in _FIGURES.items() if metrics.get(name) is not None
        ]
    local = PurePath(spec.architecture).is_absolute()
    return _CARD.format(
        name=_text(file),
        file=file,
        classes=len(spec.class_names),
        architecture=_text(PurePath(spec.architecture).name if local else spec.architecture),
        channels=channels,
        height=height,
        width=width,
        difference=difference,
        reading=inspect.getsource(picture).partition('"""\n\n')[2],
        settings=spec.reading,
        fit=spec.fit,
        decisions=_decisions(spec, metrics),
        unfamiliar=_UNFAMILIAR * (spec.least_likeness is not None),
        training="\n".join(training),
        table="\n".join(_row(name, metrics.get("classes", {}).get(name, {})) for name in spec.class_names),
        calibration="Its confidence was calibrated by cross-validation on the training images."
        if spec.temperature != 1
        else "Its confidence is not calibrated.",
    )


def _decisions(spec: ModelSpec, metrics: dict[str, Any]) -> str:
    if not (point := spec.operating_point):
        return ""

    def shown(threshold: float) -> str:
        return f"{threshold:.4g}" if threshold < NEVER else "never"

    thresholds = [
        f"| {_text(name)} | {shown(claims)} | {shown(needs)} |"
        for name, claims, needs in zip(spec.class_names, point.claims, point.needs, strict=True)
        if claims < NEVER or needs
    ]
    rates = metrics.get("held_out", {}).get("decisions", {})
    measured = "".join(f"- {_text(title)}: {Rate(**rate)}\n" for title, rate in rates.items())
    return _DECISIONS.format(
        promises=_text("; ".join(point.promises)),
        thresholds="\n".join(thresholds),
        measured=measured and f"\nOn the held-out images:\n\n{measured}",
    )


def _row(name: str, figures: dict[str, Any]) -> str:
    accuracy = f"{figures['accuracy']:.0%}" if "accuracy" in figures else ""
    return f"| {_text(name)} | {figures.get('images', '')} | {figures.get('kept', '')} | {accuracy} |"


def _text(name: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&!#~$]", r"\\\g<0>", " ".join(name.split()))
