import json
import tracemalloc
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch

from mmda.datasets.argument import DataArgument
from mmda.datasets.frames import Frames
from mmda.datasets.records import MIN_BOX_SIDE
from mmda.datasets.writers.coco import CocoWriter
from mmda.deploy.export import export_model, open_model
from mmda.deploy.predictor import Predictor
from mmda.errors import UserError
from mmda.workflows.predict import predict
from tests.deploy.common import refusal, run, write_pictures, write_video
from tests.videos import VARIABLE_TIMESTAMPS, encode_video
from tests.workflows.adapt.stock_models import CLASSES, write_model


@pytest.fixture(scope='module')
def case(tmp_path_factory):
    """An export whose thresholds keep half of each class, a folder tree, and what is in it."""
    root = tmp_path_factory.mktemp('predict')
    _, weights = write_model('FasterRCNN', root)
    paths = write_pictures(root / 'images/camera 1')
    found = [found for _, found in Predictor.open(weights).detect(paths)]
    scores, labels = (np.hstack([getattr(f, key) for f in found]) for key in ('scores', 'labels'))
    thresholds = [np.mean([0.3, *scores[labels == label]]) for label in range(4)]
    export_model(*open_model(weights), root / 'export', thresholds)
    kept = [each.above(thresholds) for each in found]
    kept = [f[(f.boxes[:, 2:] - f.boxes[:, :2]).min(1) >= MIN_BOX_SIDE] for f in kept]
    assert 4 < sum(map(len, kept)) < len(scores)
    return root / 'export', root / 'images', kept


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_read_back(names, boxes, expected, tolerance):
    assert list(names) == [CLASSES[label] for label in expected.labels]
    np.testing.assert_allclose(np.reshape(boxes, (-1, 4)), expected.boxes, atol=tolerance)


@pytest.mark.parametrize('format', ['coco', 'yolo', 'voc'])
def test_boxes_above_the_exports_thresholds_are_read_back(case, format):
    run('predict', *case[:2], '--out', 'boxes', '--format', format, '--draw')
    run('check', 'boxes')
    data = DataArgument((str(Path('boxes').absolute()),)).read_labels(None)
    assert data.format == format
    for image, expected in zip(sorted(data.images), case[2], strict=True):
        names, boxes = [box.name for box in image.boxes], [box.xyxy for box in image.boxes]
        assert_read_back(names, boxes, expected, tolerance=0.51)
    drawn, plain = (cv2.imread(f'{folder}/camera 1/0.png') for folder in ('boxes/drawn', case[1]))
    assert drawn.shape == plain.shape and (drawn != plain).any()


def test_supervision_reads_the_same_boxes(case):
    sets = pytest.importorskip('supervision').DetectionDataset
    run('predict', *case[:2], '--out', 'boxes')
    data = sets.from_coco(
        f'boxes/{CocoWriter.image_directory}', str(next(Path('boxes').rglob('*.json')))
    )
    for (_, found), expected in zip(sorted(data.annotations.items()), case[2], strict=True):
        assert_read_back([data.classes[k] for k in found.class_id], found.xyxy, expected, 0.02)


def test_a_video_gives_boxes_on_its_frames_and_a_drawn_video(case, tmp_path):
    clip = write_video(tmp_path / 'clip.mp4', 9)
    run('predict', case[0], clip, '--out', 'boxes', '--every=2', '--threshold=0', '--draw')
    document = json.loads(next(Path('boxes').rglob('*.json')).read_text())
    assert len(document['images']) == 5
    first = Predictor.open(case[0]).detect([cv2.VideoCapture(str(clip)).read()[1]])
    assert document['annotations'][0]['score'] == pytest.approx(next(first)[1].scores[0], abs=1e-3)
    drawn = cv2.VideoCapture('boxes/drawn/video.mp4')
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) == 5
    timestamps = [0, 0.2, 0.4, 0.6, 0.8]
    assert read_timing('boxes/drawn/video.mp4') == (pytest.approx(timestamps), pytest.approx(0.9))
    assert [(image['file_name'], image['timestamp']) for image in document['images']] == [
        (f'frame_00000{2 * index}.jpg', timestamp) for index, timestamp in enumerate(timestamps)
    ]
    for box in document['annotations']:
        assert box['timestamp'] == timestamps[box['image_id'] - 1]


