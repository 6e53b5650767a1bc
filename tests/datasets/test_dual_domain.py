import random
import shutil

import numpy as np
import pytest
import torch
from mmdet.models import DetDataPreprocessor
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

from mmda.datasets import DomainValDataset, DualDomainDataset, LabelledDataset
from mmda.datasets.dual_domain import SeededIndex
from mmda.errors import UserError
from tests.datasets.exports import coco_document, write_coco, write_voc
from tests.miniatures import CAR, STREETS_CLASSES, write_streets

LOAD = dict(type='LoadImageFromFile')
LABELS = dict(type='LoadAnnotations')
RESIZE = dict(type='Resize', scale=(64, 32))
PACK = dict(type='PackDetInputs')
AUGMENTED = [
    LOAD,
    LABELS,
    dict(type='RandomChoice', transforms=[[dict(type='RandomCrop', crop_size=(60, 100))]]),
    dict(type='FilterAnnotations'),
    dict(type='PhotoMetricDistortion'),
    PACK,
]
FOG = dict(type='ImageFolderDataset', path='streets/fog_train')


def streets(name, pipeline=AUGMENTED, classes=STREETS_CLASSES):
    return dict(
        type='LabelledDataset',
        path=f'streets/annotations/{name}.json',
        images=f'streets/{name}',
        metainfo=dict(classes=classes),
        pipeline=pipeline,
    )


def stock_coco(root, name):
    return dict(
        type='CocoDataset',
        data_root=str(root / 'streets'),
        ann_file=f'annotations/{name}.json',
        data_prefix=dict(img=name),
        metainfo=dict(classes=STREETS_CLASSES),
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=AUGMENTED,
    )


def loader(num_source=1, num_target=1, **settings):
    sampler = dict(type='DualDomainSampler', num_source=num_source, num_target=num_target)
    dataset = dict(type='DualDomainDataset', source=streets('day_train'), target=FOG)
    defaults = dict(dataset=dataset, sampler=sampler, batch_size=num_source + num_target)
    return Runner.build_dataloader({**defaults, **settings}, seed=0)


def pixels(batches, positions=slice(None)):
    return [[image.tolist() for image in batch['inputs'][positions]] for batch in batches]


@pytest.mark.parametrize('counts', [(1, 0), (1, 1), (2, 2), (1, 3)])
def test_batches_hold_their_counts_and_only_the_source_has_boxes(data_root, counts):
    batches = list(loader(*counts))
    assert len(batches) == 4 // counts[0]
    for batch in batches:
        found = [(sample.domain, len(sample.gt_instances) > 0) for sample in batch['data_samples']]
        assert found == [('source', True)] * counts[0] + [('target', False)] * counts[1]


def test_labelled_target_images_keep_their_boxes_in_the_source_s_class_order(data_root):
    few = dict(type='LabelledDataset', path='streets/annotations/night_train.json')
    source = streets('day_train', [LOAD, LABELS, PACK], ('person', 'car'))
    dataset = dict(type='DualDomainDataset', source=source, target=FOG, labelled=few)
    sampler = dict(type='DualDomainSampler', num_labelled=1)
    samples = next(iter(loader(dataset=dataset, sampler=sampler, batch_size=3)))['data_samples']
    assert [(s.domain, s.labelled, s.gt_instances.labels[:1].tolist()) for s in samples] == [
        ('source', True, [1]),
        ('target', True, [1]),
        ('target', False, []),
    ]
    assert 'night_train' in samples[1].img_path


def test_without_a_source_the_classes_must_be_given(data_root):
    target = {**FOG, 'pipeline': [LOAD, PACK]}
    dataset = DualDomainDataset(target=target, metainfo=dict(classes=('car',)))
    assert (len(dataset), dataset.metainfo['classes']) == (4, ('car',))
    assert dataset[0]['data_samples'].domain == 'target'
    with pytest.raises(UserError, match='metainfo'):
        DualDomainDataset(target=target)


