import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mmda.datasets import Box, ImageRecord, read_labels
from mmda.datasets.frames import Frame
from mmda.datasets.images import read_image
from mmda.datasets.writers import WRITERS, open_writer
from mmda.datasets.writers.coco import write_coco
from mmda.errors import UserError
from tests.miniatures import CAR, HEIGHT, WIDTH, write_image, write_text

every_format = pytest.mark.parametrize('format', WRITERS)
CLASSES = ('no', 'vélo <&> "x"', 'unseen')
BOXES = [CAR, (100.25, 10.5, 140, 30), (5, 5, 5.5, 30)]
EXPECTED = [(CLASSES[1], CAR), (CLASSES[0], (100.25, 10.5, WIDTH, 30))]


def write(format, root, names=('a b.png',)):
    write_image(root / 'in.png')
    with open_writer(format, root / 'out', CLASSES) as writer:
        for name in names:
            writer.add(Frame.from_path(root / 'in.png', name), BOXES, [1, 0, 0], [0.9, 0.5, 0.4])
        writer.add(Frame('clip_000007.jpg', np.zeros((HEIGHT, WIDTH, 3), np.uint8)), [], [], [])
        write_image(writer.staging_directory / 'drawn/a b.png')
    return root / 'out'


@every_format
@pytest.mark.parametrize('split, folder', [(None, 'test'), ('train', 'cam'), ('val', 'cam')])
def test_our_readers_read_it_back(tmp_path, format, split, folder):
    names = ['a b.png', 'A b.tif', f'{folder}/a b.png', '1.rf.png', '../up.png']
    data = read_labels(write(format, tmp_path, names), default_split=split)
    assert (data.format, data.problems) == (format, [])
    top = tmp_path / 'out' / WRITERS[format].image_directory
    found = {
        image.path.removeprefix(f'{top}/'): [
            (box.name, tuple(round(value, 2) for value in box.xyxy)) for box in image.boxes
        ]
        for image in data.images
    }
    written = ['a b.png', 'A b_2.tif', f'{folder}/a b.png', '1.rf.png', 'up.png']
    if format == 'yolo':
        written[1:3] = 'A b_2.png', f'{folder}__a b.png'
    assert found == {**dict.fromkeys(written, EXPECTED), 'clip_000007.jpg': []}
    assert (top / 'up.png').read_bytes() == (tmp_path / 'in.png').read_bytes()


@every_format
def test_supervision_reads_it_alike(tmp_path, format):
    sets = pytest.importorskip('supervision').DetectionDataset
    out = write(format, tmp_path)
    load, *paths = dict(
        coco=(sets.from_coco, 'images/default', 'annotations/instances_default.json'),
        yolo=(sets.from_yolo, 'images', 'labels', 'data.yaml'),
        voc=(sets.from_pascal_voc, 'JPEGImages', 'Annotations'),
    )[format]
    data = load(*(str(out / path) for path in paths))
    (_, _, found), (_, _, nothing) = sorted(data, key=lambda item: item[0])
    assert [data.classes[label] for label in found.class_id] == [name for name, _ in EXPECTED]
    shift = [1, 1, 0, 0] if format == 'voc' else 0  # it counts VOC's pixels from 1; CVAT does not
    np.testing.assert_allclose(found.xyxy + shift, [box for _, box in EXPECTED], atol=0.01)
    assert len(nothing) == 0


def test_coco_keeps_the_scores(tmp_path):
    document = json.loads(
        (write('coco', tmp_path) / 'annotations/instances_default.json').read_text()
    )
    assert [(a['id'], a['score']) for a in document['annotations']] == [(1, 0.9), (2, 0.5)]


def write_boxes(root, boxes, extra_fields=None):
    write_image(root / 'images/a.png')
    record = ImageRecord('elsewhere/b.png', WIDTH, HEIGHT, tuple(boxes))
    write_coco(root / 'labels.json', ('car', 'bus'), iter([('a.png', record)]), extra_fields)
    return root / 'labels.json'


