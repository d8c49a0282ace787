"""The small convolutional encoder, which is trained from scratch and needs no download."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.nn.utils import fuse_conv_bn_eval

from ...base.settings import SMALL_NET_STAGES


class _ConvBlock(nn.Module):
    """Convolution, batch norm and ReLU, with a residual connection if the shape is unchanged."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.residual = (inputs, stride) == (outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        changed = self.norm(self.conv(maps)).relu_()
        return maps + changed if self.residual else changed


class SmallNet(nn.Module):
    """Maps `[B, 3, H, W]` images of any size to the concatenated channel means of its stages."""

    def __init__(self) -> None:
        super().__init__()
        early, middle, late = SMALL_NET_STAGES
        self.layers = (
            (_ConvBlock(3, early, 6, 4), _ConvBlock(early, early)),
            (
                _ConvBlock(early, middle, stride=2),
                _ConvBlock(middle, middle),
                _ConvBlock(middle, middle),
            ),
            (_ConvBlock(middle, late, stride=2),),
        )
        self.stages = nn.ModuleList(nn.Sequential(*layers) for layers in self.layers)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([adaptive_avg_pool2d(m, 1).flatten(1) for m in self.stage_maps(maps)], 1)

    def stage_maps(self, maps: Tensor) -> list[Tensor]:
        return [maps := stage(maps) for stage in self.stages]

    def fuse(self) -> None:
        """Fold each batch norm into its convolution. The net is then faster, but cannot train."""
        for layer in list(self.modules()):
            if isinstance(layer, _ConvBlock) and isinstance(layer.norm, nn.BatchNorm2d):
                layer.conv, layer.norm = fuse_conv_bn_eval(layer.conv, layer.norm), nn.Identity()
