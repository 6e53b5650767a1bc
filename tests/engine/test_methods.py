"""The engine's guarantees on the real detectors and data path."""

import json
import pickle
from unittest import mock

import pytest
import torch

from mmda.cli.main import main
from mmda.engine import AdaptationRunner, load_checkpoint
from mmda.errors import UserError
from mmda.nesting import nested_dicts
from tests.engine.detectors import METHODS, every_part, method_config, train_method
from tests.engine.test_precision import NEW_TORCH
from tests.engine.toy import assert_same_result

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


@pytest.mark.parametrize('method', METHODS)
def test_resume_is_exact_whatever_the_workers(tmp_path, streets, method):
    train_method(method, streets, tmp_path / 'unbroken')
    for step, workers in ((2, 0), (4, 2)):
        options = {
            'resume': True,
            'load_from': str(tmp_path / f'unbroken/iter_{step}.pth'),
            'train_dataloader.num_workers': workers,
        }
        train_method(method, streets, tmp_path / str(step), options)
        assert_same_result(tmp_path / str(step), tmp_path / 'unbroken')


def test_the_strong_baselines_result_cannot_pass_for_a_teachers(tmp_path, streets):
    train_method('strong_baseline', streets, tmp_path / 'strong')
    finished = {'resume': True, 'load_from': str(tmp_path / 'strong/iter_6.pth')}
    with pytest.raises(UserError, match="past this method's burn-in"):
        train_method('mean_teacher', streets, tmp_path / 'teacher', finished)


def test_the_end_of_the_burn_in_outlives_max_keep_ckpts(tmp_path, streets):
    options = {'model.burn_in': 2, 'default_hooks.checkpoint.max_keep_ckpts': 1}
    train_method('gpa', streets, tmp_path, options)
    assert {path.stem for path in tmp_path.glob('*.pth')} == {'iter_2', 'iter_6'}


def test_a_run_that_would_never_adapt_is_refused(tmp_path, streets):
    with pytest.raises(UserError, match='model.burn_in = 6'):
        train_method('gpa', streets, tmp_path, {'model.burn_in': 6})
    assert not list(tmp_path.glob('*.py'))


def test_a_deeper_backbone_is_refused(tmp_path, streets):
    train_method('source_only', streets, tmp_path / 'deep', {'model.backbone.depth': 34})
    with pytest.raises(UserError, match=r'deeper backbone.*backbone.layer1.2'):
        train_method('gpa', streets, tmp_path, {'load_from': str(tmp_path / 'deep/iter_6.pth')})


def test_too_few_classes_are_named(tmp_path, streets):
    with pytest.raises(UserError, match='num_classes=1, but the data has 4'):
        train_method('gpa', streets, tmp_path, {'model.roi_head.bbox_head.num_classes': 1})


def test_saved_config_repeats_the_run(tmp_path, streets):
    # Necks are built and run in their order, which MMEngine's own dump of a config would sort.
    neck = dict(type='GlobalAlignmentNeck', layers=['neck.0'])
    train_method('gpa', streets, tmp_path / 'first', {'model.adaptation': dict(z=neck, a=neck)})
    main(['train', str(tmp_path / 'first/streets_fog.py'), '--work-dir', str(tmp_path / 'again')])
    assert_same_result(tmp_path / 'again', tmp_path / 'first')
    inside = load_checkpoint(tmp_path / 'first/iter_6.pth').config()
    assert list(inside.model.adaptation)[-2:] == ['z', 'a']


def test_resuming_at_iteration_60000_loads_only_the_batches_to_come(tmp_path, streets):
    train_method('gpa', streets, tmp_path, {'train_cfg.max_iters': 3})
    contents = load_checkpoint(tmp_path / 'iter_3.pth').contents
    contents['meta']['iter'] = 60_000
    torch.save(contents, tmp_path / 'iter_60000.pth')
    options = {'train_cfg.max_iters': 60_003, 'resume': 'auto'}
    runner = AdaptationRunner.from_cfg(method_config('gpa', streets, tmp_path, options))
    data = runner.train_dataloader.dataset
    with mock.patch.object(data, '__getitems__', wraps=data.__getitems__) as load_batch:
        runner.train()
    assert load_batch.call_count == 3


@pytest.mark.parametrize('method', ['mega_cda', 'gpa'])
def test_method_resumed_from_the_baselines_burn_in_equals_its_own_run(tmp_path, streets, method):
    train_method('source_only', streets, tmp_path / 'baseline', {'train_cfg.max_iters': 2})
    shared = {'resume': True, 'load_from': str(tmp_path / 'baseline/iter_2.pth')}
    train_method(method, streets, tmp_path / 'shared', shared)
    train_method(method, streets, tmp_path / 'own')
    assert_same_result(tmp_path / 'shared', tmp_path / 'own')


def test_student_takes_up_the_baselines_optimizer_state(tmp_path, streets):
    train_method('source_only', streets, tmp_path / 'baseline', {'train_cfg.max_iters': 2})
    shared = {'resume': True, 'load_from': str(tmp_path / 'baseline/iter_2.pth')}
    runner = train_method('mean_teacher', streets, tmp_path / 'shared', shared)
    weight = runner.model.student.rpn_head.rpn_conv.weight
    assert runner.optim_wrapper.optimizer.state[weight]['step'] == 6


