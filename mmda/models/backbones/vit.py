"""A frozen vision transformer of timm's as a backbone, and the pyramid on its tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmda.errors import UserError


def import_timm() -> Any:
    """Import timm, which is slow to import and absent after an install with ``--no-deps``."""
    try:
        import timm
    except ImportError as error:
        raise UserError('The labeller needs timm: pip install timm') from error
    return timm


def _get_token_stride(patch_embed: Any, architecture: str) -> int:
    """Return the distance between tokens in pixels, which includes a hybrid's convolutions."""
    vertical, horizontal = patch_embed.feat_ratio(as_scalar=False)
    if vertical != horizontal:
        raise UserError(
            f'{architecture} has a token stride of {horizontal} x {vertical} pixels. Use a ViT '
            'with square patches.'
        )
    # timm derives a hybrid's stride from these two sizes, and rounds it down.
    feature_size = getattr(patch_embed, 'feature_size', (1, 1))
    if any(side % cells for side, cells in zip(patch_embed.img_size, feature_size, strict=True)):
        raise UserError(
            f'The token stride of {architecture} is unknown: its img_size {patch_embed.img_size} '
            f'is not a multiple of its feature map size {tuple(feature_size)}. Use a plain ViT.'
        )
    return vertical


@MODELS.register_module()
class FrozenViT(BaseModule):
    """The normalised patch tokens of the last block and of the one two thirds in, as one map.

    Args:
        architecture: A name of timm's, such as ``vit_small_patch14_reg4_dinov2``.
        options: Further arguments of that model.
    """

    def __init__(self, architecture: str, options: dict | None = None) -> None:
        super().__init__()
        timm = import_timm()
        kinds = timm.models.VisionTransformer, timm.models.Eva
        try:
            settings = {**(options or {}), 'num_classes': 0, 'dynamic_img_size': True}
            self.vit: Any = timm.create_model(architecture, **settings)
        except (RuntimeError, TypeError, AssertionError):
            self.vit = None
        if not isinstance(self.vit, kinds):
            raise UserError(f"{architecture} is none of timm's plain ViTs, such as DINOv2.")
        self.vit.requires_grad_(False).eval()
        depth = len(self.vit.blocks)
        self.blocks = sorted({max(round(depth * 2 / 3) - 1, 0), depth - 1})
        self.patch_size = _get_token_stride(self.vit.patch_embed, architecture)
        self.channels = len(self.blocks) * self.vit.embed_dim

    def init_weights(self) -> None:
        """timm has set them, and its own method of this name would draw them again."""

    def train(self, mode: bool = True) -> 'FrozenViT':
        return super().train(False)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """[B, channels, H / patch_size, W / patch_size]."""
        maps = self.vit.forward_intermediates(
            images, indices=self.blocks, norm=True, intermediates_only=True
        )
        return (torch.cat(maps, 1),)


@MODELS.register_module()
class TokenPyramid(BaseModule):
    """Two maps from a ViT's tokens: of half the patch's stride, by a pixel shuffle, and of all."""

    def __init__(self, in_channels: int, out_channels: int, hidden_channels: int = 384) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Conv2d(in_channels, hidden_channels, 1), nn.GELU())
        self.levels = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(hidden_channels, out_channels * zoom**2, 1),
                nn.PixelShuffle(zoom),
                nn.ReLU(),
                nn.Conv2d(out_channels, out_channels, 3, padding=1),
            )
            for zoom in (2, 1)
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        hidden = self.embed(features[0])
        return tuple(level(hidden) for level in self.levels)
