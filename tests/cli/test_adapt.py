import json
import shutil

import numpy as np
import pytest
from filelock import FileLock
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import DATASETS

from mmda.config import load_config
from mmda.datasets import read_labels
from mmda.datasets.dual_domain import image_paths
from mmda.deploy.predictor import Predictor
from mmda.engine import load_checkpoint
from mmda.evaluation.intervals import Comparison
from mmda.workflows import training
from tests.miniatures import STREETS_CLASSES, write_streets
from tests.processes import ROOT
from tests.tiny import tiny_vit
from tests.workflows.adapt.commands import (
    adapt,
    changed,
    edit_labels,
    edit_text,
    exported,
    refusal,
    serve_backbone,
    serve_hub,
    write_video,
)
from tests.workflows.adapt.stock_models import CLASSES, shipped_by_mmdet, write_model

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


@pytest.fixture
def streets(tmp_path):
    return write_streets(tmp_path)


@pytest.fixture(scope='module')
def mine(tmp_path_factory):
    return write_model('FasterRCNN', tmp_path_factory.mktemp('mine'))


def offline(*_, **__):
    raise ConnectionError


def interrupt(self, runner, **_):
    if runner.iter == 1:
        raise KeyboardInterrupt


def test_from_a_checkpoint_to_an_export_and_a_report(streets, mine, tmp_path, capsys):
    out = tmp_path / 'out'
    cfg = adapt(streets, out, '--val', streets / 'annotations/fog_val.json', model=mine)
    before, after = (
        json.loads((folder / 'metrics.json').read_text()) for folder in (out / 'before', out)
    )
    assert (before['protocol']['iteration'], after['protocol']['iteration']) == (None, 2)
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert all(f'{metrics["target/AP50"]:.1f}' in last_line for metrics in (before, after))
    report = (out / 'report.html').read_text()
    assert 'AP50 before' in report and report.count('data:image/jpeg') == 4
    assert json.loads((out / 'verdict.json').read_text()) == dict(
        outcome='undecided', text=last_line
    )
    assert tuple(load_config(out / 'export/config.py').score_thresholds) == CLASSES
    detector = init_detector(str(out / 'config.py'), str(out / 'iter_2.pth'), device='cpu')
    assert len(inference_detector(detector, np.zeros((64, 96, 3), np.uint8)).pred_instances)

    assert cfg.train_dataloader.dataset.source.metainfo.classes == CLASSES
    assert 'fog_val' not in (out / 'config.py').read_text()
    assert not changed(exported(out), load_checkpoint(out / 'iter_2.pth').detector_weights)
    moved = changed(load_checkpoint(mine[1]).state_dict, exported(out))
    assert 'roi_head.bbox_head.fc_cls.weight' in moved
    assert not any('running' in key for key in moved)


def test_a_resumed_run_with_no_val_equals_the_unbroken_one_with_it(
    streets, mine, tmp_path, monkeypatch, capsys
):
    val = ['--val', streets / 'annotations/fog_val.json']
    whole, broken = tmp_path / 'whole', tmp_path / 'broken'
    adapt(streets, whole, *val, model=mine)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(training.ProgressHook, 'before_train_iter', interrupt, raising=False)
        adapt(streets, broken, model=mine)
    assert 'Pass --resume' in refusal(capsys, streets, broken, model=mine)
    assert 'another --seed' in refusal(capsys, streets, broken, '--resume', '--seed=1', model=mine)
    adapt(streets, broken, '--resume', model=mine)
    assert not changed(exported(whole), exported(broken))
    assert 'unknown' in capsys.readouterr().out.splitlines()[-1]
    assert 'AP50 before' not in (broken / 'report.html').read_text()

    (broken / 'export' / 'config.py').write_text('# edited')
    adapt(streets, broken, '--resume', *val, model=mine)
    assert (broken / 'metrics.json').read_text() == (whole / 'metrics.json').read_text()
    assert (broken / 'export' / 'config.py').read_text() == '# edited'

    measured = (broken / 'report.html').read_text()
    adapt(streets, broken, '--resume', model=mine)
    assert 'AP50 before' in measured and (broken / 'report.html').read_text() == measured


