"""Creates ``<commit>.tar.xz``: small work dirs and checkpoints that a released commit wrote.

Run it in a scratch checkout of that commit, whose configs it edits to keep the files small:

    PYTHONPATH=. python /path/to/create_archive.py ARCHIVE
"""

import json
import shutil
import sys
import tarfile
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from mmengine import Config
from mmengine.hooks import IterTimerHook

import mmda  # noqa: F401
from mmda.cli.main import main
from tests import miniatures, tiny

ROOT = Path('/tmp/mmda-stored')
HAS_LABELLER = hasattr(tiny, 'tiny_vit')
NARROW_NECKS = "adaptation['image']['widths'] = [4]\nadaptation['category']['width'] = 4\n"
NARROW_LABELLER = """
model['neck'].update(out_channels=8, hidden_channels=8)
model['rpn_head'].update(in_channels=8, feat_channels=8)
model['roi_head']['bbox_roi_extractor']['out_channels'] = 8
model['roi_head']['bbox_head'].update(in_channels=8, fc_out_channels=8)
"""


def append_text(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def build_config(method, iters):
    cfg = tiny.tiny_config(method, ROOT, iters)
    cfg.model.backbone.update(base_channels=2, stem_channels=2, frozen_stages=-1)
    cfg.model.neck.update(in_channels=[4, 8], out_channels=4)
    cfg.model.rpn_head.update(in_channels=4, feat_channels=4)
    cfg.model.roi_head.bbox_roi_extractor.out_channels = 4
    cfg.model.roi_head.bbox_head.update(in_channels=4, fc_out_channels=8)
    cfg.default_hooks.pop('pictures')
    cfg.default_hooks.checkpoint.update(interval=1, max_keep_ckpts=1)
    cfg.optim_wrapper.optimizer.lr = 0.01
    cfg.precision = 'fp32'
    if cfg.get('labeller'):
        cfg.labeller.vit = str(ROOT / 'vit')
    return cfg


def run_command(*words, stop_at=None):
    def interrupt(self, runner, **_):
        if runner.iter == stop_at:
            raise KeyboardInterrupt

    patch = mock.patch.object(IterTimerHook, 'before_train_iter', interrupt, create=True)
    with patch, suppress(SystemExit) if stop_at else nullcontext():
        main([str(word) for word in words])


def train(name, cfg, stop_at=None):
    Config(cfg.to_dict()).dump(ROOT / f'{name}.py')
    run_command('train', ROOT / f'{name}.py', '--work-dir', ROOT / name, stop_at=stop_at)
    (ROOT / f'{name}.py').unlink()


def record_detections():
    from mmdet.apis import inference_detector, init_detector

    expected = {}
    for name in ('adapt_finished/export', 'adapt_finished/labeller', 'necks_export'):
        if (ROOT / name / 'model.pth').exists():
            files = [str(ROOT / name / file) for file in ('config.py', 'model.pth')]
            image = str(ROOT / 'streets/fog_val/fog_val-0.jpg')
            instances = inference_detector(init_detector(*files, device='cpu'), image)
            expected[name] = np.sort(instances.pred_instances.scores.numpy()).tolist()
    (ROOT / 'scores.json').write_text(json.dumps(expected))


def create_archive(archive_path):
    torch.backends.mkldnn.enabled = False  # It mishandles convolutions with so few channels.
    shutil.rmtree(ROOT, ignore_errors=True)
    streets = miniatures.write_streets(ROOT)
    append_text('configs/_base_/methods/mega_cda.py', NARROW_NECKS)
    flags = []
    if HAS_LABELLER:
        append_text('configs/_base_/models/vit_labeller.py', NARROW_LABELLER)
        shutil.copytree(tiny.tiny_vit(), ROOT / 'vit')
        flags = ['--vit', ROOT / 'vit', '--classes', 'car', 'person', 'truck']

    train('start', build_config('source_only', 150))
    (ROOT / 'start/iter_150.pth').rename(ROOT / 'mine.pth')
    shutil.rmtree(ROOT / 'start')
    necks = build_config('mega_cda', 4)
    necks.model.self_training = dict(threshold=0.3, restyle=0.5)
    necks.load_from = str(ROOT / 'mine.pth')
    train('train_necks', necks, stop_at=2)
    stored = [ROOT / 'train_necks' / name for name in ('train_necks.py', 'iter_2.pth')]
    run_command('export', *stored, ROOT / 'necks_export')
    best = build_config('best', 4)
    best.load_from, best.model.burn_in = str(ROOT / 'mine.pth'), 1
    train('train_best', best, stop_at=2)

    flags += ['--source', streets / 'annotations/day_train.json', '--target', streets / 'fog_train']
    flags += ['--checkpoint', ROOT / 'mine.pth', '--iters', 4]
    val = streets / 'annotations/fog_val.json'
    run_command('adapt', *flags, '--work-dir', ROOT / 'adapt_finished', '--val', val)
    run_command('adapt', *flags, '--work-dir', ROOT / 'adapt_unfinished', stop_at=2)
    record_detections()
    for path in [*ROOT.rglob('*.log'), *ROOT.rglob('*.png'), *streets.rglob('night*.*')]:
        path.unlink()
    for path in ROOT.rglob('report.html'):
        path.write_text(path.read_text()[:2000])  # Its visualizations are most of the size.
    with tarfile.open(archive_path, 'w:xz') as archive:
        archive.add(ROOT, '.')


if __name__ == '__main__':
    create_archive(sys.argv[1])
