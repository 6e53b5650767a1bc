"""The listings of docs/reuse.md, under MMDetection's own train.py."""

import json
import re
import runpy
import sys
import uuid

import pytest
from mmdet.datasets import CocoDataset
from mmengine import Config

from mmda.engine import load_checkpoint
from mmda.nesting import nested_dicts
from tests.docs.pages import listing, section
from tests.miniatures import CAR, HEIGHT, OTHER, WIDTH, write_image, write_text
from tests.models.stock import MIM, TRANSFORMERS, narrowing
from tests.processes import run

TRAIN = MIM / 'tools/train.py'
BASE = r"'mmdet::[^']+'"
FASTER, MASK, CASCADE = re.findall(BASE, section('reuse.md', 'Two domains'))
(RETINANET,) = re.findall(BASE, section('reuse.md', 'One-stage detectors'))
TRANSFORMER = 'DETR, Deformable DETR and DINO'
BASES = {'faster': FASTER, 'mask': MASK, 'cascade': CASCADE, 'retinanet': RETINANET}
BASES |= {name: f"'mmdet::{file}'" for name, file in TRANSFORMERS.items()}
QUICK = ('mask', 'GPA')


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with a miniature COCO where the stock configs look, and a target."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv('MMDA_DATA', raising=False)
    images = [dict(id=n, file_name=f'{n}.jpg', width=WIDTH, height=HEIGHT) for n in (1, 2)]
    annotations = [
        dict(
            id=2 * image['id'] + number,
            image_id=image['id'],
            category_id=number + 1,
            bbox=[x1, y1, x2 - x1, y2 - y1],
            area=(x2 - x1) * (y2 - y1),
            segmentation=[[x1, y1, x2, y1, x2, y2, x1, y2]],
            iscrowd=0,
        )
        for image in images
        for number, (x1, y1, x2, y2) in enumerate((CAR, OTHER))
    ]
    names = CocoDataset.METAINFO['classes']
    categories = [dict(id=number, name=name) for number, name in enumerate(names, 1)]
    document = json.dumps(
        dict(info={}, images=images, annotations=annotations, categories=categories)
    )
    for number in (1, 2):
        write_image(f'data/new_camera/frame{number}.png', number, haze=0.5, size=(90, 70))
        for split, seed in (('train', number), ('val', number + 2)):
            write_image(f'data/coco/{split}2017/{number}.jpg', seed)
            write_text(f'data/coco/annotations/instances_{split}2017.json', document)


def arguments(text):
    """For one short epoch of the config ``text``, on narrow layers and small images."""
    write_text('config.py', text)
    cfg = Config.fromfile('config.py')
    options = {f'model.{key}': value for key, value in narrowing(cfg.model).items()}
    options |= {'train_cfg.max_epochs': 1, 'default_hooks.logger.interval': 1}
    options['visualizer.name'] = f'run_{uuid.uuid4().hex}'  # Those of one name share their files.
    for split in ('train', 'val'):
        loader = f'{split}_dataloader'
        owner = 'dataset.source' if 'source' in cfg[loader].dataset else 'dataset'
        steps = next(node['pipeline'] for node in nested_dicts(cfg[loader]) if 'pipeline' in node)
        if 'Resize' in (names := [step['type'] for step in steps]):  # The DETRs draw their sizes.
            options[f'{loader}.{owner}.pipeline.{names.index("Resize")}.scale'] = (WIDTH, HEIGHT)
        options |= {f'{loader}.num_workers': 0, f'{loader}.persistent_workers': False}
    return ['config.py', '--cfg-options', *(f'{key}={value}' for key, value in options.items())]


def train_here(text, monkeypatch):
    monkeypatch.setattr(sys, 'argv', [str(TRAIN), *arguments(text)])
    monkeypatch.setenv('LOCAL_RANK', '0')  # or the script would leave it set
    runpy.run_path(str(TRAIN), run_name='__main__')


def adapting(base, method):
    return (listing('reuse.md', 'Two domains') + listing('reuse.md', method)).replace(FASTER, base)


def assert_trained(project, parts=()):
    """Every part's loss was logged and is finite, and the run was evaluated and saved."""
    (log,) = project.glob('work_dirs/**/scalars.json')
    *steps, evaluation = map(json.loads, log.read_text().splitlines())
    assert steps and all(0 < step['loss'] < float('inf') for step in steps)
    for part in parts:
        assert any(key.startswith(f'{part}.') and 'loss' in key for key in steps[-1]), part
    assert 'coco/bbox_mAP' in evaluation
    (saved,) = project.glob('work_dirs/**/*.pth')
    assert all(value.isfinite().all() for value in load_checkpoint(saved).state_dict.values())


PARTS = {
    'MeGA-CDA': ('image', 'category'),
    'GPA': ('rpn', 'rcnn'),
    'One-stage detectors': ('image', 'category', 'teacher'),
    TRANSFORMER: ('image', 'queries', 'teacher'),
}
CASES = [(base, method) for base in ('faster', 'mask', 'cascade') for method in ('MeGA-CDA', 'GPA')]
CASES.append(('retinanet', 'One-stage detectors'))
CASES += [(base, TRANSFORMER) for base in TRANSFORMERS]


@pytest.mark.parametrize(
    ('base', 'method'),
    [pytest.param(*case, marks=() if case == QUICK else pytest.mark.slow) for case in CASES],
)
def test_a_stock_config_adapts(base, method, tmp_path, monkeypatch):
    train_here(adapting(BASES[base], method), monkeypatch)
    assert_trained(tmp_path, PARTS[method])


@pytest.mark.slow
@pytest.mark.parametrize('base', ['faster', 'mask', 'cascade'])
def test_the_fast_heads_drop_into_a_stock_detector(base, tmp_path, monkeypatch):
    lines = (
        listing('reuse.md', 'The fast heads alone').replace(FASTER, BASES[base]).splitlines(True)
    )
    kept = (line for line in lines if base != 'cascade' or 'roi_head' not in line)
    train_here(''.join(kept), monkeypatch)
    assert_trained(tmp_path)


@pytest.mark.slow
def test_the_script_can_choose_mmdas_runner(tmp_path, monkeypatch):
    train_here(adapting(FASTER, 'GPA') + "runner_type = 'AdaptationRunner'\n", monkeypatch)
    assert_trained(tmp_path, PARTS['GPA'])
    assert list(tmp_path.glob('work_dirs/**/metrics.json'))


@pytest.mark.slow
def test_custom_imports_is_enough_in_a_fresh_process(tmp_path):
    run(sys.executable, TRAIN, *arguments(adapting(FASTER, 'MeGA-CDA')), cwd=tmp_path)
    assert_trained(tmp_path, PARTS['MeGA-CDA'])
