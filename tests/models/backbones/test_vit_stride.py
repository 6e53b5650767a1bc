import pytest
import torch

from mmda.errors import UserError
from mmda.models.backbones.vit import FrozenViT

SMALL = dict(depth=1, embed_dim=16, num_heads=1, img_size=64)


@pytest.mark.parametrize(
    ('architecture', 'stride'),
    [('vit_tiny_patch16_224', 16), ('vit_tiny_r_s16_p8_224', 32), ('vit_base_r50_s16_224', 16)],
)
def test_patch_size_is_the_stride_of_the_feature_map(architecture, stride):
    backbone = FrozenViT(architecture, SMALL)
    [features] = backbone(torch.zeros(1, 3, 96, 160))
    assert backbone.patch_size == stride == 96 / features.shape[2] == 160 / features.shape[3]
    with torch.device('meta'):  # The labeller's config is built this way.
        assert FrozenViT(architecture, SMALL).patch_size == stride


@pytest.mark.parametrize(
    ('architecture', 'options'),
    [
        ('vit_tiny_patch16_224', dict(patch_size=(16, 8))),
        ('vit_tiny_r_s16_p8_224', dict(img_size=62)),
    ],
)
def test_an_ambiguous_stride_raises_an_error(architecture, options):
    with pytest.raises(UserError, match='token stride'):
        FrozenViT(architecture, SMALL | options)
