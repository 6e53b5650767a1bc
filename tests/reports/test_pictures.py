import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image

from mmda.cli.main import main
from mmda.engine import AdaptationRunner
from mmda.evaluation.scenes import Scene
from mmda.models.boxes import BoxBatch
from mmda.reports import AdaptationPicturesHook
from mmda.reports import pictures as drawing
from tests.engine.toy import assert_same_result, toy_config
from tests.miniatures import CAR, write_streets
from tests.models.stock import adaptive_config
from tests.tiny import tiny_config

NAMES = {'attention.category.backbone.1', 'graph.rpn', 'graph.rcnn', 'features'}
NECKS = dict(
    category=dict(type='CategoryAlignmentNeck', layers=['backbone.1']),
    rpn=dict(type='PrototypeAlignmentNeck', stage='rpn'),
    rcnn=dict(type='PrototypeAlignmentNeck', stage='rcnn', kernel='gaussian'),
    plain=dict(type='PrototypeAlignmentNeck', kernel=None),
)


def train(root, name, draws):
    cfg = tiny_config('source_only', root)
    cfg.work_dir = str(root / name)
    cfg.model.adaptation = NECKS
    cfg.train_dataloader.sampler.num_target = 1
    cfg.train_cfg.val_interval = 1
    cfg.val_dataloader.dataset.target.pipeline[0].scale = (256, 128)
    cfg.test_dataloader = cfg.val_dataloader
    if not draws:
        cfg.default_hooks.pictures.in_training = False
    runner = AdaptationRunner.from_cfg(cfg)
    runner.train()
    return runner


@pytest.fixture(scope='module')
def root(tmp_path_factory):
    return write_streets(tmp_path_factory.mktemp('pictures')).parent


@pytest.fixture(scope='module')
def runner(root):
    return train(root, 'run', draws=True)


def pictures(work_dir):
    files = work_dir.glob('*/vis_data/vis_image/*.png')
    return {file.stem: np.array(Image.open(file)) for file in files}


def test_each_evaluation_draws_and_the_weights_stay_as_without(root, runner):
    assert set(pictures(root / 'run')) == {f'{name}_{step}' for name in NAMES for step in (1, 2)}
    train(root, 'undrawn', draws=False)
    assert not pictures(root / 'undrawn')
    assert_same_result(root / 'run', root / 'undrawn')


def draw_from_checkpoint(root, out, backend):
    config = out / 'config.py'
    config.write_text(
        f'_base_ = {str(root / "run/streets_fog.py")!r}\n'
        f'visualizer = dict(vis_backends=[dict(type={backend!r})])'
    )
    arguments = [config, root / 'run/iter_2.pth', '--pictures', '--work-dir', out]
    main(['test', *map(str, arguments), '--cfg-options', 'randomness.seed=5'])


def test_a_checkpoint_gives_the_pictures_of_its_training(root, runner, tmp_path):
    draw_from_checkpoint(root, tmp_path, 'LocalVisBackend')
    trained = pictures(root / 'run')
    np.testing.assert_equal(pictures(tmp_path), {f'{n}_2': trained[f'{n}_2'] for n in NAMES})


def test_tensorboard_gets_them(root, runner, tmp_path):
    reader = pytest.importorskip('tensorboard.backend.event_processing.event_accumulator')
    draw_from_checkpoint(root, tmp_path, 'TensorboardVisBackend')
    events = reader.EventAccumulator(str(next(tmp_path.glob('*/vis_data')))).Reload()
    assert set(events.Tags()['images']) == NAMES


def test_training_images_stand_in_for_a_source_val_set_and_draw_no_random_number(
    runner, monkeypatch
):
    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()

    titles, sheet = [], drawing._sheet
    monkeypatch.setattr(drawing, '_sheet', lambda t, *a: titles.extend(t) or sheet(t, *a))
    monkeypatch.setattr(runner.val_dataloader.dataset, 'source', None)
    monkeypatch.setattr(runner.visualizer, 'add_image', lambda *_: None)
    hook, before = AdaptationPicturesHook(), states()
    hook.before_train(runner)
    runner.model.eval()
    hook.after_val_epoch(runner)
    np.testing.assert_equal(states(), before)
    assert {'car, source', 'car, target'} <= set(titles)


