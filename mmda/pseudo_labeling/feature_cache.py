"""The components with which a detector's heads run on cached ViT features in place of images."""

import json
from collections.abc import Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import MODELS, TRANSFORMS
from mmengine.device import get_device
from mmengine.model import BaseDataPreprocessor, ImgDataPreprocessor
from torch import Tensor, nn

from mmda.datasets.images import image_size, read_image
from mmda.datasets.pixel_cache import PixelCache
from mmda.datasets.transforms import compute_resized_size
from mmda.engine.precision import has_native_bf16, prepare_model
from mmda.errors import UserError
from mmda.pseudo_labeling.vit import PretrainedViT, load_vit
from mmda.utils.hashing import hash_file, hash_value, hash_weights


@TRANSFORMS.register_module()
class LoadViTFeatures(BaseTransform):
    """Replace an image file or a loaded tile with its ViT feature map [h, w, C], and scale boxes.

    The cache is keyed by the image's contents and by everything else that affects the features.
    A cache miss runs the ViT on the training device, so use this with ``num_workers=0``.

    Args:
        vit: A ViT, or its name for ``load_vit``.
        scale: The bounds on the longer and the shorter side of the ViT's input.
        cache_gb: The size limit of the cache.
        flip_probability: The probability of mirroring the map, which approximates the features of
            the mirrored image.
    """

    def __init__(
        self,
        vit: PretrainedViT | str,
        scale: Sequence[int],
        cache_gb: float = 20,
        flip_probability: float = 0.0,
    ) -> None:
        vit = load_vit(vit) if isinstance(vit, str) else vit
        self.scale, self.flip_probability = tuple(scale), flip_probability
        self._device = torch.device(get_device())
        self._dtype = torch.bfloat16 if has_native_bf16() else torch.float32
        self._backbone = MODELS.build(vit.backbone)
        self._backbone.load_state_dict(vit.weights)
        prepare_model(self._backbone.to(self._device, self._dtype))
        for block in self._backbone.vit.blocks:
            # In bf16 a CPU's fused attention takes longer than the products that it replaces.
            block.attn.fused_attn &= self._device.type != 'cpu' or self._dtype == torch.float32
        self._preprocessor = ImgDataPreprocessor(
            vit.mean, vit.std, self._backbone.patch_size, bgr_to_rgb=True
        ).to(self._device)
        self._cache = PixelCache(cache_gb, 'features')
        settings = [vit.backbone, vit.mean, vit.std, self.scale, str(self._dtype)]
        self._cache_key = f'{hash_weights(vit.weights)} {json.dumps(settings, sort_keys=True)}'

    def transform(self, results: dict) -> dict:
        if (pixels := results.get('img')) is None:
            content_hash, (width, height) = hash_file(path := results['img_path']), image_size(path)
        else:
            content_hash, (height, width) = hash_value(pixels.tobytes()), pixels.shape[:2]
        size = compute_resized_size(width, height, self.scale)
        key = f'{content_hash} {self._cache_key}' + ('' if pixels is None else f' {width}')
        if (features := self._cache.get(key)) is None:
            pixels = read_image(path) if pixels is None else pixels
            features = self._compute_features(mmcv.imresize(pixels, size))
            self._cache.put(key, features)

        pad_shape = tuple(length * self._backbone.patch_size for length in features.shape[:2])
        scale_factor = size[0] / width, size[1] / height
        results.update(img_shape=size[::-1], ori_shape=(height, width), pad_shape=pad_shape)
        if (boxes := results.get('gt_bboxes')) is not None:
            results['img_shape'] = pad_shape  # Mirroring moves the padding to the left.
            boxes.rescale_(scale_factor)
            if np.random.rand() < self.flip_probability:
                features = features[:, ::-1]
                boxes.flip_(pad_shape, 'horizontal')
        results.update(img=features, scale_factor=scale_factor)
        return results

    @torch.no_grad()
    def _compute_features(self, pixels: np.ndarray) -> np.ndarray:
        batch: Any = self._preprocessor(dict(inputs=[torch.from_numpy(pixels).permute(2, 0, 1)]))
        (features,) = self._backbone(batch['inputs'].to(self._dtype))
        if not features.half().isfinite().all():
            raise UserError("The ViT's features are not finite in fp16. Use another labeller.vit.")
        return features[0].permute(1, 2, 0).half().contiguous().cpu().numpy()


@MODELS.register_module()
class FeaturePreprocessor(BaseDataPreprocessor):
    """Stack feature maps of one shape. The samples keep the ``pad_shape`` of their images."""

    def forward(self, data: dict, training: bool = False) -> dict:
        batch: Any = self.cast_data(data)
        return dict(inputs=torch.stack(batch['inputs']).float(), data_samples=batch['data_samples'])


@MODELS.register_module()
class IdentityBackbone(nn.Module):
    """The backbone of a detector whose input is a feature map [B, C, h, w]."""

    def forward(self, features: Tensor) -> tuple[Tensor]:
        return (features,)


def build_feature_pipeline(**options: Any) -> list[dict]:
    """Return the pipeline of ``LoadViTFeatures(**options)`` and the packing step."""
    meta_keys = ('img_path', 'ori_shape', 'img_shape', 'pad_shape', 'scale_factor')
    return [
        dict(type='mmdet.LoadViTFeatures', **options),
        dict(type='mmdet.PackDetInputs', meta_keys=meta_keys),
    ]


def replace_backbone(model: dict) -> dict:
    """Return a copy of a detector's config that takes feature maps as its input."""
    return dict(
        model,
        backbone=dict(type='IdentityBackbone'),
        data_preprocessor=dict(type='FeaturePreprocessor'),
    )
