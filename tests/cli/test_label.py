import json
from unittest import mock

import numpy as np
import pytest

from mmda.cli.main import main
from mmda.datasets.readers import read_labels
from mmda.pseudo_labeling import generate
from tests.miniatures import STREETS_CLASSES, write_image, write_streets
from tests.tiny import tiny_vit
from tests.videos import encode_video


@pytest.fixture
def arguments(tmp_path):
    streets = write_streets(tmp_path)
    source, target = streets / 'annotations/day_train.json', streets / 'fog_train'
    return ['label', f'--source={source}', f'--target={target}', f'--vit={tiny_vit()}', '--iters=2']


@pytest.mark.parametrize('format', ['coco', 'yolo'])
def test_every_target_image_is_written_with_boxes_that_read_back(arguments, tmp_path, format):
    with mock.patch.object(generate, 'MIN_SCORE_THRESHOLD', 0):  # It is all but untrained.
        main([*arguments, f'--out={tmp_path}/out', f'--format={format}'])
    written = read_labels(tmp_path / 'out')
    assert [image.path[-15:] for image in written.images] == [
        f'fog_train-{n}.jpg' for n in range(4)
    ]
    assert set(written.classes) == set(STREETS_CLASSES) and sum(written.box_counts().values()) > 0


def test_a_folder_that_holds_labels_is_left_alone(arguments, tmp_path):
    labels = tmp_path / 'streets/annotations'
    before = {path: path.read_bytes() for path in labels.iterdir()}
    with pytest.raises(SystemExit, match='1'):
        main([*arguments, f'--out={labels}'])
    assert {path: path.read_bytes() for path in labels.iterdir()} == before


def read_coco_output(output_directory):
    return json.loads((output_directory / 'annotations/instances_default.json').read_text())


def test_single_video_gets_cvat_names_timestamps_and_all_ignore_regions(arguments, tmp_path):
    arguments[2] = f'--target={encode_video(tmp_path / "clip.mp4", np.arange(12) / 25)}'
    with mock.patch.object(generate, 'MIN_SCORE_THRESHOLD', 0):
        main([*arguments, f'--out={tmp_path}/out', f'--work-dir={tmp_path}/work'])
    document = read_coco_output(tmp_path / 'out')
    assert [(image['file_name'], image['timestamp']) for image in document['images']] == [
        ('frame_000000.jpg', 0),
        ('frame_000005.jpg', 0.2),
        ('frame_000010.jpg', 0.4),
    ]
    generated = json.loads((tmp_path / 'work/pseudo_labels.json').read_text())
    written_count, generated_count = (
        sum(box['iscrowd'] for box in coco['annotations']) for coco in (document, generated)
    )
    assert written_count == generated_count > 0


def test_videos_of_the_same_name_and_images_keep_their_directories(arguments, tmp_path):
    write_image(tmp_path / 'site/cam1/a.jpg')
    encode_video(tmp_path / 'site/cam1/clip.mp4', [0, 0.04])
    encode_video(tmp_path / 'site/cam2/clip.mp4', [0, 0.04, 0.08])
    arguments[2] = f'--target={tmp_path}/site'
    main([*arguments, f'--out={tmp_path}/out'])
    names = {image['file_name'] for image in read_coco_output(tmp_path / 'out')['images']}
    assert names == {'cam1/a.jpg', 'cam1/clip_000000.jpg', 'cam2/clip_000000.jpg'}