@pytest.mark.parametrize(
    ('kind', 'method', 'said'),
    [
        ('MaskRCNN', 'mean_teacher', 'mask head is kept'),
        ('RetinaNet', 'mean_teacher', 'hard pseudo-labels'),
        ('RTMDet', 'mean_teacher', 'CachedMosaic'),
        pytest.param('RTMDet', 'mega_cda', 'CachedMosaic', marks=pytest.mark.slow),
        pytest.param('FCOS', 'mean_teacher', "teacher's threshold is", marks=pytest.mark.slow),
        pytest.param('YOLOX', 'mean_teacher', 'Mosaic', marks=pytest.mark.slow),
        pytest.param('CascadeRCNN', 'mean_teacher', 'hard pseudo-labels', marks=pytest.mark.slow),
        pytest.param('RetinaNet', 'da_faster', 'InstanceAlignmentNeck', marks=pytest.mark.slow),
    ],
)
def test_other_detectors_train(streets, tmp_path, capsys, kind, method, said):
    model, out = write_model(kind, tmp_path), tmp_path / 'out'
    cfg = adapt(streets, out, '--method', method, model=model)
    assert said in capsys.readouterr().out
    assert 'Mosaic' not in str(cfg.train_dataloader)
    moved = changed(load_checkpoint(model[1]).state_dict, exported(out))
    assert any('bbox_head' in key for key in moved)
    assert not any('mask_head' in key or 'running' in key for key in moved)


def test_dino_is_adapted_and_gains_a_class(streets, tmp_path):
    model, out = write_model('DINO', tmp_path), tmp_path / 'out'
    cfg = adapt(streets, out, '--method=best', '--vit=none', '--rename', 'bus=tram', model=model)
    assert cfg.optim_wrapper.clip_grad.max_norm == 0.1
    assert load_config(out / 'export/config.py').model.type == 'DINO'
    assert Predictor.open(out).classes == (*CLASSES, 'tram')
    moved = changed(load_checkpoint(cfg.load_from).state_dict, exported(out))
    assert 'decoder.layers.0.ffn.layers.1.weight' in moved


@pytest.mark.slow
def test_a_mask_head_trains_on_masks(streets, tmp_path):
    def add_masks(labels):
        for box in labels['annotations']:
            x, y, width, height = box['bbox']
            box['segmentation'] = [[x, y, x + width, y, x, y + height]]

    edit_labels(streets, add_masks)
    model = write_model('MaskRCNN', tmp_path)
    adapt(streets, tmp_path / 'out', model=model)
    moved = changed(load_checkpoint(model[1]).state_dict, exported(tmp_path / 'out'))
    assert any('mask_head' in key for key in moved)


@pytest.mark.slow
def test_two_processes(streets, mine, tmp_path, monkeypatch):
    monkeypatch.setenv('PYTHONPATH', str(ROOT))
    adapt(streets, tmp_path / 'out', '--gpus=2', '--method=best', '--vit', tiny_vit(), model=mine)
    [log] = (tmp_path / 'out').glob('*/*.log')
    assert ' 2 x ' in log.read_text()
    assert changed(load_checkpoint(mine[1]).state_dict, exported(tmp_path / 'out'))


def test_a_new_detector_with_awkward_names(streets, tmp_path, monkeypatch, capsys):
    odd = "<b>children's {{ fileDirname }}"
    edit_labels(streets, lambda labels: labels['categories'][3].update(name="it's a bus"))
    out, flags = tmp_path / 'my oút', ['--rename', f'car={odd}', f"it's a bus={odd}"]
    flags += ['--classes', 'person', odd, '--method=mean_teacher']

    serve_hub(monkeypatch, offline)
    assert 'cannot be fetched' in refusal(capsys, streets, out, *flags)
    serve_backbone(monkeypatch, tmp_path)
    adapt(streets, out, *flags)
    assert 'Source: 4 images, 7 boxes' in capsys.readouterr().out
    assert load_checkpoint(out / 'export' / 'model.pth').classes == ('person', odd)
    assert load_config(out / 'export/config.py').test_dataloader.dataset.metainfo.classes[1] == odd
    report = (out / 'report.html').read_text()
    assert '&lt;b&gt;children' in report and '<b>' not in report


def test_a_dry_run_trains_nothing_and_edits_to_its_config_count(streets, mine, tmp_path):
    out = tmp_path / 'out'
    adapt(streets, out, '--dry-run', '--checkpoint', mine[1])
    edit_text(out / 'config.py', 'max_iters=2', 'max_iters=1')
    adapt(streets, out, '--checkpoint', mine[1])
    assert [path.name for path in out.glob('*.pth')] == ['iter_1.pth']


