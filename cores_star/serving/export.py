"""A trained model as one ONNX file: uint8 images in, probabilities out."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError, brief
from cores_star.common.files import write_bytes
from cores_star.models.classifier import Classifier, load_model
from cores_star.models.onnx_graph import graph_of, open_session
from cores_star.serving.model_card import model_card

FORMAT_VERSION = 1
_TOLERANCE = 1e-3


class _Served(nn.Module):
    """Probabilities come first, and then whatever else the classifier can tell."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier, spec = classifier, classifier.spec
        self.outputs = ["probabilities"]
        self.outputs += ["decision"] * bool(spec.operating_point) + ["unfamiliar"] * (spec.least_likeness is not None)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        encoded, point = self.classifier.encode(images), self.classifier.spec.operating_point
        probabilities = self.classifier.classify(self.classifier.projection(encoded)).softmax(1)
        found = probabilities, point.decide(probabilities) if point else None, self.classifier.unfamiliar(encoded)
        return tuple(values for values in found if values is not None)


def export(run: Path, out: Path) -> None:
    classifier = load_model(run)
    model, probes = _Served(classifier).eval(), _probes(classifier)
    say("Exporting, and checking the result with ONNX Runtime.")
    try:
        graph = graph_of(
            model,
            probes[:2],
            input_names=["images"],
            output_names=model.outputs,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
        )
        content = _described(graph, classifier)
        session = open_session(content)
        found = np.concatenate([session.run(None, {"images": part.numpy()})[0] for part in (probes[:1], probes[1:])])
        with torch.no_grad():
            difference = float(np.abs(found - model(probes)[0].numpy()).max())
        if not difference <= _TOLERANCE:
            raise ValueError(f"its probabilities differ from PyTorch's by {difference:.3g}")
    except Exception as error:
        raise CoresStarError(
            f"{classifier.spec.architecture} cannot be exported to ONNX ({brief(error)}). Nothing was written. "
            "Serve it with cores_star.load_model, or train with another --model.name."
        ) from error
    card, text = out.with_suffix(".card.md"), model_card(classifier.spec, run, out.name, difference)
    write_bytes(out, content)
    write_bytes(card, text.encode())
    say(f"Wrote {out} and {card}. Its probabilities are within {difference:.1g} of PyTorch's.")


def _probes(classifier: Classifier) -> Tensor:
    channels, *size = classifier.image_shape
    photos = torch.stack([torch.tensor(photo) for photo in load_sample_images().images]).permute(0, 3, 1, 2)
    photos = F.interpolate(photos[:, :channels], size, mode="bilinear", antialias=True)
    noise = torch.randint(256, photos.shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return torch.cat([photos, noise]).contiguous()


def _drop_stack_traces(graph: onnx.GraphProto) -> None:
    """They hold the paths of the exporting machine."""
    for node in graph.node:
        del node.metadata_props[:]
        for attribute in node.attribute:
            _drop_stack_traces(attribute.g)


def _described(graph: onnx.ModelProto, classifier: Classifier) -> bytes:
    _drop_stack_traces(graph.graph)
    spec = classifier.spec
    facts = {"format_version": FORMAT_VERSION, "class_names": spec.class_names, "image_shape": spec.image_shape}
    facts |= {"fit": spec.fit, **spec.reading._asdict()}
    facts |= {"operating_point": asdict(spec.operating_point)} if spec.operating_point else {}
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in facts.items()})
    return graph.SerializeToString()
