"""The student's view of a batch: other colours, blur and holes, with the geometry unchanged."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmda.models.step import FeatureMap
from mmda.models.tensors import constant, full_precision, masked_mean

LUMA_RGB = (0.299, 0.587, 0.114)
BLUR_RADIUS = 4


class StrongView(nn.Module):
    """Augments normalised images on their device, each with its own random draws.

    Args:
        jitter: Brightness, contrast and saturation are each scaled by 1 plus or minus this.
        grey: The chance of losing all colour.
        blur: The chance of a Gaussian blur, of sigma 0.1 to 2 pixels.
        mask_ratio: The share of a target image's blocks that are blanked.
        block: The side of those blocks in pixels.
    """

    def __init__(
        self,
        jitter: float = 0.4,
        grey: float = 0.2,
        blur: float = 0.5,
        mask_ratio: float = 0.5,
        block: int = 32,
    ) -> None:
        super().__init__()
        self.jitter = jitter
        self.grey = grey
        self.blur = blur
        self.mask_ratio = mask_ratio
        self.block = block

    def _recolour(self, pixels: Tensor, valid: Tensor, luma: Tensor) -> Tensor:
        """All colour changes of ``pixels`` [B, N, 3] in 0 to 255 are one affine map an image."""
        *draws, grey = torch.rand(4, len(pixels), 1, 1, device=pixels.device)
        brightness, contrast, saturation = (1 + self.jitter * (2 * draw - 1) for draw in draws)
        saturation = saturation * (grey >= self.grey)
        identity = torch.eye(3, device=pixels.device)
        matrix = brightness * contrast * (saturation * identity + (1 - saturation) * luma[:, None])
        mean = masked_mean(pixels @ luma, valid)[:, None, None]
        return torch.baddbmm(brightness * (1 - contrast) * mean, pixels, matrix).clamp_(0, 255)

    def _blur(self, images: Tensor) -> Tensor:
        sigma, chance = torch.rand(2, len(images), 1, device=images.device)
        sigma = torch.where(chance < self.blur, 0.1 + 1.9 * sigma, 0.1)
        offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=images.device)
        kernels = (-0.5 * (offsets / sigma).square()).softmax(-1)[:, None].expand(-1, 3, -1)
        kernels = kernels.reshape(-1, 1, 1, len(offsets))
        planes = F.pad(images, [BLUR_RADIUS] * 4, 'replicate').flatten(0, 1)[None]
        for kernel in (kernels, kernels.mT):
            planes = F.conv2d(planes, kernel, groups=len(kernels))
        return planes.view(images.shape)

    @torch.no_grad()
    @full_precision
    def forward(
        self, images: Tensor, sizes: Tensor, preprocessor: nn.Module
    ) -> tuple[Tensor, Tensor]:
        """The view of ``images`` [B, 3, H, W] of ``sizes`` [B, 2], and masks [B, 1, H, W] for it.

        Both ``images`` and the view are normalised as by ``preprocessor``.
        """
        count, _, height, width = images.shape
        mean, std = (getattr(preprocessor, name, None) for name in ('mean', 'std'))
        if mean is None or std is None:
            mean, std = images.new_zeros(3, 1, 1), images.new_ones(3, 1, 1)
        # Images are loaded as BGR.
        luma = constant(
            LUMA_RGB if preprocessor._channel_conversion else LUMA_RGB[::-1], images.device
        )
        pixels = FeatureMap.of(torch.addcmul(mean, images, std), 1, sizes)
        recoloured = self._recolour(pixels.cells, pixels.valid.flatten(1), luma)
        strong = self._blur(recoloured.mT.reshape(images.shape))

        blocks = -(-height // self.block), -(-width // self.block)
        shown = torch.rand(count, 1, *blocks, device=images.device) >= self.mask_ratio
        shown = F.interpolate(shown.float(), scale_factor=self.block)[..., :height, :width]
        strong = ((strong - mean) / std) * pixels.valid[:, None]
        return strong.contiguous(memory_format=torch.channels_last), shown