def test_shared_and_damaged_target_images_are_counted(streets, mine, tmp_path, capsys):
    for path in (*streets.glob('fog_val/*-[01].jpg'), *streets.glob('day_train/*-0.jpg')):
        shutil.copy(path, streets / 'fog_train')
    (streets / 'fog_train' / 'broken.jpg').write_bytes(b'\xff\xd8')
    val = ['--val', streets / 'annotations/fog_val.json']
    adapt(streets, tmp_path / 'out', '--dry-run', *val, '--classes', 'car', 'bus', model=mine)
    output = capsys.readouterr().out
    assert '2 of 7 target images are also in --val' in output
    assert '1 of 7 target images are also in the source' in output
    assert 'broken.jpg' in output


def test_a_class_that_the_checkpoint_lacks_is_added(streets, mine, tmp_path, capsys):
    edit_labels(streets, lambda labels: labels['categories'][2].update(name='Trucks'))
    assert '--rename Trucks=truck' in refusal(capsys, streets, tmp_path / 'out', model=mine)
    cfg = adapt(streets, tmp_path / 'out', '--dry-run', '--rename', 'Trucks=truck', model=mine)
    assert cfg.train_dataloader.dataset.source.rename == [('Trucks', 'truck')]

    adapt(streets, tmp_path / 'out', '--rename', 'Trucks=tram', model=mine)
    assert load_checkpoint(tmp_path / 'out/export/model.pth').classes == (*CLASSES, 'tram')
    assert len(exported(tmp_path / 'out')['roi_head.bbox_head.fc_cls.bias']) == 6


def test_classes_with_no_source_box_are_labelled_by_the_model(streets, mine, tmp_path):
    cfg = adapt(streets, tmp_path / 'out', '--classes', 'truck', model=mine)
    extra = read_labels(cfg.train_dataloader.dataset.extra_labels, images=streets / 'day_train')
    assert len(extra.images) == 4
    labels = {box.name for image in extra.images for box in image.boxes}
    assert labels and 'truck' not in labels
    assert cfg.model.train_cfg.rcnn.assigner.ignore_iof_thr == 0.5


def test_outputs_keep_the_names_of_the_file_that_trained_them(streets, tmp_path):
    config, weights = write_model('FasterRCNN', tmp_path)
    file = streets / 'annotations/day_train.json'
    with config.open('a') as text:
        text.write(f"train_dataloader['dataset'].update(data_root='', ann_file={str(file)!r})")
    cfg = adapt(streets, tmp_path / 'out', model=(config, weights))
    assert cfg.train_dataloader.dataset.source.metainfo.classes == STREETS_CLASSES
    for name in ('start/model.pth', 'iter_2.pth', 'export/model.pth'):
        assert load_checkpoint(tmp_path / 'out' / name).classes == STREETS_CLASSES


def test_labelled_target_images_train_and_are_never_scored(streets, mine, tmp_path, capsys):
    few = streets / 'annotations/fog_val.json'
    said = refusal(capsys, streets, tmp_path / 'a', '--labelled', few, '--val', few, model=mine)
    assert '3 of the 3 images of --val are also in --labelled' in said
    cfg = adapt(streets, tmp_path / 'a', '--labelled', few, model=mine)
    adapt(streets, tmp_path / 'b', model=mine)
    assert cfg.train_dataloader.sampler.num_labelled == 1
    assert changed(exported(tmp_path / 'a'), exported(tmp_path / 'b'))


def test_the_strong_baseline_is_the_same_for_any_target(streets, mine, tmp_path):
    for name in ('fog_train', 'night_train'):
        flags = '--method=strong_baseline', '--target', streets / name, '--amp'
        cfg = adapt(streets, tmp_path / name, *flags, model=mine)
    assert cfg.optim_wrapper.type == 'AmpOptimWrapper'
    assert not changed(exported(tmp_path / 'fog_train'), exported(tmp_path / 'night_train'))
    assert changed(exported(tmp_path / 'fog_train'), load_checkpoint(mine[1]).state_dict)


