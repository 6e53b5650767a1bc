import json
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner

from mmda.config.parse import parse_config
from mmda.engine import AdaptationRunner, load_checkpoint
from mmda.engine.checkpoint import FORMAT
from mmda.errors import UserError
from tests.engine.toy import saved_names, toy_config, train

STORED = Path(__file__).with_name('stored')


def classes(*names):
    splits = ('train', 'val', 'test')
    return {f'{split}_dataloader.dataset.metainfo': dict(classes=names) for split in splits}


def evaluate(work_dir, checkpoint, options=None):
    cfg = toy_config(work_dir, {**(options or {}), 'load_from': str(checkpoint)})
    runner = AdaptationRunner.from_cfg(cfg)
    return runner.test(), runner


@pytest.fixture(scope='module')
def trained(tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('trained')
    train(work_dir, {'model.adaptation': dict(image='ToyNeck'), 'randomness.seed': 3})
    return work_dir / 'iter_12.pth'


@pytest.mark.parametrize('version', range(1, FORMAT + 1))
def test_stored_checkpoint_of_each_format_resumes(tmp_path, version):
    path = STORED / f'format_{version}.pth'
    checkpoint = load_checkpoint(path)
    assert checkpoint.meta['mmda_format'] == version
    assert checkpoint.classes == ('car', 'bus')
    assert checkpoint.config().model.type == 'ToyModel'
    model = dict(adaptation=dict(image='ToyNeck'), burn_in=4)
    runner = train(tmp_path, {'model': model, 'resume': True, 'load_from': str(path)})
    assert saved_names(tmp_path) == ['iter_8', 'iter_12']
    assert runner.optim_wrapper.optimizer.state[runner.model.bbox_head.bias]['step'] == 12


def test_newer_format_is_refused(tmp_path):
    contents = {'state_dict': {'weight': torch.ones(1)}, 'meta': {'mmda_format': FORMAT + 1}}
    torch.save(contents, tmp_path / 'new.pth')
    with pytest.raises(UserError, match='from a newer mmda'):
        load_checkpoint(tmp_path / 'new.pth')


def test_file_without_weights_is_refused(tmp_path):
    torch.save([1, 2], tmp_path / 'list.pth')
    with pytest.raises(UserError, match='list.pth: holds no weights'):
        load_checkpoint(tmp_path / 'list.pth')


def test_ours_open_in_torchs_safe_mode_without_mmda(trained):
    contents = torch.load(trained, weights_only=True)
    assert contents['meta']['dataset_meta'] == {'classes': ('car', 'bus')}
    assert all(weight.is_contiguous() for weight in contents['state_dict'].values())


def test_testing_repeats_the_last_evaluation_without_the_training_only_parts(tmp_path, trained):
    evaluate(tmp_path, trained)
    written = [json.loads((d / 'metrics.json').read_text()) for d in (tmp_path, trained.parent)]
    assert written[0] == written[1]


def test_stock_runner_resumes_its_own_checkpoints_and_we_open_them(tmp_path):
    Runner.from_cfg(toy_config(tmp_path, {'train_cfg.max_iters': 4})).train()
    stock = Runner.from_cfg(toy_config(tmp_path, {'train_cfg.max_iters': 5, 'resume': True}))
    stock.train()
    assert len(stock.message_hub.get_scalar('train/loss').data[0]) == 5
    assert load_checkpoint(tmp_path / 'iter_5.pth').config().train_cfg.max_iters == 5
    # Our convolutions are channels-last, and round differently.
    ours = evaluate(tmp_path / 'test', tmp_path / 'iter_5.pth')[0]
    assert ours == pytest.approx(stock.test())


@pytest.mark.parametrize('start', [evaluate, lambda d, path: train(d, {'load_from': str(path)})])
def test_missing_detector_weights_are_an_error(tmp_path, trained, start):
    weights = load_checkpoint(trained).state_dict
    del weights['backbone.0.bias']
    torch.save(weights, tmp_path / 'part.pth')
    with pytest.raises(UserError, match='part.pth lacks weights .*: backbone.0.bias'):
        start(tmp_path / 'run', tmp_path / 'part.pth')


def test_backbone_is_not_fetched_when_a_checkpoint_overwrites_it(tmp_path, trained):
    pretrained = {
        'model.init_cfg': dict(type='Pretrained', checkpoint=str(tmp_path / 'absent.pth'))
    }
    with pytest.raises(UserError, match='absent.pth: no such checkpoint'):
        train(tmp_path / 'fresh', pretrained)
    assert train(tmp_path / 'warm', {**pretrained, 'load_from': str(trained)}).iter == 12


def test_data_follows_the_checkpoints_order_of_classes(tmp_path, trained):
    _, runner = evaluate(tmp_path, trained, classes('bus', 'car'))
    assert runner.test_dataloader.dataset.metainfo['classes'] == ('car', 'bus')


def test_other_classes_can_be_fine_tuned_on_but_not_tested(tmp_path, trained):
    with pytest.raises(UserError, match=r"detects \('car', 'bus'\); the data has \('car', 'van'\)"):
        evaluate(tmp_path / 'test', trained, classes('car', 'van'))
    wider = {'model.num_classes': 3, 'load_from': str(trained), 'optim_wrapper.optimizer.lr': 0}
    with pytest.raises(UserError, match=r'bbox_head.weight has shape \(2, 16\), not \(3, 16\)'):
        train(tmp_path / 'misfit', wider)
    model = train(tmp_path / 'tuned', {**wider, **classes('car', 'van', 'bus')}).model
    expected = load_checkpoint(trained).state_dict['backbone.0.weight']
    assert torch.equal(model.backbone[0].weight, expected)


@pytest.mark.parametrize(
    'name',
    ['faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py', 'fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py'],
)
def test_stored_text_of_a_stock_config_reads_back_as_itself(tmp_path, name):
    (tmp_path / 'stock.py').write_text(f"_base_ = 'mmdet::{name}'")
    cfg = Config.fromfile(tmp_path / 'stock.py')
    cfg.odd = {'a b': [-1.5, float('inf'), ("it's \\ é",)], 'list': [{'not a name': None}]}
    assert parse_config(cfg.pretty_text).to_dict() == cfg.to_dict()


@pytest.mark.parametrize(
    'text',
    [
        'open({marker!r}, "w")',
        'model = dict(depth=open({marker!r}, "w"))',
        'model = dict(type="pathlib.Path.touch")',
        'optim_wrapper = dict(constructor="os.system")',
        'custom_imports = dict(imports=["mine"])',
        '_base_ = "other.py"',
        'model = dict(',
    ],
)
def test_config_inside_a_checkpoint_is_never_run(tmp_path, text):
    marker = tmp_path / 'ran'
    meta = {'cfg': text.format(marker=str(marker))}
    torch.save({'state_dict': {'weight': torch.ones(1)}, 'meta': meta}, tmp_path / 'theirs.pth')
    with pytest.raises(UserError, match='theirs.pth: cannot use the config inside'):
        load_checkpoint(tmp_path / 'theirs.pth').config()
    assert not marker.exists()


def test_resuming_does_not_run_the_config_inside(tmp_path, trained):
    contents = torch.load(trained.with_name('iter_8.pth'), weights_only=True)
    contents['meta']['cfg'] = contents['meta']['config'] = f'open({str(tmp_path / "ran")!r}, "w")'
    torch.save(contents, tmp_path / 'theirs.pth')
    resume = {
        'model.adaptation': dict(image='ToyNeck'),
        'resume': True,
        'load_from': str(tmp_path / 'theirs.pth'),
    }
    with pytest.raises(UserError, match='cannot be resumed'):
        train(tmp_path / 'run', resume)
    assert not (tmp_path / 'ran').exists()


def test_data_follows_the_order_that_a_coco_file_taught(tmp_path, trained):
    labels = tmp_path / 'train.json'
    labels.write_text(json.dumps(dict(categories=[dict(id=1, name='bus'), dict(id=2, name='car')])))
    loader = dict(dataset=dict(type='CocoDataset', ann_file=str(labels)))
    meta = dict(dataset_meta=dict(classes=('car', 'bus')), cfg=f'train_dataloader = {loader!r}')
    torch.save(dict(state_dict=load_checkpoint(trained).state_dict, meta=meta), tmp_path / 'a.pth')
    _, runner = evaluate(tmp_path, tmp_path / 'a.pth', classes('car', 'bus'))
    assert runner.test_dataloader.dataset.metainfo['classes'] == ('bus', 'car')
