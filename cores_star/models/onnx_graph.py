"""A module as an ONNX graph, and a session to run one."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn


@contextmanager
def quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def graph_of(module: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    with quietly():
        program: Any = torch.onnx.export(_unfused(module), (example,), verbose=False, **options)
    return program.model_proto


def _unfused(body: nn.Module) -> nn.Module:
    """Fused attention is exported with checks for NaN that take a quarter of the time."""
    body = copy.deepcopy(body)
    for module in body.modules():
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation("eager")  # type: ignore[operator]
        if hasattr(module, "fused_attn"):
            module.fused_attn = False  # type: ignore[assignment]
    return body


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not torch.cpu._is_vnni_supported():  # 8-bit sums would overflow; with VNNI, this would turn it off
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
