import json

import pytest
from mmengine import Config

from mmda.config.write import config_text
from mmda.deploy import stock
from mmda.engine import Checkpoint
from mmda.engine.output_classes import is_order_assumed
from mmda.errors import UserError


@pytest.fixture
def trained(tmp_path):
    """A config and checkpoint as CocoDataset leaves them; each of ``files`` lists categories."""

    def trained(saved, count, *files, val=None, **settings):
        def dataset(name, listed):
            if listed:
                categories = [dict(id=9 - n, name=name) for n, name in enumerate(listed)]
                (tmp_path / name).write_text(json.dumps(dict(categories=categories)))
            metainfo = dict(classes=('car', 'person'))
            return dict(
                type='CocoDataset', data_root=str(tmp_path), ann_file=name, metainfo=metainfo
            )

        datasets = [dataset(f'{n}.json', listed) for n, listed in enumerate(files or [None])]
        settings |= dict(
            model=dict(type='RetinaNet', bbox_head=dict(num_classes=count)),
            train_dataloader=dict(dataset=dict(type='ConcatDataset', datasets=datasets)),
            val_dataloader=dict(dataset=dataset('val.json', val)),
        )
        described = [dict(classes=s) for s in saved] if type(saved) is list else dict(classes=saved)
        meta = dict(dataset_meta=described, cfg=config_text(settings))
        return Config(settings), Checkpoint('mine.pth', dict(meta=meta))

    return trained


BOTH = ('car', 'person')


@pytest.mark.parametrize(
    ('saved', 'count', 'files', 'expected'),
    [
        (BOTH, 2, [], BOTH),
        (None, 2, [], BOTH),
        ('car', 1, [], ('car',)),
        ('car', 3, [], ('car', 'unused_1', 'unused_2')),
        ([('car',), BOTH], 2, [], BOTH),
        (BOTH, 2, [('things', 'person', 'car')], ('person', 'car')),
        (None, 2, [('person', 'car')], ('person', 'car')),
        (BOTH, 2, [('person',)], ('person', 'unused_1')),
        (('person', 'bicycle', 'car'), 2, [BOTH], BOTH),  # metainfo left at the default
    ],
)
def test_outputs_have_the_names_that_they_were_trained_with(trained, saved, count, files, expected):
    assert stock.class_names(*trained(saved, count, *files)) == expected


@pytest.mark.parametrize(
    ('saved', 'count', 'files', 'val', 'said'),
    [
        (('person', 'bicycle', 'car'), 2, [], None, '3 class names'),
        ([BOTH, BOTH[::-1]], 2, [], None, 'differently'),
        (BOTH, 2, [BOTH, BOTH[::-1]], None, '1.json'),
        (BOTH, 2, [], BOTH[::-1], 'val.json'),
        (BOTH, 3, [('car', 'car', 'person')], None, 'two outputs'),
    ],
)
def test_names_that_cannot_be_known_are_asked_for(trained, saved, count, files, val, said):
    with pytest.raises(UserError, match=said):
        stock.class_names(*trained(saved, count, *files, val=val))
    answered = trained(saved, count, *files, val=val, output_classes=('a', 'b'))
    assert stock.class_names(*answered)[:2] == ('a', 'b')


def test_the_order_is_assumed_only_while_the_training_file_is_gone(trained):
    assert is_order_assumed(*trained(BOTH, 2))
    assert not is_order_assumed(*trained(BOTH, 2, BOTH))


def test_a_config_of_mmdetection_2_is_refused():
    with pytest.raises(UserError, match=r'3\.x config'):
        stock.stock_model(Config(dict(model=dict(type='FasterRCNN', backbone=dict(depth=18)))))


def test_optional_imports_stay_optional():
    cfg = Config(dict(custom_imports=dict(imports='plugin', allow_failed_imports=True)))
    expected = dict(imports=['mmda', 'plugin'], allow_failed_imports=True)
    assert stock.custom_imports(cfg, with_mmda=True) == expected