@pytest.mark.parametrize('method', METHODS)
def test_no_diagnostic_joins_the_objective_or_upsets_the_class_check(tmp_path, streets, method):
    cfg = method_config(method, streets, tmp_path, {'train_cfg.max_iters': 3})
    # MMEngine adds up every entry whose name holds "loss".
    for settings in list(nested_dicts(cfg._cfg_dict)):
        if settings.get('type') == 'LabelledDataset':
            settings['rename'] = dict(bus='blossom')
            settings['metainfo'] = dict(classes=('car', 'person', 'truck', 'blossom'))
    cfg.custom_hooks = [*cfg.get('custom_hooks', ()), dict(type='NumClassCheckHook')]
    runner = AdaptationRunner.from_cfg(cfg)
    with mock.patch.object(runner.model, 'parse_losses', wraps=runner.model.parse_losses) as parse:
        runner.train()
    for name, value in parse.call_args.args[0].items():
        terms = value if isinstance(value, list) else [value]
        assert 'loss' not in name or all(term.requires_grad for term in terms), name


@pytest.mark.parametrize('fast', [True, False], ids=['fast heads', 'stock heads'])
def test_both_domains_get_the_training_proposal_settings(tmp_path, streets, fast):
    options = {
        'model': dict(fast=fast, burn_in=0),
        'model.train_cfg.rpn_proposal.max_per_img': 7,
        'model.test_cfg.rpn.max_per_img': 3,
        'train_cfg.max_iters': 1,
    }
    runner = AdaptationRunner.from_cfg(method_config('gpa', streets, tmp_path, options))
    steps = []
    for neck in runner.model.adaptation.values():
        neck.register_forward_pre_hook(lambda neck, args: steps.extend(args))
    runner.train()
    assert steps[0].rois.proposals.valid.sum(1).tolist() == [7, 7]


@pytest.mark.slow
@pytest.mark.parametrize('precision', ['bf16', pytest.param('fp16', marks=NEW_TORCH)])
@pytest.mark.parametrize('fast', [True, False], ids=['fast heads', 'stock heads'])
def test_half_precision_is_finite_at_real_proposal_counts(tmp_path, streets, precision, fast):
    narrow = method_config('mega_cda', streets, tmp_path).model
    options = {
        'precision': precision,
        'model': dict(fast=fast, burn_in=0, num_rois=300),  # first, or it drops the keys below
        # Twice as wide, for images of this size: see tiny.narrow.
        'model.backbone': dict(base_channels=16, stem_channels=16),
        'model.neck.in_channels': [2 * width for width in narrow.neck.in_channels],
        **every_part(streets),
        'model.train_cfg.rpn_proposal': dict(nms_pre=12000, max_per_img=2000),
        'train_dataloader.dataset.source.pipeline.1.scale': (768, 384),
        'train_cfg.max_iters': 2,
    }
    runner = train_method('mega_cda', streets, tmp_path, options)
    assert 0 < runner.message_hub.get_scalar('train/loss').current() < 1e4


def test_mmda_test_repeats_the_metrics_and_writes_predictions_and_pictures(tmp_path, streets):
    train_method('mega_cda', streets, tmp_path, {'train_cfg.max_iters': 3})
    cfg = method_config('source_only', streets, tmp_path)
    cfg.visualizer = dict(type='DetLocalVisualizer')
    (tmp_path / 'baseline.py').write_text(cfg.pretty_text)
    outputs = ['--out', str(tmp_path / 'out.pkl'), '--show-dir', str(tmp_path / 'drawn')]
    main(['test', str(tmp_path / 'baseline.py'), str(tmp_path / 'iter_3.pth'), *outputs])
    trained, tested = ((d / 'metrics.json').read_text() for d in (tmp_path, tmp_path / 'test'))
    assert json.loads(tested) == json.loads(trained)
    assert len(pickle.loads((tmp_path / 'out.pkl').read_bytes())) == 6
    assert len(list((tmp_path / 'drawn').iterdir())) == 6


def test_test_time_augmentation_loads_the_wrapped_detector(tmp_path, streets):
    train_method('source_only', streets, tmp_path, {'train_cfg.max_iters': 1})
    cfg = method_config('source_only', streets, tmp_path)
    merge = dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=100)
    cfg.tta_model = dict(type='DetTTAModel', tta_cfg=merge)
    *load, pack = cfg.test_dataloader.dataset.target.pipeline
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    cfg.tta_pipeline = [*load, dict(type='TestTimeAug', transforms=[flips, [pack]])]
    (tmp_path / 'tta.py').write_text(cfg.pretty_text)
    main(['test', str(tmp_path / 'tta.py'), str(tmp_path / 'iter_1.pth'), '--tta'])
    assert 'target/AP50' in json.loads((tmp_path / 'test/metrics.json').read_text())


def test_burn_in_loads_no_target_image(tmp_path, streets):
    runner = AdaptationRunner.from_cfg(method_config('gpa', streets, tmp_path))
    data = runner.train_dataloader.dataset
    with mock.patch.object(data, '__getitems__', wraps=data.__getitems__) as load_batch:
        runner.train()
    assert [len(call.args[0]) for call in load_batch.call_args_list] == [1, 1, 2, 2, 2, 2]
