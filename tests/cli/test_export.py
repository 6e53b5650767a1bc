import pickle
import sys
from importlib.machinery import PathFinder

import mmcv
import pytest
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from mmda.cli.main import main
from mmda.config import load_config
from mmda.config.write import config_text
from mmda.deploy.stock import build_detector
from mmda.engine import load_checkpoint
from tests import processes
from tests.miniatures import STREETS_CLASSES, write_image, write_streets
from tests.tiny import CONFIGS, shrink, tiny_config
from tests.workflows.adapt.commands import adapt
from tests.workflows.adapt.inference import infer
from tests.workflows.adapt.stock_models import CLASSES, MODELS, write_model


@pytest.fixture(scope='module')
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp('image') / 'scene.png'
    write_image(path, size=(200, 110))
    return path


@torch.no_grad()
def predict(detector, pipeline, image):
    with DefaultScope.overwrite_default_scope('mmdet'):
        item = Compose(pipeline)(dict(img_path=str(image)))
    [sample] = detector.test_step({key: [value] for key, value in item.items()})
    return dict(sample.pred_instances.items())


def assert_same(found, expected):
    assert len(expected['scores'].unique()) > 3
    assert found.keys() == expected.keys()
    if 'masks' in expected:
        assert (found['masks'] != expected['masks']).float().mean() < 1e-4
    for key in ('bboxes', 'scores', 'labels'):
        # In training, batch norms are folded into their convolutions, which rounds differently.
        tolerance = 0.02 if key == 'bboxes' else 1e-4
        torch.testing.assert_close(found[key], expected[key], rtol=0, atol=tolerance)


def export(detector, config, folder, classes):
    meta = dict(dataset_meta=dict(classes=classes)) if classes else {}
    torch.save(dict(meta=meta, state_dict=detector.state_dict()), folder / 'trained.pth')
    main(['export', str(config), str(folder / 'trained.pth'), str(folder / 'export')])
    return folder / 'export' / 'config.py', folder / 'export' / 'model.pth'


@pytest.fixture(scope='module')
def exports(tmp_path_factory, image):
    """By detector: the user's files, the adaptive model's predictions, and its export."""
    root, results = tmp_path_factory.mktemp('exports'), {}
    streets = write_streets(root)
    for kind in MODELS:
        mine = write_model(kind, root / kind)
        cfg = adapt(streets, root / kind / 'out', '--dry-run', '--method=mean_teacher', model=mine)
        detector = build_detector(cfg.model, load_checkpoint(mine[1]))
        for parameter in detector.student.parameters():
            parameter.data.zero_()  # It is the teacher that counts.
        found = predict(detector, cfg.test_pipeline, image)
        results[kind] = mine, found, export(detector, cfg.filename, root / kind, CLASSES)
    return results


@pytest.mark.parametrize('kind', MODELS)
def test_users_model_adaptive_model_and_export_predict_alike(exports, image, kind):
    mine, adaptive, exported = exports[kind]
    original, _ = infer(*mine, image)
    found, classes = infer(*exported, image)
    assert_same(adaptive, original)
    assert all(torch.equal(found[key], original[key]) for key in original)
    assert classes == CLASSES
    assert ('masks' in found) == (kind == 'MaskRCNN')

    assert load_config(exported[0]).model.type == kind
    contents = torch.load(exported[1], weights_only=True)
    assert contents['state_dict'].keys() == load_checkpoint(mine[1]).state_dict.keys()
    assert 'mmda' not in exported[0].read_text() + str(contents['meta'])


@pytest.mark.skipif(
    not PathFinder.find_spec('_ext', mmcv.__path__), reason="needs mmcv's compiled extension"
)
def test_exports_run_where_mmda_cannot_be_imported(exports, image, tmp_path):
    program = processes.ROOT / 'tests' / 'workflows' / 'adapt' / 'inference.py'
    folders = [exported[0].parent for *_, exported in exports.values()]
    processes.run(sys.executable, program, image, tmp_path / 'found.pkl', *folders, cwd=tmp_path)
    results = pickle.loads((tmp_path / 'found.pkl').read_bytes())
    for (found, _), (_, adaptive, _) in zip(results, exports.values(), strict=True):
        assert_same(found, adaptive)


def test_a_shipped_config_loses_its_necks_fast_parts_and_download(tmp_path, image):
    cfg = tiny_config('mega_cda', tmp_path)
    cfg.model.rpn_head.type = 'FastRPNHead'
    cfg.model.backbone.init_cfg = dict(type='Pretrained', checkpoint='hf://timm/resnet18.tv_in1k')
    (tmp_path / 'run.py').write_text(config_text(cfg.to_dict()))
    torch.manual_seed(0)
    detector = build_detector(cfg.model)
    config, weights = export(detector, tmp_path / 'run.py', tmp_path, classes=None)

    found, classes = infer(config, weights, image)
    assert_same(found, predict(detector, cfg.val_dataloader.dataset.target.pipeline, image))
    assert classes == STREETS_CLASSES  # the config's, as the checkpoint has none
    for word in ('mmda', 'FastRPN', 'hf://', 'Neck', 'LoadResizedImage'):
        assert word not in config.read_text()


def test_vgg16_says_that_it_needs_mmda(tmp_path, capsys):
    cfg = shrink(load_config(CONFIGS / 'source_only' / 'city_foggy_vgg16.py'), tmp_path)
    (tmp_path / 'run.py').write_text(config_text(cfg.to_dict()))
    config, _ = export(build_detector(cfg.model), tmp_path / 'run.py', tmp_path, classes=None)
    assert 'VGG16 and VGG16BBoxHead' in capsys.readouterr().out
    assert load_config(config).custom_imports.imports == ['mmda']


def test_it_overwrites_nothing_and_refuses_weights_of_another_model(exports, tmp_path, capsys):
    mine, _, exported = exports['FasterRCNN']
    before = exported[1].stat().st_mtime_ns
    with pytest.raises(SystemExit):
        main(['export', *map(str, mine), str(exported[0].parent)])
    assert 'never overwritten' in capsys.readouterr().err
    assert exported[1].stat().st_mtime_ns == before

    with pytest.raises(SystemExit):
        main(['export', str(exports['MaskRCNN'][0][0]), str(mine[1]), str(tmp_path / 'out')])
    assert 'lacks weights' in capsys.readouterr().err
    assert not (tmp_path / 'out').exists()
