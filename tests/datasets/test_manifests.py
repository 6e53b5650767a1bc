"""What the data says of itself is what is read, and what it leaves open is asked."""

import json
import random
import shutil
from pathlib import Path

import pytest
from PIL import Image

from mmda.datasets import DataArgument, LabelledDataset, read_images, read_labels
from mmda.datasets.overlap import refuse_scoring_trained
from mmda.datasets.readers.description import Options
from mmda.errors import UserError
from tests.datasets.exports import (
    SCENES,
    WRITERS,
    bdd100k_document,
    coco_document,
    contents,
    labelme_document,
    write_coco,
    write_voc,
    write_yolo,
    yolo_rows,
)
from tests.miniatures import CAR, HEIGHT, OTHER, WIDTH, voc_xml, write_image, write_text

LABEL_FILES = dict(
    voc=('.xml', voc_xml),
    yolo=('.txt', lambda _, objects: yolo_rows(objects)),
    kitti=('.txt', lambda _, objects: 'car 0 0 0 {} {} {} {} 0 0 0 0 0 0 0'.format(*objects[0][1])),
    labelme=('.json', lambda name, objects: json.dumps(labelme_document(name, objects))),
)
DOCUMENTS = dict(coco=coco_document, bdd100k=bdd100k_document)
FOLDERS = [
    ('images', 'labels'),
    ('JPEGImages', 'Annotations'),
    ('frames', 'frames'),
    ('images/{}', 'labels/{}'),
    ('{}/images', '{}/labels'),
    ('{}', '{}'),
]