def read_timing(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)], container.duration / 1e6


def test_each_video_is_drawn_at_its_own_duration_and_no_image_is_saved(case, tmp_path):
    encode_video(tmp_path / 'in/cam1/clip.mkv', VARIABLE_TIMESTAMPS)
    encode_video(tmp_path / 'in/cam2/clip.mp4', np.arange(10) / 25)
    run('predict', case[0], 'in', '--out=boxes', '--every=20', '--draw', '--no-images')
    assert read_timing('boxes/drawn/cam1/clip.mp4')[1] == pytest.approx(5.83, abs=0.2)
    assert read_timing('boxes/drawn/cam2/clip.mp4')[1] == pytest.approx(0.4)
    document = json.loads(Path('boxes/annotations/instances_default.json').read_text())
    assert [image['file_name'] for image in document['images']][-2:] == [
        'cam1/clip_000080.jpg',
        'cam2/clip_000000.jpg',
    ]
    assert not list(Path('boxes').rglob('*.jpg'))


def test_failed_video_write_is_an_error_and_leaves_no_output(case, tmp_path, capsys):
    resource = pytest.importorskip('resource')
    clip = write_video(tmp_path / 'clip.mp4', 3, (640, 360))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    predictor, frames = Predictor.open(case[0]).with_threshold(1), Frames(clip)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        predict(predictor, frames, Path('labels'), save_images=False)
        with pytest.raises(UserError, match='was not written .File too large'):
            predict(predictor, frames, Path('boxes'), draw=True, save_images=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not Path('boxes').exists()


def test_outputs_that_never_trained_are_left_out(case, tmp_path):
    _, weights = write_model('FasterRCNN', tmp_path, classes=CLASSES[:2])
    run('predict', weights, case[1], '--out', 'boxes', '--threshold=0')
    document = json.loads(next(Path('boxes').rglob('*.json')).read_text())
    assert tuple(category['name'] for category in document['categories']) == CLASSES[:2]


def test_a_damaged_image_is_named_and_skipped(case, tmp_path, capsys):
    whole, cut = write_pictures(tmp_path / 'in')[:2]
    cut.write_bytes(cut.read_bytes()[:300])
    run('predict', case[0], 'in', '--out', 'boxes')
    assert cut.name in capsys.readouterr().err
    assert sorted(path.name for path in Path('boxes').rglob('*.png')) == ['0.png', '2.png', '3.png']


def test_a_folder_with_labels_is_never_written_into(case, capsys):
    Path('mine').mkdir()
    Path('mine/0.txt').write_text('0 0.5 0.5 0.1 0.1')
    assert 'mine' in refusal(capsys, 'predict', *case[:2], '--out', 'mine', '--format=yolo')
    assert [path.read_text() for path in Path('mine').iterdir()] == ['0 0.5 0.5 0.1 0.1']


@pytest.mark.parametrize(
    'contents',
    [dict(model=torch.nn.Linear(1, 1)), dict(model=dict(w=torch.ones(1))), dict(w=torch.ones(1))],
)
def test_another_trainers_checkpoint_points_to_mmda_label(case, capsys, contents):
    torch.save(contents, 'best.pt')
    assert 'mmda label' in refusal(capsys, 'predict', 'best.pt', case[1], '--out', 'boxes')
    assert not Path('boxes').exists()


@pytest.mark.slow
def test_memory_is_flat_on_a_video_ten_times_as_long(case, tmp_path):
    predictor, peaks = Predictor.open(case[0]), []
    for count in (35, 350):
        frames = Frames(write_video(tmp_path / f'{count}.mp4', count, (640, 360)))
        tracemalloc.start()
        assert predict(predictor, frames, tmp_path / str(count), draw=True)[0] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 640 * 360 * 3 < peaks[1] < 1.2 * peaks[0]
