import argparse
import io
import json
import shutil

import pytest

from mmda.cli import check
from mmda.cli.main import main
from mmda.errors import UserError
from tests.datasets.exports import write_voc, write_yolo
from tests.miniatures import (
    CAR,
    STREETS_CLASSES,
    write_cityscapes,
    write_image,
    write_streets,
    write_text,
)

PIPELINE = [dict(type=name) for name in ('LoadImage', 'LoadAnnotations', 'PackDetInputs')]


def run(*arguments):
    parser = argparse.ArgumentParser()
    check.add_arguments(parser)
    check.run(parser.parse_args(list(map(str, arguments))))


def write_config(root, source, target, val):
    train = dict(type='DualDomainDataset', source=source, target=target)
    val = dict(type='DomainValDataset', target=val)
    write_text(
        root / 'config.py',
        f'fog_level = 0.01\ntrain_dataloader = dict(dataset={train})\n'
        f'val_dataloader = test_dataloader = dict(dataset={val})',
    )
    return root / 'config.py'


def labelled(path, **options):
    return dict(type='LabelledDataset', path=path, pipeline=PIPELINE, **options)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDA_DATA', str(tmp_path))
    return tmp_path


def test_json_counts_the_boxes_that_train_over_all_splits(root, capsys):
    run(write_streets(root), '--json')
    boxes = dict(car=21, person=9, truck=6, bus=6)
    expected = dict(format='coco', images=21, boxes=boxes, problems=[])
    assert json.loads(capsys.readouterr().out) == expected


def test_text_lists_every_dropped_box_with_its_file(root, capsys):
    run(write_voc(root, {f'{n}.jpg': [('car', CAR), ('bus', (5, 5, 6, 30))] for n in range(5)}))
    lines = [' '.join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:6] == ['format voc', 'images 5', 'boxes 5', 'bus 0', 'car 5']
    for number, line in zip(range(5), lines[7:], strict=True):
        assert f'{number}.jpg: dropped the bus box' in line


def test_bare_images(root, capsys):
    run(write_streets(root) / 'fog_train', '--json')
    expected = dict(format='images', images=4, boxes={}, problems=[])
    assert json.loads(capsys.readouterr().out) == expected


@pytest.mark.parametrize('inner, cause', [('', 'class 7'), ('absent', 'no such file')])
def test_refused_data_fails_and_still_gives_json(root, capsys, inner, cause):
    write_text(write_yolo(root) / 'labels/b.txt', '7 0.5 0.5 0.2 0.2')
    with pytest.raises(UserError, match=cause):
        run(root / inner, '--json')
    (problem,) = json.loads(capsys.readouterr().out)['problems']
    assert cause in problem


def test_config_is_read_at_its_fog_level(root, capsys):
    write_cityscapes(root)
    foggy = labelled('cityscapes', format='foggy_cityscapes', fog_level=0.02)
    run(write_config(root, labelled('cityscapes'), foggy, foggy))
    out = capsys.readouterr().out
    assert [line for line in out.splitlines() if line[0] != ' '] == [
        'train source',
        'train target',
        'val target',
    ]
    assert [line.split()[1] for line in out.splitlines() if line.split()[0] == 'fog_level'] == [
        '0.01'
    ] * 2


def test_config_with_a_stock_source_and_a_target_that_is_in_val(root, capsys):
    streets = write_streets(root)
    shutil.copy(streets / 'fog_val/fog_val-1.jpg', streets / 'fog_train/copy.jpg')
    metainfo = dict(classes=STREETS_CLASSES)
    source = dict(
        type='CocoDataset',
        data_root=str(streets),
        ann_file='annotations/day_train.json',
        data_prefix=dict(img='day_train'),
        metainfo=metainfo,
        pipeline=PIPELINE,
    )
    val = labelled('streets/annotations/fog_val.json', metainfo=metainfo)
    run(write_config(root, source, dict(path='streets/fog_train'), val), '--json')
    report = json.loads(capsys.readouterr().out)
    assert report['boxes'] == dict(car=4, person=2, truck=1, bus=1)
    assert [part['images'] for part in report['datasets'].values()] == [4, 5, 3]
    (problem,) = report['problems']
    assert problem.startswith('1 of 5 target images are also in val target')


def test_config_whose_val_numbers_the_classes_otherwise_is_refused(root):
    write_voc(root / 'day')
    write_voc(root / 'fog', {'a.jpg': [('person', CAR)]})
    write_image(root / 'fog/JPEGImages/a.jpg', seed=1)
    with pytest.raises(UserError, match='Give both one metainfo'):
        run(write_config(root, labelled('day'), None, labelled('fog')))


def test_config_without_its_data_names_the_archives(root):
    foggy = labelled('cityscapes', format='foggy_cityscapes')
    with pytest.raises(UserError, match='(?s)leftImg8bit_trainvaltest.zip.*_foggy.zip'):
        run(write_config(root, labelled('cityscapes', format='cityscapes'), foggy, foggy))


def test_a_name_that_the_terminal_cannot_show_is_escaped(root, monkeypatch):
    write_voc(root, {'a.jpg': [('vélo', CAR)]})
    terminal = io.TextIOWrapper(io.BytesIO(), 'ascii', write_through=True)
    monkeypatch.setattr('sys.stdout', terminal)
    main(['check', str(root)])
    assert rb'v\xe9lo  1' in terminal.buffer.getvalue()
