"""When ``adapt`` tiles, and what then reaches the detector."""

import json
from unittest import mock

import numpy as np
import pytest
from mmdet.structures.bbox import HorizontalBoxes
from PIL import Image

from mmda.apis import Predictor, adapt_detector, generate_pseudo_labels
from mmda.config import load_config
from mmda.datasets import Box, ImageRecord
from mmda.datasets.tiling import RandomTile, Tiling
from mmda.datasets.writers.coco import write_coco
from mmda.models import DomainAdaptiveDetector
from mmda.models.backbones import FrozenViT
from mmda.workflows.adapt import input_size
from mmda.workflows.adapt.detector import new_detector
from tests.tiny import tiny_vit
from tests.workflows.adapt.stock_models import write_model
from tests.workflows.adapt.test_defaults import data_of

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


def write_dataset(directory, size, seed=0):
    """Write two images of noise, each with a car of 12 x 12 pixels."""
    directory.mkdir()
    rng, images = np.random.default_rng(seed), []
    for name in ('a.png', 'b.png'):
        Image.fromarray(rng.integers(0, 255, (*size[::-1], 3), np.uint8)).save(directory / name)
        images.append((name, ImageRecord(name, *size, (Box('car', (40, 30, 52, 42)),))))
    write_coco(directory / 'labels.json', ['car'], images)
    return directory


@pytest.fixture(scope='module')
def model(tmp_path_factory):
    """It resizes images to 96 x 96."""
    return write_model('FasterRCNN', tmp_path_factory.mktemp('model'))


def plan(tmp_path, source_size, target_size, **arguments):
    source = write_dataset(tmp_path / 'source', source_size)
    target = write_dataset(tmp_path / 'target', target_size, seed=1)
    options = dict(stop_after='data', verbose=True, iters=2, vit='none') | arguments
    return load_config(adapt_detector(source, target, tmp_path / 'out', **options).config)


@pytest.mark.parametrize(
    ('image', 'side', 'options', 'scale', 'tile_size'),
    [
        ((3840, 2048), 16, {}, (640, 640), (640, 640)),
        ((8000, 6000), 48, {}, (640, 640), (1280, 1280)),
        ((16000, 400), 20, {}, (640, 400), (640, 400)),
        ((3840, 2048), 16, dict(tile_size=0), (1024, 546), None),
        ((3840, 2048), 16, dict(size=3840), (3840, 2048), None),
        ((3840, 2048), 200, dict(tile_size=900), (900, 900), (900, 900)),
        ((640, 360), 8, {}, (640, 360), None),  # Tiles would not enlarge them.
    ],
)
def test_new_detector_tiles_if_resizing_loses_objects(image, side, options, scale, tile_size):
    detector = new_detector(data_of(*image, side), on_gpu=False, **options)
    assert detector.steps[1]['scale'] == scale
    assert (detector.tiling and detector.tiling.tile_size) == tile_size


@pytest.mark.parametrize('on_grid', [False, True])
@pytest.mark.parametrize('size', [(900, 500), (70, 300)])
def test_random_tile_moves_boxes_with_their_pixels(on_grid, size):
    transform, object_count = RandomTile((100, 80), 30, on_grid), 0
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    pixels[200:216, 40:60] = 255
    for seed in range(40):
        np.random.seed(seed)
        boxes = HorizontalBoxes(np.float32([[40, 200, 60, 216]]))
        labels = dict(gt_bboxes=boxes, gt_bboxes_labels=np.zeros(1, int))
        tile = transform(dict(img=pixels, gt_ignore_flags=np.zeros(1, bool), **labels))
        assert sorted(tile['img'].shape[:2]) == [80, 100]
        area = int((tile['img'][..., 0] > 0).sum())
        assert tile['gt_bboxes'].areas.sum() == area
        if area:
            x1, y1, x2, y2 = tile['gt_bboxes'].numpy()[0].astype(int)
            assert tile['img'][y1:y2, x1:x2].all() and tile['gt_ignore_flags'][0] == (area < 80)
            object_count += 1
    assert object_count > 25


def test_tiled_run_never_gives_a_network_more_than_a_tile(tmp_path, model, capsys):
    shapes = []

    def record_shape(function):
        def wrapper(self, images, *args, **kwargs):
            shapes.append(tuple(images.shape[2:]))
            return function(self, images, *args, **kwargs)

        return wrapper

    with (
        mock.patch.object(FrozenViT, 'forward', record_shape(FrozenViT.forward)),
        mock.patch.object(
            DomainAdaptiveDetector, 'loss', record_shape(DomainAdaptiveDetector.loss)
        ),
    ):
        options = dict(checkpoint=model[1], tile_size=96, vit=tiny_vit(), stop_after=None)
        plan(tmp_path, (200, 100), (240, 150), **options)
    assert 'tiles of 96 x 96 pixels' in capsys.readouterr().out
    assert set(shapes) == {(96, 96), (6, 6)}  # The labeller trains on feature maps.
    for name in ('out', 'out/labeller'):
        assert Predictor.open(tmp_path / name).tiling == Tiling((96, 96), 24)
    boxes = json.loads((tmp_path / 'out/pseudo_labels.json').read_text())['annotations']
    assert max(box['bbox'][0] for box in boxes) > 96


@pytest.mark.parametrize(('tiled_ap50', 'is_tiled'), [(60, True), (40, False)])
def test_trained_model_is_tiled_only_if_it_scores_no_lower(
    tmp_path, model, capsys, tiled_ap50, is_tiled
):
    def score(predictor, *_):
        return mock.Mock(average_precision=lambda: tiled_ap50 if predictor.tiling else 50)

    with mock.patch.object(input_size, 'score', score):
        cfg = plan(tmp_path, (200, 100), (200, 100), checkpoint=model[1])
    assert bool(cfg.tiling) == is_tiled != ('add --tile-size 96' in capsys.readouterr().out)


def test_larger_target_is_not_shrunk_silently(tmp_path, model, capsys):
    assert not plan(tmp_path, (96, 64), (384, 256), checkpoint=model[1]).tiling
    assert '384 x 256' in (output := capsys.readouterr().out) and '--tile-size 96' in output


def test_size_scales_the_resizing_and_padding_of_a_config(tmp_path):
    checkpoint = write_model('RTMDet', tmp_path)[1]
    cfg = plan(tmp_path, (96, 64), (96, 64), checkpoint=checkpoint, size=150)
    assert (cfg.test_pipeline[1].scale, cfg.test_pipeline[2].size) == ((150, 150), (160, 160))


def test_label_tiles_automatically_and_survives_a_thin_image(tmp_path, capsys):
    source = write_dataset(tmp_path / 'source', (200, 100))
    target = write_dataset(tmp_path / 'target', (200, 100), seed=1)
    Image.new('RGB', (600, 1)).save(target / 'thin.png')
    for name, options in dict(tiled={}, whole=dict(tile_size=0)).items():
        options |= dict(vit=tiny_vit(), iters=2, size=96, verbose=True)
        assert generate_pseudo_labels(source, target, tmp_path / name, **options).image_count == 3
        assert ('tiles of 96 x 96' in capsys.readouterr().out) == (name == 'tiled')
