import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from mmda.models.backbones import VGG16, hub
from tests.models.common import assert_same, build, scramble

RESNETS = {
    'basic': dict(depth=18),
    'bottleneck': dict(depth=50, frozen_stages=1),
    'caffe': dict(depth=50, style='caffe', norm_cfg=dict(type='BN', requires_grad=False)),
    'deep stem': dict(depth=50, deep_stem=True, avg_down=True),
    'dilated': dict(depth=18, dilations=(1, 2)),
    'training norm': dict(depth=18, norm_eval=False),
    'norm without weights': dict(depth=18, norm_cfg=dict(type='BN', affine=False)),
    'group norm': dict(depth=18, norm_cfg=dict(type='GN', num_groups=2)),
    'plugin': dict(
        depth=50, plugins=[dict(cfg=dict(type='ContextBlock', ratio=0.5), position='after_conv3')]
    ),
}


def check_drop_in(stock_type, config, images):
    stock = scramble(build(dict(config, type=stock_type))).double()
    fast = build(dict(config, type=f'Fast{stock_type}')).double()
    fast.load_state_dict(stock.state_dict())
    fast.train(), stock.train()
    ours, theirs = (torch.cat([part.flatten() for part in net(images)]) for net in (fast, stock))
    assert_same(ours, theirs, fast.parameters(), stock.parameters(), tolerance=1e-7)
    torch.testing.assert_close(fast.state_dict(), stock.state_dict())


@pytest.mark.parametrize('name', RESNETS)
def test_folded_batch_norm_gives_the_stock_resnet(name):
    small = dict(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(0, 1))
    config = {**small, 'base_channels': 4, 'stem_channels': 4, **RESNETS[name]}
    check_drop_in('ResNet', config, torch.randn(2, 3, 37, 50).double())


def test_folded_batch_norm_gives_the_stock_shared_head():
    check_drop_in('ResLayer', dict(depth=50, stage=1), torch.randn(2, 256, 3, 3).double())


@pytest.fixture(scope='module')
def reference():
    """torchvision's VGG16 convolutions."""
    return torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs['D'])


def test_vgg16_is_torchvisions_without_the_last_pooling(reference, tmp_path):
    file = tmp_path / 'vgg16.safetensors'
    save_file({f'features.{k}': v for k, v in scramble(reference).state_dict().items()}, file)
    vgg = VGG16((2, 3, 4), init_cfg=dict(type='Pretrained', checkpoint=str(file)))
    vgg.init_weights()
    images = torch.randn(1, 3, 35, 50)
    conv3, conv4, conv5 = vgg(images)
    assert conv5.shape == (1, 512, 2, 3)
    for ours, depth in ((conv3, 16), (conv4, 23), (conv5, 30)):
        torch.testing.assert_close(ours, reference[:depth](images), rtol=1e-4, atol=1e-5)
    frozen = {name.split('.')[1] for name, p in vgg.named_parameters() if not p.requires_grad}
    assert frozen == {'0', '2', '5', '7'}  # conv1_1 to conv2_2


def vgg_head(checkpoint):
    init_cfg = dict(type='Pretrained', checkpoint=checkpoint)
    head = build(dict(type='VGG16BBoxHead', in_channels=2, fc_out_channels=8, init_cfg=init_cfg))
    head.init_weights()
    return head


@pytest.mark.parametrize('library', ['timm', 'torchvision'])
def test_fc6_and_fc7_come_from_an_imagenet_file(library, tmp_path, monkeypatch):
    if library == 'timm':
        names = 'pre_logits.fc1', 'pre_logits.fc2', 'head.fc'
        fc6, fc7, first = nn.Conv2d(2, 8, 7), nn.Conv2d(8, 8, 1), nn.Identity()
    else:
        names = 'classifier.0', 'classifier.3', 'classifier.6'
        fc6, fc7, first = nn.Linear(98, 8), nn.Linear(8, 8), nn.Flatten()
    weights = {
        f'{name}.{key}': value
        for name, layer in zip(names, (fc6, fc7, nn.Linear(8, 10)), strict=True)
        for key, value in layer.state_dict().items()
    }
    save_file(weights, tmp_path / 'model.safetensors')
    folders = {f'{library}/vgg16': tmp_path}
    monkeypatch.setattr(hub, 'hf_hub_download', lambda name, file, revision: folders[name] / file)

    head = vgg_head(f'hf://{library}/vgg16').eval()

    pooled = torch.randn(5, 2, 7, 7)
    fc7_output = fc7(fc6(first(pooled)).relu()).relu().flatten(1)
    torch.testing.assert_close(head(pooled)[0], head.fc_cls(fc7_output))
    assert head.fc_cls.weight.std().item() == pytest.approx(
        0.01, rel=0.2
    )  # MMDetection's own start
    assert not torch.equal(head.train()(pooled)[0], head(pooled)[0])  # dropout


def test_vgg16_leaves_out_a_block_that_it_lacks_so_that_the_detector_can_name_it():
    assert len(VGG16((4, 7))(torch.zeros(1, 3, 16, 16))) == 1
