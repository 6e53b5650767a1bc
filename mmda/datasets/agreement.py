"""What can be wrong only between a config's data sets: the meanings of their labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import mmengine
from mmdet.datasets import CocoDataset

from mmda.datasets.records import Problem

SCORED_ON_TRAINING = 'scored_on_training_images'


def leaves(dataset: Any) -> Iterator[Any]:
    """The datasets inside any wrappers, such as `ConcatDataset` and `RepeatDataset`."""
    if hasattr(dataset, 'dataset') or hasattr(dataset, 'datasets'):
        for inner in getattr(dataset, 'datasets', None) or [dataset.dataset]:
            yield from leaves(inner)
    elif dataset is not None:
        yield dataset


def declared_names(dataset: Any) -> tuple[str, ...]:
    classes = (getattr(dataset, 'metainfo', None) or {}).get('classes') or ()
    return (classes,) if isinstance(classes, str) else tuple(classes)


def label_names(dataset: Any) -> tuple[str, ...]:
    """The class that each label stands for; for a `CocoDataset`, not always `metainfo`'s."""
    dataset = next(leaves(dataset), None)
    classes = declared_names(dataset)
    if getattr(type(dataset), 'load_data_list', None) is not CocoDataset.load_data_list:
        return classes
    document = mmengine.load(dataset.ann_file, 'json', backend_args=dataset.backend_args)
    return tuple(each['name'] for each in document['categories'] if each['name'] in classes)


def find_misnaming(name: str, labels: Sequence[str], declared: Sequence[str]) -> list[Problem]:
    """A refusal, unless `metainfo`, which names a checkpoint's outputs, is in the labels' order."""
    if tuple(labels) == tuple(declared[: len(labels)]):
        return []
    text = (
        f'{name}: CocoDataset numbers the classes in the order of its file, {labels}, but the '
        f"model's outputs would be named {declared}. Set metainfo=dict(classes={labels}), or use "
        "type='LabelledDataset', which matches classes by name."
    )
    return [Problem('class order', text, fatal=True)]


def find_class_conflict(
    name: str, classes: Sequence[str], train_name: str, train_classes: Sequence[str]
) -> list[Problem]:
    """A refusal, unless every label of a data set means what it does in training."""
    if not train_classes or tuple(classes) == tuple(train_classes[: len(classes)]):
        return []
    text = (
        f'{name} has the classes {classes}, but {train_name} has {train_classes}. Give both one '
        "metainfo=dict(classes=...), and type='LabelledDataset', which matches classes by name."
    )
    return [Problem('classes differ', text, fatal=True)]
