"""``best`` under ``mmda train``, with a tiny random ViT."""

import json
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch

from mmda.config.write import config_text
from mmda.datasets import ImageRecord
from mmda.deploy.predictor import Predictor
from mmda.engine import AdaptationRunner, load_checkpoint
from mmda.errors import UserError
from mmda.evaluation.boxes import Detections
from mmda.models.backbones import FrozenViT
from mmda.pseudo_labeling import feature_cache, generate
from mmda.pseudo_labeling.labeller import LabellerPredictor
from mmda.workflows import labelling
from tests.miniatures import write_image, write_streets
from tests.models.stock import MIM
from tests.processes import finish, free_port, run, started
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


def build_config(root, name, **options):
    cfg = tiny_config('best', root, iters=4)
    cfg.merge_from_dict({'work_dir': str(root / name), 'model.burn_in': 1, 'precision': 'fp32'})
    cfg.merge_from_dict({'default_hooks.checkpoint.interval': 1, 'default_hooks.pictures': None})
    cfg.merge_from_dict({key.replace('__', '.'): value for key, value in options.items()})
    return cfg


def train(root, name, **options):
    AdaptationRunner.from_cfg(build_config(root, name, **options)).train()
    return json.loads((root / name / 'labeller/scores.json').read_text())


def copy_unbroken_run(root, name, step):
    shutil.copytree(root / 'unbroken', root / name)
    for later in range(step + 1, 5):
        (root / name / f'iter_{later}.pth').unlink()