def test_from_data_alone_before_is_a_source_only_run_of_the_same_length(streets, mine, tmp_path):
    out, flags = tmp_path / 'out', ['--config', tmp_path / 'own.py', '--iters=6']
    (tmp_path / 'own.py').write_text(mine[0].read_text() + "model['backbone']['init_cfg'] = None")
    adapt(streets, out, *flags, '--dry-run')
    with (out / 'config.py').open('a') as text:
        text.write("model['self_training'] = None\n")
    adapt(streets, out, *flags, '--val', streets / 'annotations/fog_val.json')
    assert not changed(load_checkpoint(out / 'before/iter_6.pth').state_dict, exported(out))
    assert json.loads((out / 'before/metrics.json').read_text())['protocol']['iteration'] == 6
    [log] = out.glob('2*/*.log')
    assert 'Resumed at iteration 4' in log.read_text()


def test_best_exports_its_labeller_and_compares_it(streets, mine, tmp_path, monkeypatch, capsys):
    whole = tmp_path / 'whole'
    serve_hub(monkeypatch, offline)
    assert '--vit none' in refusal(capsys, streets, whole, '--method=best', model=mine)
    flags = ['--method=best', '--vit', tiny_vit(), '--classes', 'car']
    adapt(streets, whole, *flags, '--val', streets / 'annotations/fog_val.json', model=mine)
    assert Predictor.open(whole / 'labeller').classes == CLASSES
    assert f'Labeller: {whole}/labeller. On --val' in capsys.readouterr().out


def test_a_checkpoint_and_a_video_are_enough(streets, mine, tmp_path, capsys):
    out, flags = tmp_path / 'out', ['--target', write_video(tmp_path / 'clip.mp4', frames=20)]
    assert 'needs --source' in refusal(capsys, streets, out, *flags, model=mine, source=None)
    adapt(streets, out, *flags, '--method=best', model=mine, source=None)
    labelled = json.loads((out / 'pseudo_labels.json').read_text())['images']
    assert [image['file_name'][-10:] for image in labelled] == [
        f'{n:06}.jpg' for n in (0, 5, 10, 15)
    ]
    assert changed(load_checkpoint(mine[1]).state_dict, exported(out))


def test_a_method_file_is_taken_as_it_is(streets, mine, tmp_path, capsys):
    method = tmp_path / 'method.py'
    method.write_text('train_cfg = dict(max_iters=5)')
    assert 'train_cfg' in refusal(capsys, streets, tmp_path / 'out', '--method', method, model=mine)
    method.write_text("adaptation = dict(maps=dict(type='GlobalAlignmentNeck', layers=['neck.0']))")
    cfg = adapt(streets, tmp_path / 'out', '--method', method, model=mine)
    assert cfg.model.adaptation.maps.layers == ['neck.0'] and cfg.model.self_training is None
    assert any(
        'adaptation.maps' in k for k in load_checkpoint(tmp_path / 'out/iter_2.pth').state_dict
    )


def test_a_finished_run_is_extended_and_its_results_are_kept(streets, mine, tmp_path, capsys):
    out = tmp_path / 'out'
    adapt(streets, out, '--iters=3', model=mine)
    first = exported(out)
    assert 'another --iters' in refusal(capsys, streets, out, '--resume', model=mine)
    cfg = adapt(streets, out, '--resume', '--iters=6', model=mine)
    assert cfg.param_scheduler[-1].end == 6 and (out / 'iter_6.pth').exists()
    assert not changed(first, exported(out / 'step_3')) and changed(first, exported(out))

    edit_text(out / 'config.py', 'weight_decay=0.05', 'weight_decay=0.5')
    assert 'was edited' in refusal(capsys, streets, out, '--resume', '--iters=6', model=mine)


def test_a_config_never_outlives_its_data_or_hides_an_edit(streets, mine, tmp_path, capsys):
    out, flags = tmp_path / 'out', ['--dry-run']
    whole = (labels := streets / 'annotations/day_train.json').read_text()
    edit_labels(streets, lambda labels: labels.update(annotations=labels['annotations'][:1]))
    assert adapt(streets, out, *flags).output_classes == ('car',)
    labels.write_text(whole)
    assert adapt(streets, out, *flags).output_classes == tuple(sorted(STREETS_CLASSES))

    edit_text(out / 'config.py', 'load_from = None', 'rate = 0.1\nload_from = None')
    assert 'nothing reads rate' in refusal(capsys, streets, out, *flags)
    edit_text(out / 'config.py', 'lr=0.0002', 'lr=rate')
    assert adapt(streets, out, *flags).optim_wrapper.optimizer.lr == 0.1
    edit_text(out / 'config.py', 'load_from = None', "load_from = 'other.pth'")
    assert 'load_from' in refusal(capsys, streets, out, *flags)
    edit_labels(streets, lambda labels: labels['annotations'].pop(0))
    assert '--source changed' in refusal(capsys, streets, out, *flags)