def test_write_coco_round_trips_ignore_flags_masks_and_scores(tmp_path):
    boxes = (
        Box('bus', tuple(np.float32(CAR)), score=np.float32(0.75)),
        Box('car', CAR, ignore=True, score=0.0),
        Box('car', (10, 10, 30, 30), mask=[[10, 10, 30, 10, 30, 30]]),
    )
    path = write_boxes(tmp_path, boxes, {'a.png': dict(content_hash='abc'), 'b.png': dict(x=1)})
    assert [image.boxes for image in read_labels(path).images] == [boxes]
    document = json.loads(path.read_text())
    assert document['images'] == [
        dict(id=1, file_name='a.png', width=WIDTH, height=HEIGHT, content_hash='abc')
    ]
    assert 'score' not in document['annotations'][2]


def test_write_coco_repeats_an_unnamed_ignore_region_for_each_class(tmp_path):
    [image] = read_labels(write_boxes(tmp_path, [Box('car', CAR), Box(None, CAR, True)])).images
    assert image.boxes == (Box('car', CAR), Box('car', CAR, True), Box('bus', CAR, True))


def test_write_coco_keeps_the_previous_file_on_an_error(tmp_path):
    previous = write_boxes(tmp_path, [Box('car', CAR)]).read_bytes()
    with pytest.raises(ValueError, match="a.png: 'tram' is not in classes"):
        write_boxes(tmp_path, [Box('tram', CAR)])
    assert [path.read_bytes() for path in tmp_path.glob('labels*')] == [previous]


@pytest.mark.parametrize('score', ['high', '0.5', True, [0.5], None, float('nan')])
def test_coco_reader_omits_a_non_numeric_score(tmp_path, score):
    path = write_boxes(tmp_path, [Box('car', CAR, score=0.125)])
    path.write_text(path.read_text().replace('0.125', json.dumps(score)))
    assert read_labels(path).images[0].boxes == (Box('car', CAR),)


@pytest.mark.parametrize('mine', ['out', 'out/labels/a.txt', 'out/.partial/a.txt'])
def test_nothing_is_overwritten(tmp_path, mine):
    write_text(tmp_path / mine, 'mine')
    with pytest.raises(UserError, match='never overwritten'):
        write('yolo', tmp_path)
    assert (tmp_path / mine).read_text() == 'mine'


@every_format
def test_a_broken_run_leaves_no_half_set(tmp_path, format):
    write_image(tmp_path / 'in.png')
    with pytest.raises(KeyboardInterrupt), open_writer(format, tmp_path / 'out', CLASSES) as writer:
        writer.add(Frame.from_path(tmp_path / 'in.png'), [CAR], [0])
        raise KeyboardInterrupt
    assert not (tmp_path / 'out').exists()


def read_origins(output_directory):
    with (output_directory / 'origins.csv').open(encoding='utf-8', newline='') as file:
        return list(csv.DictReader(file))


def test_yolo_files_are_where_ultralytics_and_label_studio_look(tmp_path):
    names = ['images/x.png', 'a/images/x.png', 'a__images/x.png', 'B.JPG', 'c.tif', 'classes.png']
    names.append('/'.join(['long' * 20] * 4) + '.png')
    output_directory = write('yolo', tmp_path, names)
    images = list((output_directory / 'images').iterdir())
    assert len(images) == len(names) + 1
    for image in images:
        assert image.suffix in ('.jpg', '.jpeg', '.png')
        assert Image.open(image).format == Image.registered_extensions()[image.suffix]
        label_path = '/labels/'.join(str(image.with_suffix('.txt')).rsplit('/images/', 1))
        assert os.path.isfile(label_path)
    assert {row['file_name'] for row in read_origins(output_directory)} == {p.name for p in images}
    assert len(read_labels(output_directory).images) == len(images)


