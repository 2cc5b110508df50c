"""A backbone with 8-bit matrix products, through ONNX Runtime: about twice as fast on a CPU."""

import copy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

from cores_star.models.onnx_graph import graph_of, open_session, quietly

# A product stays in float32 if its input spans more typical deviations than this: 8 bits would round the rest to 0.
_WIDEST_SPAN = 100


def quantised(body: nn.Module, example: Tensor) -> bytes:
    """The ONNX graph for one prepared image like `example`."""
    model = graph_of(body, example, input_names=["pixels"])
    del model.graph.value_info[:]  # the quantiser infers these shapes again, and trips over the old ones
    with quietly(), tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "int8.onnx"
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=_products_with_outliers(model, example),
        )
        return path.read_bytes()


def _products_with_outliers(model: onnx.ModelProto, example: Tensor) -> list[str]:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {
        node.name: node.input[0] for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights
    }
    probe, names = copy.deepcopy(model), sorted(set(inputs.values()))
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    found = open_session(probe.SerializeToString()).run(names, {"pixels": example.numpy()}) if names else []
    spans = {name: np.ptp(values) / np.median(values.std(-1)) for name, values in zip(names, found, strict=True)}
    return [node for node, name in inputs.items() if spans[name] > _WIDEST_SPAN]


class Int8Body:
    """Takes images one at a time, each on one thread, so that no image's rounding depends on its neighbours."""

    def __init__(self, graph: bytes) -> None:
        self._session = open_session(graph)

    def __call__(self, images: Tensor) -> Tensor:
        def embed(image: np.ndarray) -> np.ndarray:
            return self._session.run(None, {"pixels": image[None]})[0]

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.from_numpy(np.concatenate(list(pool.map(embed, images.contiguous().numpy()))))