def test_a_work_dir_in_use_is_refused(streets, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr('mmda.engine.work_dir.LOCK_WAIT', 0)
    with FileLock(tmp_path / '.lock'):
        assert 'in use' in refusal(capsys, streets, tmp_path, '--dry-run')


def test_held_out_source_images_are_scored_and_do_not_train(streets, mine, tmp_path, capsys):
    flags = ['--source', *streets.glob('annotations/*_train.json'), '--target', streets / 'fog_val']
    cfg = adapt(
        streets, tmp_path, *flags, '--val', streets / 'annotations/day_val.json', model=mine
    )
    [held] = (tmp_path / 'held_out.txt').read_text().splitlines()
    trained = image_paths(DATASETS.build(cfg.train_dataloader.dataset.source))
    assert len(trained) == 11 and held not in trained
    assert 'source/AP50' in json.loads((tmp_path / 'metrics.json').read_text())
    assert 'Source: 12 images' in capsys.readouterr().out


def test_worse_ends_in_a_failure_each_time(streets, mine, tmp_path, monkeypatch):
    monkeypatch.setattr(Comparison, 'sign', -1)
    for flags in (['--val', streets / 'annotations/fog_val.json'], ['--resume']):
        with pytest.raises(SystemExit) as stop:
            adapt(streets, tmp_path / 'out', *flags, model=mine)
        assert stop.value.code == 3


@pytest.mark.parametrize(
    ('edit', 'said'),
    [
        ("model['backbone']['in_channels'] = 1", '1-channel'),
        ("del model['data_preprocessor']", 'MMDetection 2'),
        ("del model['train_cfg']['rcnn']['sampler']", 'does not run'),
    ],
)
def test_a_model_that_cannot_train_is_refused_at_once(streets, mine, tmp_path, capsys, edit, said):
    (tmp_path / 'own.py').write_text(mine[0].read_text() + edit)
    assert said in refusal(capsys, streets, tmp_path / 'out', model=(tmp_path / 'own.py', mine[1]))
    assert not (tmp_path / 'out').exists()


@pytest.mark.parametrize(
    ('flags', 'said'),
    [
        (['--source', 'nowhere'], 'nowhere: no such file'),
        (['--source', 'streets/fog_train'], 'holds no COCO'),
        (['--target', 'streets/annotations'], 'holds no images'),
        (['--target', 'streets/annotations/fog_train.json'], 'holds no images'),
        (['--val', 'nowhere'], 'nowhere: no such file'),
        (['--classes', 'persn'], "Did you mean 'person'"),
        (['--checkpoint', 'nowhere.pth'], 'no such checkpoint'),
        (['--vit', 'none'], 'has no labeller'),
        (['--iters', '0'], 'too few'),
        (['--gpus', '0'], '1 or more'),
    ],
)
def test_mistakes_leave_no_work_dir(streets, tmp_path, monkeypatch, capsys, flags, said):
    monkeypatch.chdir(tmp_path)
    assert said in refusal(capsys, streets, tmp_path / 'out', *flags)
    assert not (tmp_path / 'out').exists()


@pytest.mark.parametrize(
    ('config', 'said'),
    [
        ('rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py', 'masks'),
        ('sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py', 'cannot adapt SparseRCNN'),
        ('faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py', 'does not fit'),
    ],
)
def test_the_wrong_config(streets, mine, tmp_path, capsys, config, said):
    model = shipped_by_mmdet(config), mine[1]
    assert said in refusal(capsys, streets, tmp_path / 'out', model=model)


@pytest.mark.parametrize('name', ['config.py', 'epoch_12.pth', 'report.html'])
def test_files_of_the_users_are_neither_overwritten_nor_run(streets, tmp_path, capsys, name):
    (tmp_path / name).write_text('raise SystemExit(3)')
    assert f'holds {name}' in refusal(capsys, streets, tmp_path, '--resume')
    assert (tmp_path / name).read_text() == 'raise SystemExit(3)'