@pytest.mark.slow
@pytest.mark.parametrize(
    ('name', 'necks', 'expected'),
    [
        ('mask', ['rcnn'], {'graph.rcnn_1', 'features_1'}),
        ('cascade', ['rpn'], {'graph.rpn_1', 'features_1'}),
        ('retinanet', ['category'], {'attention.category.backbone.1_1'}),
        ('retinanet', [], set()),
    ],
)
def test_stock_detectors_get_the_pictures_that_they_have(root, tmp_path, name, necks, expected):
    cfg = tiny_config('gpa', root, iters=1)
    cfg.work_dir = str(tmp_path)
    cfg.model = adaptive_config(name, adaptation={neck: NECKS[neck] for neck in necks})
    if name == 'mask':
        cfg.model.train_masks = False
    AdaptationRunner.from_cfg(cfg).train()
    assert set(pictures(tmp_path)) == expected


def test_scene_has_boxes_and_colours_of_the_resized_image(runner):
    with torch.no_grad():
        scene = Scene.of(runner.detector, runner.val_dataloader.dataset.target[0], 'target', True)
    x1, y1, x2, y2 = scene.objects.boxes[0, 0].int().tolist()
    assert [x1, y1, x2, y2] == [2 * corner for corner in CAR]
    assert scene.rgb[y1:y2, x1:x2].mean((0, 1)).argmax() == 0  # The car is red.


def blank_scene(height, width):
    objects = BoxBatch.of([InstanceData()], torch.device('cpu'))
    maps = {'map': SimpleNamespace(stride=8)}
    return Scene('target', np.zeros((height, width, 3), np.uint8), objects, [], maps, [])


def first_tile(picture, columns):
    """The pixels of the scene in a sheet, which is white around them."""
    ys, xs = np.nonzero(picture[30:-60, : 1160 // columns].min(2) < 200)
    return picture[30:-60][ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]


def test_attention_lies_over_its_own_pixels_when_the_map_is_padded():
    attention = torch.zeros(1, 1, 8, 16)
    attention[..., 2:4, 6:8] = 1  # the lower right corner of an image of 64 x 32
    neck, scene = (
        SimpleNamespace(attention=lambda *_: attention, threshold=0.5),
        blank_scene(32, 64),
    )
    tile = first_tile(drawing.attention_picture(neck, 'map', [scene], ['$car']), 1)
    ys, xs = np.nonzero(tile[2:, 2:, 0] > 100)
    corners = np.array([xs.min(), ys.min(), xs.max(), ys.max()]) * 64 / tile.shape[1]
    assert corners == pytest.approx([48, 16, 64, 32], abs=0.5)


@pytest.mark.parametrize('weight', [0.2, 0.9])
def test_only_joined_proposals_have_a_line_between_them(weight):
    boxes = torch.tensor([[[0.0, 10, 20, 30], [80, 10, 99, 30]]])
    proposals = SimpleNamespace(valid=torch.ones(1, 2, dtype=torch.bool))
    rois = SimpleNamespace(refined=boxes, scores=torch.ones(1, 2, 2), proposals=proposals)
    adapter = SimpleNamespace(run_heads=lambda *_: None, read_rois=lambda *_: rois)
    graph = SimpleNamespace(adjacency=lambda _: torch.tensor([[1, weight], [weight, 1]]))
    model, neck = SimpleNamespace(adapter=adapter, num_rois=2), SimpleNamespace(graph=graph)
    neck.stage = 'rcnn'
    tile = first_tile(drawing.graph_picture(model, neck, [blank_scene(40, 100)], ['$car']), 2)
    brightest = tile[2:-2, tile.shape[1] // 2].max()
    assert brightest == pytest.approx(255 * weight * (weight > drawing.MIN_EDGE), abs=2)


def test_a_model_with_nothing_to_draw_says_so(tmp_path, capsys):
    (tmp_path / 'toy.py').write_text(toy_config(tmp_path / 'out').pretty_text)
    runner = AdaptationRunner.from_cfg(toy_config(tmp_path / 'out'))
    torch.save(runner.detector.state_dict(), tmp_path / 'toy.pth')
    with pytest.raises(SystemExit):
        main(['test', str(tmp_path / 'toy.py'), str(tmp_path / 'toy.pth'), '--pictures'])
    assert 'nothing to draw' in capsys.readouterr().err