def generate(root, format, rng):
    """A data set with decoys. Returns each split's images, each with a box of its own."""
    images, labels = rng.choice(FOLDERS)
    by_folder = '{}' in images
    manifest = rng.choice(['lists', *['folders'] * by_folder, *['yaml'] * (format == 'yolo')])
    folders = dict(train='train', val=rng.choice(['val', 'valid']), decoy='test')
    if manifest == 'yaml':  # names that would mislead any guess
        folders = dict(zip(folders, rng.sample(['train', 'val', 'test_track'], 3), strict=True))
    expected, scenes, number = {}, {}, 0
    for split, folder in folders.items():
        expected[split], scenes[split] = {}, {}
        for index in range(rng.randint(1, 3)):
            number += 1
            # In folders of their own, the splits' images are namesakes.
            name = f'{index if by_folder else number}.png'
            objects = scenes[split][name] = [('car', (4 * number, 8, 4 * number + 32, 40))]
            path = root / images.format(folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new('L', (WIDTH, HEIGHT), number).save(path)
            expected[split][str(path)] = objects
            if format in LABEL_FILES:
                suffix, text = LABEL_FILES[format]
                file = root / labels.format(folder) / name
                write_text(file.with_suffix(suffix), text(name, objects))
        if rng.random() < 0.5:
            write_image(root / 'masks' / folder / name)

    if format in DOCUMENTS:
        for split, folder in folders.items():
            document = json.dumps(DOCUMENTS[format](scenes[split]))
            write_text(root / f'annotations/instances_{folder}.json', document)
        both = DOCUMENTS[format]({**scenes['train'], **scenes['val']})
        write_text(root / f'annotations/{rng.choice(["all", "trainval"])}.json', json.dumps(both))
    elif manifest != 'folders':
        where = rng.choice(['', 'ImageSets/Main/'])
        lead = rng.choice([str(root), '.', 'D:\\old', 'data'])
        entries = {}
        for split in ('train', 'val'):
            lines = [lead + path.removeprefix(str(root)) for path in expected[split]]
            if not by_folder and rng.random() < 0.3:
                lines = [Path(path).stem for path in expected[split]]
            entries[split] = f'{where}{split if manifest == "lists" else folders[split]}.txt'
            write_text(root / entries[split], '\n'.join(lines))
            if by_folder and rng.random() < 0.5:
                entries[split] = images.format(folders[split])
        if manifest == 'yaml':
            write_text(root / 'set.yaml', json.dumps(dict(names=['person', 'car'], **entries)))
    if format == 'yolo' and manifest != 'yaml':
        write_text(root / 'classes.txt', 'person\ncar\n')
    write_text(root / 'README.txt', 'Exported on 1 May')
    write_text(root / 'runs/args.yaml', 'train:\n  epochs: 3\nval: true')
    write_text(root / 'runs/coco_results.json', '[{"image_id": 1, "score": 0.5}]')
    return expected


def boxes_by_path(data):
    assert data.problems == []
    return {image.path: [box[:2] for box in image.boxes] for image in data.images}


@pytest.mark.parametrize('format', WRITERS)
def test_exactly_what_the_manifest_lists_is_read(tmp_path, format):
    for seed in range(40):
        root = tmp_path / str(seed)
        expected = generate(root, format, random.Random(seed))
        for split in ('train', 'val'):
            data = DataArgument((str(root),)).read_labels(split)
            assert (seed, data.format, boxes_by_path(data)) == (seed, format, expected[split])
            stored = LabelledDataset(data.dataset_config()['path'], lazy_init=True)
            assert stored.read().images == data.images
        refuse_scoring_trained(expected['train'], expected['val'], 'train', 'val')


def names(data):
    return [Path(image.path).name for image in data.images]


def refusal(path, default='train', **options):
    with pytest.raises(UserError) as caught:
        DataArgument((str(path),), Options(flag='--source-', **options)).read_labels(default)
    return str(caught.value)


@pytest.mark.parametrize('format', WRITERS)
def test_a_list_limits_any_format(tmp_path, format):
    write_text(WRITERS[format](tmp_path) / 'ImageSets/night.txt', 'b\n')
    for data in (
        read_labels(tmp_path / 'ImageSets/night.txt'),
        read_labels(tmp_path, split='night'),
    ):
        assert contents(data) == {'b.jpg': SCENES['b.jpg']}
    assert names(read_images(tmp_path / 'ImageSets/night.txt')) == ['b.jpg']
    message = refusal(tmp_path)
    assert f'--source {tmp_path}/ImageSets/night.txt' in message and '--source-split all' in message
    assert contents(read_labels(tmp_path, split='all')) == SCENES


def test_lists_that_could_each_be_the_train_split(tmp_path):
    write_voc(tmp_path, {**SCENES, 'c.jpg': []})
    for name, text in dict(train_s='a', train_t='b', trainval='a\nc').items():
        write_text(tmp_path / f'ImageSets/Main/{name}.txt', text)
    assert '--source-split train_s or --source-split train_t' in refusal(tmp_path)
    assert names(read_labels(tmp_path, split='train_t')) == ['b.jpg']
    assert names(read_labels(tmp_path, split='trainval')) == ['a.jpg', 'c.jpg']


def test_folds_are_not_merged(tmp_path):
    write_yolo(tmp_path)
    for fold, name in enumerate(SCENES):
        write_text(tmp_path / f'fold{fold}/train.txt', f'images/{name}')
    assert f'--source {tmp_path}/fold1/train.txt' in refusal(tmp_path)


def test_a_list_that_covers_everything_needs_no_name(tmp_path):
    write_text(write_voc(tmp_path) / 'ImageSets/Main/default.txt', 'a\nb')
    assert contents(read_labels(tmp_path, default_split='train')) == SCENES


def test_darknet_data_file(tmp_path):
    write_yolo(tmp_path / 'VOC2007')
    write_text(tmp_path / 'voc.data', 'train = /u/2007_x.txt\nvalid = y.txt\nnames = data/v.names')
    for file, text in {
        '2007_x.txt': '/u/VOC2007/images/a.jpg',
        'y.txt': 'VOC2007/images/b.jpg',
    }.items():
        write_text(tmp_path / file, text)
    write_text(tmp_path / 'v.names', 'helmet\nvest')
    assert read_labels(tmp_path, split='train').box_counts() == dict(helmet=1, vest=1)
    assert names(read_labels(tmp_path, split='val')) == ['b.jpg']


@pytest.mark.parametrize('lead', ['path: {}/datasets/x\n', 'path: x\n', 'path: datasets/x\n', None])
def test_yaml_kept_apart_leads_to_its_own_images_alone(tmp_path, monkeypatch, lead):
    monkeypatch.chdir(tmp_path)
    for domain, name in dict(clear='a.jpg', fog='b.jpg').items():
        write_yolo(tmp_path / 'datasets/x' / domain, {f'train/{name}': SCENES[name]})
    top = '' if lead else f'{tmp_path}/datasets/x/'
    entries = f'train: {top}clear/images/train\nuda: [{top}fog/images/train]\nnames: [person, car]'
    write_text(tmp_path / 'cfg/x.yaml', (lead or '').format(tmp_path) + entries)
    assert names(read_labels('cfg/x.yaml', default_split='train')) == ['a.jpg']
    assert names(read_images('cfg/x.yaml', split='uda')) == ['b.jpg']


def test_two_formats_are_read_only_if_they_agree(tmp_path):
    write_yolo(write_coco(tmp_path))
    assert read_labels(tmp_path).format == 'coco'
    write_text(tmp_path / 'labels/b.txt', '')
    message = refusal(tmp_path)
    assert '--source-format coco: 2 images, 3 boxes' in message
    assert '--source-format yolo: 2 images, 2 boxes' in message
    write_text(tmp_path / 'annotations/instances.json', '{"images": [')
    assert '--source-format yolo: 2 images' in refusal(tmp_path)
    assert read_labels(tmp_path, format='yolo').box_counts() == dict(person=1, car=1)


@pytest.mark.parametrize(
    'files',
    [
        {'a.yaml': 'names: [a, b]', 'b.yaml': 'names: [c, d]'},
        {'a.names': 'a\nb', 'b.names': 'c\nd'},
    ],
)
def test_two_sets_of_names(tmp_path, files):
    (write_yolo(tmp_path) / 'classes.txt').unlink()
    for name, text in files.items():
        write_text(tmp_path / name, text)
    assert all(str(tmp_path / name) in refusal(tmp_path) for name in files)
    assert read_labels(tmp_path / name).classes == ('c', 'd')


def test_a_yaml_does_not_speak_for_the_set_beside_its_own(tmp_path):
    write_yolo(tmp_path / 'x')
    write_text(write_yolo(tmp_path / 'y') / 'data.yaml', 'train: images\nnames: [person, car]')
    assert f'--source {tmp_path}/y/data.yaml' in refusal(tmp_path)


def test_two_copies_of_one_format(tmp_path):
    shutil.copytree(write_yolo(tmp_path) / 'labels', tmp_path / 'labels_old')
    write_text(tmp_path / 'labels_old/b.txt', '')
    assert 'labels_old/b.txt' in refusal(tmp_path)
    assert contents(read_labels(tmp_path / 'labels')) == SCENES


@pytest.mark.parametrize('files', [dict(source='a', target='b'), dict(full='ab', val='b')])
def test_coco_files_of_unknown_meaning_are_not_merged(tmp_path, files):
    for name, stems in files.items():
        scenes = {f'{stem}.jpg': SCENES[f'{stem}.jpg'] for stem in stems}
        (write_coco(tmp_path, scenes) / 'annotations/instances.json').rename(
            tmp_path / f'{name}.json'
        )
    assert all(f'--source-split {name}' in refusal(tmp_path) for name in files)
    assert names(read_labels(tmp_path, split=name)) == ['b.jpg']
    assert contents(read_labels(tmp_path, split='all')) == SCENES


@pytest.mark.parametrize(
    'file, text',
    [('cfg/x.data', 'train = lists/day.txt'), ('x.yaml', 'train:\n  - lists/day.txt\nnc: 2')],
)
def test_manifests_without_names(tmp_path, file, text):
    write_text(write_yolo(tmp_path) / 'lists/day.txt', 'images/a.jpg')
    write_text(tmp_path / file, text)
    assert names(read_labels(tmp_path, default_split='train')) == ['a.jpg']


def test_a_split_s_word_does_not_make_a_split(tmp_path):
    write_yolo(tmp_path, {'city/a.jpg': SCENES['a.jpg'], 'test_track/b.jpg': SCENES['b.jpg']})
    assert contents(read_labels(tmp_path, default_split='train')) == SCENES


def test_data_beside_the_splits_is_asked_about(tmp_path):
    write_yolo(tmp_path, {f'{name}/{name}.jpg': [('car', CAR)] for name in ('train', 'val', 'x')})
    assert '--source-split train' in refusal(tmp_path)
    assert names(read_labels(tmp_path, split='train')) == ['train.jpg']


@pytest.mark.parametrize('labels', ['labels/{}', '{}_labels'])
def test_labels_divided_over_one_image_folder(tmp_path, labels):
    write_yolo(tmp_path)
    for split, name in dict(train='a', val='b').items():
        (tmp_path / labels.format(split)).mkdir()
        (tmp_path / f'labels/{name}.txt').rename(tmp_path / labels.format(split) / f'{name}.txt')
    assert contents(read_labels(tmp_path, split='train')) == {'a.jpg': SCENES['a.jpg']}
    assert contents(read_labels(tmp_path / labels.format('val'))) == {'b.jpg': SCENES['b.jpg']}


def test_missing_image_is_not_its_namesake_in_another_split(tmp_path):
    for name in ('train/a.jpg', 'train/b.jpg', 'val/a.jpg'):
        write_image(tmp_path / name)
    write_text(tmp_path / 'annotations/val.json', json.dumps(coco_document()))
    data = read_labels(tmp_path)
    assert [image.path for image in data.images] == [str(tmp_path / 'val/a.jpg')]
    assert [problem.kind for problem in data.problems] == ['missing image']


def test_several_paths_of_several_formats(tmp_path):
    paths = write_yolo(tmp_path / 'x'), write_voc(tmp_path / 'y', {'c.jpg': [('bus', OTHER)]})
    data = read_labels(paths)
    assert list(data.box_counts().items()) == [('person', 1), ('car', 2), ('bus', 1)]
    assert len(LabelledDataset(data.dataset_config()['path'])) == 3
    assert names(read_images([*paths, paths[0] / 'images'])) == ['a.jpg', 'b.jpg', 'c.jpg']


def test_a_stored_description_is_not_resolved_again(tmp_path):
    stored = read_labels(write_yolo(tmp_path)).dataset_config()['path']
    write_text(tmp_path / 'later.yaml', 'names: [x, y]')
    write_text(tmp_path / 'left_out.txt', str(tmp_path / 'images/b.jpg'))
    dataset = LabelledDataset(stored, exclude=str(tmp_path / 'left_out.txt'))
    assert (len(dataset), dataset.metainfo['classes']) == (1, ('person', 'car'))
    with pytest.raises(UserError, match='split'):
        LabelledDataset(stored, split='val')


@pytest.mark.parametrize('answer, count', [('skip', 2), ('empty', 5)])
def test_mostly_unlabelled_images_are_asked_about(tmp_path, answer, count):
    for number in range(3):
        write_image(write_yolo(tmp_path) / f'images/{number}.jpg')
    message = refusal(tmp_path)
    assert '3 of 5' in message and f'--source-no-label-file {answer}' in message
    data = DataArgument((str(tmp_path),), Options(no_label_file=answer)).read_labels('train')
    assert len(data.images) == len(LabelledDataset(**data.settings)) == count


def test_files_of_other_suffixes_are_counted(tmp_path):
    write_image(tmp_path / 'a.jpg')
    for name in ('b.heic', 'c.HEIC', 'Thumbs.db'):
        write_text(tmp_path / name, '')
    assert read_images(tmp_path).notes[0].endswith(': 2 (2 .heic)')