def assert_same_weights(*work_dirs):
    first, second = (load_checkpoint(work_dir / 'iter_4.pth').state_dict for work_dir in work_dirs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.fixture(scope='module')
def root(tmp_path_factory):
    root = write_streets(tmp_path_factory.mktemp('best')).parent
    train(root, 'unbroken')
    return root


@pytest.mark.parametrize('step', [1, 3])
def test_a_resumed_run_is_the_unbroken_one_and_trains_no_labeller_again(root, step):
    copy_unbroken_run(root, f'from{step}', step)
    with mock.patch.object(labelling, 'train_config', side_effect=AssertionError):
        train(root, f'from{step}', resume='auto')
    assert_same_weights(root / f'from{step}', root / 'unbroken')


def test_the_vit_runs_once_for_each_image_and_not_again_in_another_run(root):
    with mock.patch.object(FrozenViT, 'forward', side_effect=AssertionError):
        train(root, 'again')
    assert_same_weights(root / 'again', root / 'unbroken')


def test_the_export_detects_what_the_labeller_does_from_its_cache(root):
    checkpoint = load_checkpoint(root / 'unbroken/labeller/model.pth')
    with mock.patch.object(feature_cache, 'has_native_bf16', lambda: False):
        cached = LabellerPredictor(checkpoint.config(), checkpoint, cache_gb=1)
    images = [ImageRecord(str(root / 'streets/fog_val/fog_val-0.jpg'), 128, 64)]
    [(_, expected)] = cached.detect(images)
    [(_, detections)] = Predictor.open(root / 'unbroken/labeller').detect(images)
    assert len(detections) == len(expected) > 0
    assert sorted(detections.scores) == pytest.approx(sorted(expected.scores), abs=1e-3)
    assert sorted(detections.boxes[:, 0]) == pytest.approx(sorted(expected.boxes[:, 0]), abs=0.1)


@pytest.mark.parametrize(
    ('lead', 'has_learnt', 'chosen'),
    [(9, True, 'labeller'), (11, True, 'starting model'), (-5, False, 'starting model')],
)
def test_starting_model_labels_if_it_leads_or_the_labeller_has_not_learnt(
    root, lead, has_learnt, chosen
):
    scores = [
        generate.ModelScore(np.full(4, ap50), ap50, learnt)
        for ap50, learnt in ((40, has_learnt), (40 + lead, True))
    ]
    with (
        mock.patch.object(generate, 'score_model', side_effect=scores),
        mock.patch.object(
            Predictor, 'detect', autospec=True, side_effect=Predictor.detect
        ) as detect,
    ):
        assert train(root, f'lead {lead}')['labelled_by'] == chosen
    saw_the_target = any(
        type(call.args[0]) is Predictor and 'fog_train' in str(call.args[1])
        for call in detect.call_args_list
    )
    assert saw_the_target == (chosen == 'starting model')


def test_without_a_vit_the_starting_model_labels(root):
    assert train(root, 'own', labeller__vit=None)['labelled_by'] == 'starting model'
    assert not (root / 'own/labeller/model.pth').exists()


def test_with_no_source_a_class_of_low_scores_is_labelled_and_drawn_more_often(root):
    def detect(self, paths, *_):
        boxes = np.array([[x, 0, x + 10, 20] for x in range(0, 80, 20)], float)
        detections = Detections(boxes, np.float32([0.9, 0.4, 0.3, 0.06]), np.array([0, 1, 1, 1]))
        return [(path, detections[: 1 if number else 4]) for number, path in enumerate(paths)]

    data = dict(source=None, metainfo=dict(classes=('car', 'person', 'truck', 'bus')))
    source = tiny_config('best', root).train_dataloader.dataset.source
    data['target'] = dict(pipeline=source.pipeline)
    loader = dict(dataset=data, sampler=dict(num_source=0))
    with mock.patch.object(Predictor, 'detect', detect):
        cfg = build_config(root, 'no source', model__burn_in=0, train_dataloader=loader)
        (runner := AdaptationRunner.from_cfg(cfg)).train()
    report = json.loads((root / 'no source/labeller/scores.json').read_text())
    assert report['thresholds'] == dict(car=0.5, person=0.4, truck=0.5, bus=0.5)
    assert report['boxes_per_image']['person'] > 0
    boxes = json.loads((root / 'no source/pseudo_labels.json').read_text())['annotations']
    assert [box['iscrowd'] for box in boxes if box['image_id'] == 1] == [0, 0, 1, 1]
    sampler = runner.train_dataloader.sampler
    counts = np.bincount([sampler.batch(step)[0].sample for step in range(400)])
    assert counts[0] > counts[1:].max()


def test_a_vit_that_cannot_be_fetched_is_refused_before_the_first_step(root):
    with pytest.raises(UserError, match='--vit none'):
        train(root, 'offline', labeller__vit='timm/not_in_the_cache')
    assert not list((root / 'offline').glob('*.pth'))


def test_the_burn_in_is_the_source_only_runs(root):
    baseline = tiny_config('source_only', root, iters=4)
    baseline.merge_from_dict({'work_dir': str(root / 'baseline'), 'model.burn_in': 1})
    baseline.merge_from_dict({'precision': 'fp32', 'default_hooks.pictures': None})
    AdaptationRunner.from_cfg(baseline).train()
    train(root, 'shared', resume=True, load_from=str(root / 'baseline/iter_1.pth'))
    assert_same_weights(root / 'shared', root / 'unbroken')


def test_branch_after_the_burn_in_keeps_the_pseudo_labels(root):
    with mock.patch.object(labelling, 'train_config', side_effect=AssertionError):
        train(root, 'branch', resume=True, load_from=str(root / 'unbroken/iter_2.pth'))
    assert_same_weights(root / 'branch', root / 'unbroken')


def test_pseudo_labels_change_the_weights(root):
    copy_unbroken_run(root, 'edited', 1)
    document = json.loads((root / 'edited/pseudo_labels.json').read_text())
    for box in document['annotations']:
        box['category_id'] = box['category_id'] % 4 + 1
    (root / 'edited/pseudo_labels.json').write_text(json.dumps(document))
    train(root, 'edited', resume='auto')
    with pytest.raises(AssertionError):
        assert_same_weights(root / 'edited', root / 'unbroken')


def test_run_resumes_after_its_data_moved_but_not_after_its_target_changed(tmp_path, monkeypatch):
    def train_under(data_root, name):
        monkeypatch.setenv('MMDA_DATA', str(tmp_path / data_root))
        cfg = tiny_config('best', '', iters=4)
        cfg.merge_from_dict({'work_dir': str(tmp_path / name), 'resume': 'auto'})
        cfg.merge_from_dict({'default_hooks.checkpoint.interval': 2, 'precision': 'fp32'})
        AdaptationRunner.from_cfg(cfg).train()

    write_streets(tmp_path / 'old')
    train_under('old', 'unbroken')
    (tmp_path / 'old').rename(tmp_path / 'new')
    for name in ('moved', 'replaced'):
        shutil.copytree(tmp_path / 'unbroken', tmp_path / name)
        (tmp_path / name / 'iter_4.pth').unlink()
    train_under('new', 'moved')
    assert_same_weights(tmp_path / 'moved', tmp_path / 'unbroken')
    write_image(tmp_path / 'new/streets/fog_train/fog_train-0.jpg', seed=99)
    with pytest.raises(UserError, match='The target images changed'):
        train_under('new', 'replaced')


@pytest.mark.parametrize('setting', ['MIN_SCORE_THRESHOLD', 'MIN_CONFIDENT_AP50'])
def test_unusable_pseudo_labels_are_not_trained_on(root, setting, monkeypatch, capsys):
    monkeypatch.setattr(generate, setting, dict(MIN_SCORE_THRESHOLD=0.79).get(setting, 101))
    runner = AdaptationRunner.from_cfg(build_config(root, setting))
    runner.train()
    assert 'DOES NOT TRAIN ON PSEUDO-LABELS' in capsys.readouterr().out
    assert not any('teacher.' in name for name in runner.message_hub.log_scalars)


def test_labeller_on_a_model_that_is_not_offline_raises_an_error(root):
    with pytest.raises(UserError, match='`labeller` has no effect'):
        train(root, 'online', model__self_training__offline=False)


def write_job(root, name):
    cfg = build_config(root, name, custom_imports__imports=['mmda', 'tests.untrained'])
    (root / f'{name}.py').write_text(config_text(cfg.to_dict()))
    return root / f'{name}.py'


@pytest.mark.slow
def test_mmdetection_train_script_gives_the_same_weights(root):
    run(sys.executable, MIM / 'tools/train.py', write_job(root, 'stock'))
    assert_same_weights(root / 'stock', root / 'unbroken')


@pytest.mark.slow
def test_two_nodes_train_the_labeller_and_label_every_image(root):
    job = ('tools/dist_train.sh', write_job(root, 'nodes'), 1)
    cluster = dict(NNODES=2, MASTER_ADDR='127.0.0.1', PORT=free_port())
    with (
        started(*job, NODE_RANK=0, **cluster) as first,
        started(*job, NODE_RANK=1, **cluster) as second,
    ):
        assert 'teacher.labels' in finish(first)
        finish(second)
    assert load_checkpoint(root / 'nodes/labeller/training/iter_2.pth').config().world_size == 2
    assert len(json.loads((root / 'nodes/pseudo_labels.json').read_text())['images']) == 4


def test_missing_pseudo_labels_after_the_burn_in_raise_an_error(root):
    copy_unbroken_run(root, 'missing', 2)
    (root / 'missing/pseudo_labels.json').unlink()
    with pytest.raises(UserError, match='pseudo_labels.json is missing'):
        train(root, 'missing', resume='auto')
