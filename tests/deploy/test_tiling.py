"""Detection on tiles: the grid, merging, and what an export records."""

import numpy as np
import pytest

from mmda.apis import Predictor, UserError, evaluate_detector, export_detector
from mmda.datasets.tiling import Tiling
from mmda.deploy.tile_merging import merge_tiles
from mmda.evaluation.boxes import Detections
from tests.crowded import write_dot_dataset, write_dot_detector

TILING = Tiling((100, 60), 20)


def detect_exactly(boxes, labels, tile):
    """Return the visible part of each box, as a perfect detector would."""
    visible = boxes.clip(np.tile(tile[:2], 2), np.tile(tile[2:], 2)) - np.tile(tile[:2], 2)
    detections = Detections(visible.astype(np.float32), np.linspace(0.9, 0.5, len(boxes)), labels)
    return detections[(visible[:, 2:] > visible[:, :2]).all(1)]


def merge_exact_detections(boxes, labels, size):
    tiles = TILING.compute_tiles(*size)
    return merge_tiles([detect_exactly(boxes, labels, tile) for tile in tiles], tiles, size)


@pytest.mark.parametrize('size', [(100, 60), (101, 61), (40, 30), (333, 47), (61, 500)])
def test_compute_tiles_covers_the_image_with_the_overlap(size):
    tiles = TILING.compute_tiles(*size)
    assert {tuple(sorted(sides)) for sides in (tiles[:, 2:] - tiles[:, :2]).tolist()} == {(60, 100)}
    for axis, length in enumerate(size):
        starts, ends = np.unique(tiles[:, axis]), np.unique(tiles[:, axis + 2])
        assert starts[0] == 0 and ends[-1] == max(length, ends[0])
        assert (ends[:-1] - starts[1:] >= TILING.overlap).all()


@pytest.mark.parametrize('seed', range(10))
def test_merge_tiles_returns_each_object_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, [280, 180], (40, 2))
    sides = np.vstack([rng.uniform(4, 40, (37, 2)), rng.uniform(70, 150, (3, 2))])
    boxes = np.hstack([corners, corners + sides]).clip(0, [300, 200] * 2)
    merged = merge_exact_detections(boxes, np.arange(40), (300, 200))
    assert merged.labels.tolist() == list(range(40))
    np.testing.assert_allclose(merged.boxes, boxes, atol=1e-3)


def test_merge_tiles_keeps_adjacent_objects_of_one_class_apart():
    boxes = np.array([[x, y, x + 30, y + 25] for x in range(0, 271, 30) for y in range(0, 176, 25)])
    merged = merge_exact_detections(boxes, np.zeros(len(boxes), int), (300, 200))
    assert sorted(merged.boxes.round(2).tolist()) == sorted(boxes.tolist())


def test_merge_tiles_accepts_tiles_without_detections():
    assert not len(merge_exact_detections(np.zeros((0, 4)), np.zeros(0, int), (300, 200)))


@pytest.mark.parametrize('name', ['export', 'model.onnx'])
def test_export_records_its_tiling_and_finds_more_than_one_image_holds(tmp_path, name):
    if name.endswith('onnx'):
        pytest.importorskip('onnxruntime')
    model = write_dot_detector(tmp_path / 'model', tiling=dict(tile_size=(112, 112), overlap=40))
    write_dot_dataset(tmp_path / 'data', [300])
    export_detector(model, tmp_path / name)
    predictor = Predictor.open(tmp_path / name)
    assert predictor.tiling == Tiling((112, 112), 40)
    metrics = evaluate_detector(predictor, tmp_path / 'data').classes['dot']
    assert (metrics.precision, metrics.recall) == (100, 100)
    whole = evaluate_detector(predictor.with_tile_size(0), tmp_path / 'data').classes['dot']
    assert whole.recall < 34  # The model's limit is 100 detections.


@pytest.mark.parametrize(
    'settings', [dict(tile_size=640, overlap=0), dict(tile_size=(64, 64), overlap=33), dict(a=1)]
)
def test_invalid_tiling_raises_an_error(settings):
    with pytest.raises(UserError, match='tile_size=.WIDTH, HEIGHT.'):
        Tiling.from_settings(settings)


def test_merge_tiles_averages_over_the_tiles_that_show_an_object():
    tiles, box = np.array([[0, 0, 100, 60], [50, 0, 150, 60]]), np.float32([[60, 10, 80, 30]])
    first = Detections(box, np.float32([0.9]), np.zeros(1, int))
    second = Detections(box + [-46, 0, -50, 0], np.float32([0.3]), np.zeros(1, int))
    both = merge_tiles([first, second], tiles, (150, 60))
    assert both.scores == pytest.approx([0.6]) and both.boxes[0] == pytest.approx([61, 10, 80, 30])
    assert merge_tiles([first, second[:0]], tiles, (150, 60)).scores == pytest.approx([0.45])