@pytest.mark.parametrize(
    'pad, padded', [([], (32, 64)), ([dict(type='Pad', size=(96, 96))], (96, 96))]
)
def test_samples_know_their_size_before_the_pad(data_root, pad, padded):
    dataset = DualDomainDataset(streets('day_train', [LOAD, LABELS, RESIZE, *pad, PACK]), FOG)
    for sample in (dataset[0]['data_samples'], dataset[-1]['data_samples']):
        assert (sample.unpadded_shape, sample.img_shape) == ((32, 64), padded)


def test_source_pixels_depend_neither_on_the_target_nor_on_workers(data_root):
    baseline = pixels(loader(1, 0))
    assert pixels(loader(1, 3), slice(1)) == baseline
    assert pixels(loader(1, 0, num_workers=1)) == baseline


def test_seed_decides_augmentation_and_leaves_the_global_generators_alone(data_root):
    dataset = DualDomainDataset(streets('day_train'))

    def draws(meanwhile):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        meanwhile()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: dataset[SeededIndex(0, 5, 1)]) == draws(lambda: None)
    first, again, other = (dataset[SeededIndex(0, seed, 1)]['inputs'] for seed in (5, 5, 6))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(
    'settings, message',
    [
        (dict(batch_sampler=dict(type='AspectRatioBatchSampler')), 'batch_sampler=None'),
        (dict(batch_size=3), 'batch_size=2'),
    ],
)
def test_loader_that_would_break_the_counts_says_why(data_root, settings, message):
    with pytest.raises(UserError, match=message):
        next(iter(loader(**settings)))


@pytest.mark.parametrize('kind', ['ours', 'stock', 'wrapped'])
def test_labelled_target_gives_its_pixels_with_the_labels_gone(tmp_path, monkeypatch, kind):
    monkeypatch.setenv('MMDA_DATA', str(tmp_path))
    (write_streets(tmp_path) / 'annotations/fog_train.json').unlink()
    target = streets('fog_train') if kind == 'ours' else stock_coco(tmp_path, 'fog_train')
    if kind == 'wrapped':
        target = dict(type='RepeatDataset', times=2, dataset=target)
    source = stock_coco(tmp_path, 'day_train')
    labelled, bare = DualDomainDataset(source, target), DualDomainDataset(source, FOG)
    assert len(labelled) == len(bare) == 8
    for index in (SeededIndex(sample, 0, 1) for sample in range(4, 8)):
        assert torch.equal(labelled[index]['inputs'], bare[index]['inputs'])
        sample = labelled[index]['data_samples']
        assert len(sample.gt_instances) == len(sample.ignored_instances) == 0


def test_labelled_folder_as_target_gives_its_train_images_only(tmp_path, data_root):
    write_voc(tmp_path / 'train')
    write_voc(tmp_path / 'val', {'c.jpg': []})
    (tmp_path / 'train/Annotations/a.xml').write_text('never opened')
    dataset = DualDomainDataset(streets('day_train'), dict(type='LabelledDataset', path=tmp_path))
    assert [dataset.get_data_info(i)['img_path'][-5:] for i in range(4, len(dataset))] == [
        'a.jpg',
        'b.jpg',
    ]


def test_target_known_only_by_its_annotation_file_is_refused(data_root):
    with pytest.raises(UserError, match='ImageFolderDataset'):
        DualDomainDataset(streets('day_train'), {**streets('fog_train'), 'images': None})


def test_metainfo_is_the_source_s_alone(data_root):
    dataset = DualDomainDataset(streets('day_train', classes=('bus', 'car')), streets('fog_train'))
    assert dataset.metainfo == dict(classes=('bus', 'car'))


