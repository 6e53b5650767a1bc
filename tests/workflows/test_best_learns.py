"""The default method, from the labeller's training to the student's, on generated scenes."""

import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from mmda.engine import AdaptationRunner
from mmda.workflows.demo.config import demo_config, write_data

ITERS = 600


def write_random_vit(directory):
    """Its layer norms make its features nearly invariant to fog, as pretraining does for DINOv2."""
    options = dict(depth=1, embed_dim=96, num_heads=2, patch_size=8, img_size=32, pos_embed='none')
    torch.manual_seed(0)
    vit = timm.create_model('vit_tiny_patch16_224', **options)
    with torch.no_grad():  # Filters with zero mean ignore the brightness that fog adds.
        weight = vit.patch_embed.proj.weight
        weight -= weight.mean((1, 2, 3), keepdim=True)
        vit.patch_embed.proj.bias.zero_()
    directory.mkdir()
    save_file(vit.state_dict(), directory / 'model.safetensors')
    description = dict(
        architecture='vit_tiny_patch16_224',
        model_args=options,
        pretrained_cfg=dict(input_size=[3, 32, 32], mean=[0.5] * 3, std=[0.5] * 3),
    )
    (directory / 'config.json').write_text(json.dumps(description))
    return str(directory)


def train(root, method, **settings):
    cfg = demo_config(method, root / 'data', ITERS, seed=0)
    cfg.merge_from_dict(dict(work_dir=str(root / method), precision='fp32', **settings))
    AdaptationRunner.from_cfg(cfg).train()
    return json.loads((root / method / 'metrics.json').read_text())['target/AP50']


@pytest.mark.slow
def test_best_beats_its_baseline_in_fog(tmp_path):
    write_data(tmp_path / 'data')
    baseline = train(tmp_path, 'source_only')
    best = train(
        tmp_path,
        'best',
        labeller=dict(vit=write_random_vit(tmp_path / 'vit')),
        resume=True,
        load_from=str(tmp_path / f'source_only/iter_{ITERS // 2}.pth'),
    )
    scores = json.loads((tmp_path / 'best/labeller/scores.json').read_text())
    assert scores['labelled_by'] == 'labeller' and scores['has_learnt']
    assert baseline > 20 and best > baseline + 10
