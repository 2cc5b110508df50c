"""Undo the overconfidence that stage one's regulariser leaves in a network."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def cool_head(network: nn.Module, logits: Tensor, widest_margin: float) -> float:
    """Shrink the last linear layer until the top class leads by a moderate margin. Returns the factor.

    With huge logits, most samples give no gradient and the few mistakes give violent ones.
    """
    heads = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    first, second = logits.topk(2).values.T
    margin = float((first - second).mean())
    if not (heads and heads[-1].out_features == logits.shape[1] and margin > widest_margin):
        return 1.0
    for parameter in heads[-1].parameters():
        parameter.mul_(widest_margin / margin)
    return widest_margin / margin