def test_concatenated_sources_that_differ_give_one_metainfo(data_root):
    parts = [streets('day_train'), streets('night_train', classes=('car',))]
    source = dict(type='ConcatDataset', datasets=parts)
    dataset = DualDomainDataset(source, FOG)
    assert isinstance(dataset.source.metainfo, list)
    assert (len(dataset), dataset.metainfo['classes']) == (12, STREETS_CLASSES)


def test_target_passes_the_mask_preprocessor_and_keeps_its_own_size(tmp_path, data_root):
    document = coco_document()
    for annotation in document['annotations']:
        annotation['segmentation'] = [[10, 20, 40, 20, 30, 50]]
    pipeline = [LOAD, dict(type='LoadAnnotations', with_mask=True), PACK]
    source = dict(type='LabelledDataset', path=write_coco(tmp_path, document=document))
    dataset = DualDomainDataset(
        {**source, 'pipeline': pipeline}, {**FOG, 'pipeline': [LOAD, RESIZE, PACK]}
    )
    batch = DetDataPreprocessor(pad_mask=True)(pseudo_collate([dataset[0], dataset[-1]]), True)
    shapes = [sample.gt_instances.masks.masks.shape for sample in batch['data_samples']]
    assert shapes == [(2, 64, 128), (0, 64, 128)]
    # From this the domain losses know which pixels are padding.
    assert [sample.img_shape for sample in batch['data_samples']] == [(64, 128), (32, 64)]


def test_target_images_that_are_in_the_source_are_counted(tmp_path, data_root, logged):
    shutil.copytree(data_root / 'streets/fog_train', tmp_path / 'new')
    DualDomainDataset(streets('day_train'), {**FOG, 'path': tmp_path / 'new'})
    assert not any('also in' in line for line in logged)
    shutil.copy(data_root / 'streets/day_train/day_train-0.jpg', tmp_path / 'new/renamed.jpg')
    DualDomainDataset(streets('day_train'), {**FOG, 'path': tmp_path / 'new'})
    assert logged[-1].startswith('1 of 5 target images are also in the source')


def test_labels_follow_the_names_asked_for_not_the_file_s_order(data_root):
    for classes in (('car', 'person'), ('person', 'car')):
        config = streets('day_train', [LOAD, LABELS, PACK], classes)
        sample = DualDomainDataset(config)[0]['data_samples']
        assert [classes[label] for label in sample.gt_instances.labels] == ['car', 'person']
        assert [classes[label] for label in sample.ignored_instances.labels] == ['car']


def test_filter_empty_gt_applies_to_training_only(tmp_path):
    write_voc(tmp_path, {'a.jpg': [('car', CAR)], 'b.jpg': []})
    options = dict(path=str(tmp_path), filter_cfg=dict(filter_empty_gt=True))
    assert [len(LabelledDataset(**options, test_mode=mode)) for mode in (False, True)] == [1, 2]


def test_val_samples_are_tagged_and_keep_their_original_boxes(data_root):
    pipeline = [dict(type='LoadResizedImage', scale=(64, 32)), LABELS, PACK]
    dataset = DomainValDataset(streets('fog_val', pipeline), streets('day_val', pipeline))
    samples = [dataset[index]['data_samples'] for index in range(len(dataset))]
    tags = sorted((sample.domain, sample.img_path.split('/')[-2]) for sample in samples)
    assert tags == [('source', 'day_val')] * 3 + [('target', 'fog_val')] * 3
    assert samples[0].gt_instances.bboxes.tensor[0].tolist() == list(CAR)


def test_val_sets_that_would_score_wrongly_are_refused(data_root):
    pipeline = [LOAD, LABELS, PACK]
    with pytest.raises(UserError, match='Give both one metainfo'):
        DomainValDataset(
            streets('fog_val', pipeline), streets('day_val', pipeline, STREETS_CLASSES[::-1])
        )
    with pytest.raises(UserError, match='Move LoadAnnotations after Resize'):
        DomainValDataset(streets('fog_val', [LOAD, LABELS, RESIZE, PACK]))
