"""More of a backbone than its output: the mean and the maximum over the patches, after some of its blocks.

The output sums up the whole picture. A small defect shows in a maximum, and texture in the middle blocks.
"""

import math
from collections import Counter, defaultdict
from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The depths that are pooled, as shares of the blocks. Each choice's features begin with those of the one before it.
DEPTHS: dict[str, tuple[float, ...]] = {"output": (), "patches": (1.0,), "layers": (1.0, 0.75, 0.5)}
DESCRIPTIONS = {
    "output": "the backbone's output",
    "patches": "the backbone's output and its last block's pooled patches",
    "layers": "the backbone's output and three blocks' pooled patches",
}
_FEWEST_BLOCKS = 2


def _weights(layers: list[nn.Module]) -> int:
    return sum(map(torch.numel, nn.ModuleList(layers).parameters()))


def blocks_of(body: nn.Module) -> list[nn.Module]:
    """The repeated layers with the most weights. Stored models pool after these."""
    kinds = defaultdict[type, list[nn.Module]](list)
    for holder in body.modules():
        for layer in holder.children() if isinstance(holder, nn.ModuleList | nn.Sequential) else ():
            kinds[type(layer)].append(layer)
    return max((layers for layers in kinds.values() if len(layers) >= _FEWEST_BLOCKS), key=_weights, default=[])


def innermost_blocks(body: nn.Module) -> list[nn.Module]:
    """For fine-tuning. A convolutional network repeats a few stages, and each of those repeats its blocks."""

    def is_block(layer: nn.Module) -> bool:
        return sum(isinstance(part, nn.Linear | nn.Conv2d) for part in layer.modules()) > 1

    siblings = (Counter(map(type, holder.children())) for holder in body.modules())
    repeated = {kind for counts in siblings for kind, count in counts.items() if count > 1} - {nn.Sequential}
    kinds = defaultdict[type, list[nn.Module]](list)
    for layer in body.modules():
        kinds[type(layer)] += [layer] * (type(layer) in repeated and is_block(layer))
    heavy = [layers for layers in kinds.values() if 2 * _weights(layers) > _weights([body])]
    return max(heavy, key=len, default=blocks_of(body))


class Pooled(nn.Module):
    def __init__(self, body: nn.Module, choice: str) -> None:
        super().__init__()
        count = len(blocks_of(body))
        self.body, self.places = body, [math.ceil(depth * count) - 1 for depth in DEPTHS[choice]]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), 1)

    def parts(self, images: Tensor) -> list[Tensor]:
        blocks, seen = blocks_of(self.body), {}
        with ExitStack() as hooks:
            for place in self.places:
                hooks.enter_context(
                    blocks[place].register_forward_hook(lambda block, _, output: seen.update({block: _pooled(output)}))
                )
            output = self.body(images)
        return [output, *(seen[blocks[place]] for place in self.places)]


@torch.no_grad()
def pooled_widths(body: nn.Module, widest: str, prepared: Tensor) -> dict[str, int]:
    """The number of features of each choice, up to `widest`."""
    parts = [part.shape[1] for part in Pooled(body, widest).eval().parts(prepared)]
    return {choice: sum(parts[: 1 + len(depths)]) for choice, depths in DEPTHS.items() if len(depths) < len(parts)}


def _pooled(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    patches = _patches(output if isinstance(output, Tensor) else output[0])
    patches = F.layer_norm(patches, patches.shape[-1:])  # a few patches are a hundred times longer than the rest
    return torch.cat([patches.mean(1), patches.amax(1)], 1)


def _patches(values: Tensor) -> Tensor:
    """[images, patches, channels]. The images are square, which tells patches from class tokens and channels."""
    if values.ndim == 3:
        return values[:, -(math.isqrt(values.shape[1]) ** 2) :]
    return values.flatten(2).mT if values.shape[2] == values.shape[3] else values.flatten(1, 2)
