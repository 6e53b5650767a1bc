"""Reading a config's data as training would, to report on it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmengine.registry import DefaultScope

from mmda.datasets.agreement import (
    SCORED_ON_TRAINING,
    declared_names,
    find_class_conflict,
    find_misnaming,
    label_names,
)
from mmda.datasets.overlap import find_overlap, refuse_scoring_trained
from mmda.datasets.pipelines import check_val_pipeline, training_parts, type_name
from mmda.datasets.records import ImageSet, Problem
from mmda.datasets.single_domain import RecordDataset, get_image_records
from mmda.errors import UserError


def inspect_config(cfg: Mapping[str, Any]) -> dict[str, ImageSet]:
    """Each data set of a config, by a name such as 'train source'."""
    found: dict[str, ImageSet] = {}
    with DefaultScope.overwrite_default_scope('mmdet'):
        for stage in ('train', 'val', 'test'):
            dataset = _dataset_of(cfg, stage)
            if dataset and not (stage == 'test' and dataset == _dataset_of(cfg, 'val')):
                try:
                    found.update((name, _read(name, part)) for name, part in _parts(stage, dataset))
                except UserError as error:
                    found[stage] = ImageSet.refused(error)

    labelled = [(name, data) for name, data in found.items() if data.classes]
    for name, data in labelled[1:]:
        first_name, first = labelled[0]
        data.problems += find_class_conflict(name, data.classes, first_name, first.classes)
    if target := found.get('train target'):
        for name, data in labelled:
            target.problems += find_overlap(_paths(target), _paths(data), name)
    trained = [path for name, data in labelled if name.startswith('train') for path in _paths(data)]
    for name, data in labelled:
        if name.startswith('val') and not cfg.get(SCORED_ON_TRAINING):
            try:
                refuse_scoring_trained(trained, _paths(data), 'the labelled training data', name)
            except UserError as error:
                data.problems += ImageSet.refused(error).problems
    return found


def _dataset_of(cfg: Mapping[str, Any], stage: str) -> Any:
    return (cfg.get(f'{stage}_dataloader') or {}).get('dataset')


def _parts(name: str, dataset: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if type_name(dataset) == 'DualDomainDataset':
        given = {key: dataset.get(key) for key in ('source', 'target', 'labelled', 'metainfo')}
        for part, config in training_parts(**given).items():
            yield from _parts(f'{name} {part}', config)
    elif type_name(dataset) == 'DomainValDataset':
        for domain in ('target', 'source'):
            if dataset.get(domain):
                check_val_pipeline(dataset[domain])
                yield from _parts(f'{name} {domain}', {**dataset[domain], 'test_mode': True})
    elif 'dataset' in dataset:
        yield from _parts(name, dataset['dataset'])
    elif 'datasets' in dataset:
        for number, part in enumerate(dataset['datasets'], start=1):
            yield from _parts(f'{name} {number}', part)
    else:
        yield name, dataset


def _read(name: str, config: Mapping[str, Any]) -> ImageSet:
    try:
        dataset = DATASETS.build({**config, 'lazy_init': True})
        if isinstance(dataset, RecordDataset):
            return dataset.read()
        data = _read_stock(dataset)
        if name.startswith('train'):
            data.problems += find_misnaming(name, data.classes, declared_names(dataset))
        return data
    except UserError as error:
        return ImageSet.refused(error)
    except Exception as error:  # MMDetection's datasets fail in many ways on bad paths and files
        return ImageSet.refused(
            f'{type_name(config)} does not load: {type(error).__name__}: {error}'
        )


def _read_stock(dataset: Any) -> ImageSet:
    """What one of MMDetection's own datasets holds. It makes none of the readers' checks."""
    dataset.full_init()
    data = ImageSet(type(dataset).__name__, label_names(dataset))
    data.images = get_image_records(dataset, data.classes)
    for image in data.images:
        if not Path(image.path).is_file():
            text = f'{image.path}: no such image. Check data_root and data_prefix.'
            data.problems.append(Problem('missing image', text, fatal=True))
    return data


def _paths(data: ImageSet) -> list[str]:
    return [image.path for image in data.images]
