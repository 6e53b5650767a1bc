import json

import numpy as np
import pytest
import torch

from mmda.cli.main import main
from mmda.engine import AdaptationRunner
from mmda.engine.hooks.attention_precision import attention_figures
from mmda.models.necks import CategoryAlignmentNeck
from tests.miniatures import CAR, write_streets
from tests.tiny import tiny_config


def test_figures_leave_out_absent_classes_and_give_empty_attention_nothing():
    counts = np.array([[6, 0, 0], [12, 0, 5], [10, 20, 0], [100, 100, 100]])
    assert attention_figures(counts, ['car', 'bus', 'absent']) == {
        'car': dict(lift=5, precision=50, chance=10, recall=60, share=12),
        'bus': dict(lift=0, precision=0, chance=20, recall=0, share=0),
    }


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp('attention')
    write_streets(root)
    cfg = tiny_config('mega_cda', root)
    cfg.work_dir = str(root / 'run')
    cfg.model.adaptation.category.layers = ['backbone.1']
    cfg.val_dataloader.dataset.target.pipeline[0].scale = (256, 128)
    cfg.test_dataloader = cfg.val_dataloader
    cfg.custom_hooks = [dict(type='AttentionPrecisionHook')]
    AdaptationRunner.from_cfg(cfg).train()
    return root / 'run'


def attention_in(folder):
    metrics = json.loads((folder / 'metrics.json').read_text())
    prefix = 'attention/category.backbone.1/'
    return {key.removeprefix(prefix): v for key, v in metrics.items() if key.startswith(prefix)}


def measure(run, checkpoint, out):
    arguments = [run / 'streets_fog.py', checkpoint, '--attention', '--work-dir', out]
    main(['test', *map(str, arguments), '--cfg-options', 'custom_hooks=[]', 'randomness.seed=5'])
    return attention_in(out)


def test_a_checkpoint_gives_the_figures_of_its_training(run, tmp_path):
    assert measure(run, run / 'iter_2.pth', tmp_path) == attention_in(run) != {}


def test_attention_on_exactly_the_car_is_precise_at_the_resized_scale(run, tmp_path, monkeypatch):
    def on_the_car(self, name, features):
        x1, y1, x2, y2 = (2 * corner // features.stride for corner in CAR)
        attention = torch.zeros(self.num_classes, *features.valid.shape)
        attention[0, :, y1:y2, x1:x2] = 1
        return attention

    monkeypatch.setattr(CategoryAlignmentNeck, 'attention', on_the_car)
    figures = measure(run, run / 'iter_2.pth', tmp_path)
    assert figures['precision_car'] == figures['recall_car'] == 100
    assert figures['lift_car'] == pytest.approx(128 * 64 / (40 * 32))
    assert figures['lift'] == pytest.approx(figures['lift_car'] / 4)


def test_a_checkpoint_without_the_necks_is_refused(run, tmp_path, capsys):
    weights = torch.load(run / 'iter_2.pth')['state_dict']
    torch.save({k: v for k, v in weights.items() if 'adaptation' not in k}, tmp_path / 'bare.pth')
    with pytest.raises(SystemExit):
        measure(run, tmp_path / 'bare.pth', tmp_path)
    assert 'bare.pth' in (message := capsys.readouterr().err) and 'adaptation.' in message