@pytest.mark.parametrize('format, ignored_count', [('coco', 1), ('voc', 1), ('yolo', 0)])
def test_ignore_regions_are_kept_or_omitted_but_never_become_objects(
    tmp_path, format, ignored_count
):
    write_image(tmp_path / 'in.png')
    with open_writer(format, tmp_path / 'out', CLASSES) as writer:
        writer.add(Frame.from_path(tmp_path / 'in.png'), BOXES[:2], [1, 0], ignored=[False, True])
    [image] = read_labels(tmp_path / 'out').images
    expected = [(CLASSES[1], False), *[(CLASSES[0], True)] * ignored_count]
    assert [(box.name, box.ignore) for box in image.boxes] == expected


@pytest.mark.parametrize('metadata', ['exif', 'xmp'])
def test_image_with_orientation_metadata_is_stored_upright_without_it(tmp_path, metadata):
    write_image(tmp_path / 'plain.png')
    exif = Image.Exif()
    exif[0x0112] = 6
    values = dict(exif=exif, xmp=b'<rdf:Description tiff:Orientation="6"/>')
    Image.open(tmp_path / 'plain.png').save(tmp_path / 'a.jpg', **{metadata: values[metadata]})
    with open_writer('yolo', tmp_path / 'out', CLASSES) as writer:
        writer.add(Frame.from_path(tmp_path / 'a.jpg'), [], [])
    with Image.open(tmp_path / 'out/images/a.jpg') as stored:
        assert 0x0112 not in stored.getexif()
        difference = np.asarray(stored)[..., ::-1] - read_image(tmp_path / 'a.jpg').astype(int)
    assert np.abs(difference).mean() < 4


@every_format
@pytest.mark.parametrize('step', [1, -1])
def test_frame_and_image_of_the_same_name_are_both_written(tmp_path, format, step):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    write_image(tmp_path / 'clip_000003.jpg')
    frames = [
        Frame.from_path(tmp_path / 'clip_000003.jpg'),
        Frame('clip_000003.jpg', pixels, None, 'clip.mp4', 3, 0.12),
        Frame('clip_000003.jpg', pixels, None, 'other/clip.mp4', 3, 0.3),
    ][::step]
    with open_writer(format, tmp_path / 'out', CLASSES) as writer:
        names = [writer.add(frame, [CAR], [0]) for frame in frames]
    assert len(read_labels(tmp_path / 'out').images) == 3
    rows = [tuple(row.values()) for row in read_origins(tmp_path / 'out')][::step]
    assert [row[0] for row in rows] == names[::step]
    assert [row[1:] for row in rows] == [
        (str(tmp_path / 'clip_000003.jpg'), '', ''),
        ('clip.mp4', '3', '0.12'),
        ('other/clip.mp4', '3', '0.3'),
    ]


@every_format
def test_file_name_with_control_characters_or_undecodable_bytes_reads_back(tmp_path, format):
    data = read_labels(write(format, tmp_path, ['a\nb.png', os.fsdecode(b'caf\xe9.png')]))
    assert (len(data.images), data.problems) == (3, [])


def test_output_of_a_killed_process_is_replaced_but_not_that_of_a_live_one(tmp_path):
    program = (
        'import sys; from mmda.datasets.writers import open_writer\n'
        'with open_writer("voc", sys.argv[1], ["car"]): print(flush=True); input()'
    )
    command = [sys.executable, '-c', program, tmp_path / 'out']
    environment = dict(os.environ, MMDA_DEFER_REGISTRATION='1')
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with subprocess.Popen(command, env=environment, **pipes) as process:
        process.stdout.readline()
        with pytest.raises(UserError, match='another process'):
            write('yolo', tmp_path)
        assert (tmp_path / 'out/.partial/labelmap.txt').exists()
        process.kill()
    expected = ['classes.txt', 'data.yaml', 'drawn', 'images', 'labels', 'origins.csv']
    assert sorted(os.listdir(write('yolo', tmp_path))) == expected


def test_input_inside_the_staging_directory_raises_an_error(tmp_path):
    writer = open_writer('coco', tmp_path / 'out', CLASSES)
    with pytest.raises(UserError, match='inside the output directory'):
        writer.validate_inputs([str(writer.staging_directory / 'images')])
